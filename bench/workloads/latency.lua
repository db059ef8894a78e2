-- How long one reply takes. N counts the samples.
local measure = require "bench.measure"
local ms = require "moonstage"
local shell = require "bench.shell"
local stats = require "bench.stats"

---@type table<string, fun(n: integer): number>
local workloads = {}

local function echo_server()
  return { echo = function(value) return value end }
end

---@param server moonstage.Ref
---@param value integer
---@return number seconds
local function time_ask(server, value)
  local start = ms.now()
  local reply = server:ask("echo", value)
  local seconds = ms.now() - start
  measure.check("the reply", value, reply)
  return seconds
end

function workloads.script_ask(n)
  local server, samples = ms.spawn(echo_server), {}
  time_ask(server, 0)
  for i = 1, n do samples[i] = time_ask(server, i) end
  return 1e6 * stats.median(samples)
end

local function spinner()
  ms.parent():tell("spinning")
  local turns = 0
  while true do turns = turns + 1 end
end

local function module_spinner()
  ms.parent():tell("spinning")
  return require("bench.stateless_module").compute(100)
end

---@param behaviour function Tells its parent "spinning", and then computes for ever.
---@param n integer
---@return number milliseconds The 99th percentile of an ask to another actor on its VM.
local function time_neighbour(behaviour, n)
  local server, samples = ms.spawn(echo_server), {}
  time_ask(server, 0)
  local hog = ms.spawn { behaviour, near = server }
  ms.receive("spinning")
  for i = 1, n do
    ms.sleep(0.001) -- Lets the spinner take the VM back.
    samples[i] = time_ask(server, i)
  end
  local children = #ms.children()
  hog:kill()
  measure.check("the count of live actors", 2, children)
  return 1e3 * stats.percentile(samples, 0.99)
end

function workloads.neighbour_ask(n) return time_neighbour(spinner, n) end

function workloads.neighbour_module(n) return time_neighbour(module_spinner, n) end

local BARE_PROGRAM = [[io.write("42\n"); io.flush()]]
local ASKING_PROGRAM = [[
  local ms = require "moonstage"
  local server = ms.spawn(function() return { echo = function(value) return value end } end)
  io.write(server:ask("echo", "42\n")); io.flush()
]]

---@param program string
---@return number seconds From starting a new interpreter until its first line.
local function time_first_line(program)
  local first = 0
  while arg[first - 1] do first = first - 1 end
  local command = shell.quote_command {
    "env", "LUA_PATH=" .. package.path, "LUA_CPATH=" .. package.cpath, arg[first], "-e", program,
  }
  local start = ms.now()
  local pipe = assert(io.popen(command))
  local line = pipe:read("*l")
  local seconds = ms.now() - start
  pipe:close()
  measure.check("the first line", "42", line)
  return seconds
end

-- Lua has no fine clock before moonstage is loaded, so this is the time that it adds to a process.
function workloads.startup(n)
  local bare, asking = {}, {}
  for i = 1, n do
    bare[i] = time_first_line(BARE_PROGRAM)
    asking[i] = time_first_line(ASKING_PROGRAM)
  end
  return 1e3 * (stats.median(asking) - stats.median(bare))
end

return workloads
