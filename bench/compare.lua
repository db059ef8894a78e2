-- Compares Lua 5.4, LuaJIT and Erlang. scripts/bench builds them, and then runs this from the project's root.
package.path = "./?.lua;" .. package.path

local catalog = require "bench.catalog"
local chart = require "bench.chart"
local machine = require "bench.machine"
local report = require "bench.report"
local shell = require "bench.shell"
local trials = require "bench.trials"

local USAGE = [[
usage: scripts/bench [--runs N] [--quick] [--chart FILE] [workload...]
  --runs N      take the median of N runs (3; 1 with --quick)
  --quick       tiny sizes, to see that everything works; the figures mean little
  --chart FILE  where to write the chart of ratios (build/bench.svg)
workloads: ]] .. catalog.list_names() .. "\n"

---@param message string
local function exit_with_usage_error(message)
  io.stderr:write("bench: ", message, "\n", USAGE)
  os.exit(2)
end

---@class bench.Options
---@field runs integer
---@field quick boolean
---@field chart string
---@field workloads bench.Workload[]

---@param arguments string[]
---@return bench.Options
local function parse_options(arguments)
  local options = { quick = false, chart = "build/bench.svg", workloads = {} }
  local i = 1
  while arguments[i] do
    local word, value = arguments[i], arguments[i + 1]
    if word == "--help" or word == "-h" then
      io.write(USAGE)
      os.exit(0)
    elseif word == "--quick" then
      options.quick = true
    elseif word == "--runs" then
      if not (value and value:match("^[1-9]%d*$")) then exit_with_usage_error("--runs needs a whole number above 0") end
      options.runs, i = tonumber(value), i + 1
    elseif word == "--chart" then
      if not value then exit_with_usage_error("--chart needs a file") end
      local caller = os.getenv("BENCH_CALLER_DIR") or "."
      options.chart, i = value:match("^/") and value or caller .. "/" .. value, i + 1
    else
      local workload = catalog.find(word)
      if not workload then exit_with_usage_error(("'%s' is no option or workload"):format(word)) end
      table.insert(options.workloads, workload)
    end
    i = i + 1
  end
  options.runs = options.runs or (options.quick and 1 or 3)
  if #options.workloads == 0 then options.workloads = catalog.workloads end
  return options
end

---@return string
local function describe_versions()
  local otp = 'io:put_chars(["Erlang/OTP ", erlang:system_info(otp_release)]), halt().'
  return ("%s, %s, %s"):format(
    (shell.read_output { "lua5.4", "-v" } or ""):match("^%S+ %S+"),
    (shell.read_output { "luajit", "-v" } or ""):match("^%S+ %S+"),
    shell.read_output { "erl", "-noshell", "-eval", otp }
  )
end

local options = parse_options(arg)
local rows = trials.plan(options.workloads, options.quick)
local passed = trials.run(rows, options.runs)

local hardware, software = machine.describe(), describe_versions()
local method = ("Medians of %d interleaved run%s; memory, idle CPU, the p99 and Erlang's one-scheduler tree run once")
  :format(options.runs, options.runs == 1 and "" or "s")
local notes = { hardware, software, method, "Erlang is taken at the better of one and two schedulers" }
if options.quick then notes[#notes + 1] = "**Quick run: the sizes are too small for the figures to mean much**" end
io.write(report.to_markdown(rows, notes))

local compared = {}
for _, row in ipairs(rows) do
  if row.workload.peers then compared[#compared + 1] = row end
end
if #compared > 0 then
  local file = assert(io.open(options.chart, "w"))
  assert(file:write(chart.to_svg(compared, hardware .. "; " .. software)))
  assert(file:close())
  io.stderr:write("chart: ", options.chart, "\n")
end
os.exit(passed and 0 or 1)
