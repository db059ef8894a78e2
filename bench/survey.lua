-- Times every feature at two sizes, to find slow ones and those whose cost grows faster than their job.
-- scripts/bench builds, and then runs this from the project's root. Each timing is a process of its own.
package.path = "./?.lua;lua/?.lua;" .. package.path
package.cpath = ("%s;build/bench-%s/?.so"):format(package.cpath, _VERSION == "Lua 5.1" and "luajit" or "lua5.4")

local measure = require "bench.measure"
local ms = require "moonstage"
local shell = require "bench.shell"

local AREAS, INTERPRETERS, FACTOR = { "actors", "routing", "cluster", "streams", "io" }, { "lua5.4", "luajit" }, 10

---@class bench.Case
---@field name string
---@field size integer How many units of work the small run does.
---@field run fun(n: integer): number? Checks its own result. It returns its seconds if set-up is to be remaining out.

---@param area string
---@return bench.Case[]
local function load_cases(area) return require("bench.survey." .. area) end

if arg[1] == "--case" then
  ms.configure { log_level = "off" }
  local case, n, own = load_cases(arg[2])[tonumber(arg[3])], tonumber(arg[4]), nil
  local whole = measure.seconds(function() own = case.run(n) end)
  return print((own or whole) / n * 1e6)
end

---@param interpreter string
---@param area string
---@param index integer
---@param n integer
---@return number microseconds For each unit.
local function time_case(interpreter, area, index, n)
  local output = shell.read_output { interpreter, "bench/survey.lua", "--case", area, tostring(index), tostring(n) }
  return tonumber(output or "") or error(("'%s' failed on %s"):format(load_cases(area)[index].name, interpreter), 0)
end

---@param microseconds number
---@return string
local function format_microseconds(microseconds) return (microseconds < 100 and "%.3g"
  or "%.0f"):format(microseconds) end

for _, area in ipairs(arg[1] and { arg[1] } or AREAS) do
  print(("\n| %s, in µs for each | N | Lua 5.4 | at %d N | LuaJIT | at %d N |"):format(area, FACTOR, FACTOR))
  print("|---|--:|--:|--:|--:|--:|")
  for index, case in ipairs(load_cases(area)) do
    if case.name:find(arg[2] or "", 1, true) then
      local row = { case.name, case.size }
      for _, interpreter in ipairs(INTERPRETERS) do
        row[#row + 1] = format_microseconds(time_case(interpreter, area, index, case.size))
        row[#row + 1] = format_microseconds(time_case(interpreter, area, index, case.size * FACTOR))
      end
      io.stdout:write("| ", table.concat(row, " | "), " |\n"):flush()
    end
  end
end
