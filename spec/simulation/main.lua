-- The program behind scripts/simulate. It runs a range of seeds in worker processes, so that a crash fails only its
-- own seed; and a single seed in this process, with its whole trace.
local plan = require "spec.simulation.plan"
local scenarios = require "spec.simulation.scenarios"
local schedule = require "spec.simulation.schedule"

local USAGE = [=[
usage: scripts/simulate [--asan] [--jobs N] [--store] [--scenario SCENARIO] [--with FEATURES] [--without FEATURES]
                        [FIRST_SEED [LAST_SEED]]
SCENARIO is graceful, scaling, minority or arbitrary.
FEATURES is "all", or a comma-separated list of: ]=] .. table.concat(plan.FEATURE_NAMES, " ")

local COUNT_NAMES = { "seconds", "starts", "messages", "watches", "removals", "cpu_seconds", "nodes" }
local MAX_LISTED_SEEDS = 5

local function exit_with_usage(format, ...)
  io.stderr:write("scripts/simulate: ", format:format(...), "\n", USAGE, "\n")
  os.exit(2)
end

local function parse_integer(name, text, min)
  local number = text and text:find("^%d+$") and #text < 10 and tonumber(text)
  if number and number >= min then return number end
  exit_with_usage("%s must be an integer from %d to 999999999, got '%s'", name, min, text or "")
end

local function set_features(features, list, is_enabled)
  local known_names = "," .. table.concat(plan.FEATURE_NAMES, ",") .. ","
  for name in (list == "all" and known_names or list or exit_with_usage("FEATURES is missing")):gmatch("[^,]+") do
    if not known_names:find("," .. name .. ",", 1, true) then exit_with_usage("unknown feature '%s'", name) end
    features[name] = is_enabled
  end
end

local function parse_arguments(arguments)
  local options, seeds = { features = {}, job_count = 1, worker_arguments = "" }, {}
  while arguments[1] do
    local argument = table.remove(arguments, 1)
    if argument == "--jobs" then
      options.job_count = parse_integer(argument, table.remove(arguments, 1), 1)
    elseif argument == "--worker" then
      options.is_worker = true
    elseif argument == "--store" then
      options.store, options.worker_arguments = true, options.worker_arguments .. " --store"
    elseif argument == "--scenario" then
      options.scenario = table.remove(arguments, 1) or ""
      if not scenarios[options.scenario] then exit_with_usage("unknown scenario '%s'", options.scenario) end
      options.worker_arguments = options.worker_arguments .. " --scenario " .. options.scenario
    elseif argument == "--with" or argument == "--without" then
      local list = table.remove(arguments, 1)
      set_features(options.features, list, argument == "--with")
      options.worker_arguments = ("%s %s '%s'"):format(options.worker_arguments, argument, list)
    else
      seeds[#seeds + 1] = parse_integer("a seed", argument, seeds[1] or 0)
    end
  end
  if seeds[3] then exit_with_usage("expected at most two seeds, got %d", #seeds) end
  options.first_seed, options.last_seed = seeds[1] or 1, seeds[2] or seeds[1] or 1000
  return options
end

local function print_final_state(lab, run_plan)
  local sample = lab:sample()
  for _, info in ipairs(lab:nodes()) do
    local node, members = sample.nodes[info.name], {}
    local status = node.status or {}
    for index, member in ipairs(node.members or {}) do
      members[index] = ("%s:%s%s"):format(member.name, member.status, member.reachable and "" or "?")
    end
    print(("at the end %s is %s, %s; members: %s; %s"):format(info.name, node.state, tostring(status.state),
      table.concat(members, " "), status.problem or ""))
  end
  print(plan.describe(run_plan))
end

---Returns the seed's counts and then its violations as one line, with a tab before each violation.
local function run_seed(seed, options)
  local start_time = os.clock()
  local violations, counts = schedule.find_violations(seed, options)
  counts.cpu_seconds = os.clock() - start_time
  local fields = {}
  for index, name in ipairs(COUNT_NAMES) do fields[index] = (counts[name] or 0) .. " " end
  for _, violation in ipairs(violations) do
    fields[#fields + 1] = ("\t%s %s"):format(violation.kind, (violation.message:gsub("%c", " ")))
  end
  return table.concat(fields)
end

local function trace_seed(seed, options)
  options.log_level, options.inspect = "debug", print_final_state
  function options.on_event(event) io.stdout:write(("%8.3f  %s\n"):format(event.time, event.text)) end
  return run_seed(seed, options)
end

---Returns a function that yields the result line of each seed in ascending order. Worker i runs every nth seed.
local function create_worker_reader(options)
  local workers = {}
  local function start_worker(seed)
    if seed > options.last_seed then return nil end
    return assert(io.popen(("exec %s spec/simulation/main.lua --worker --jobs %d%s %d %d"):format(
      os.getenv("MOONSTAGE_LUA") or arg[-1], options.job_count, options.worker_arguments, seed, options.last_seed)))
  end
  for seed = options.first_seed, options.first_seed + options.job_count - 1 do
    workers[seed % options.job_count] = start_worker(seed)
  end
  return function(seed)
    local index, next_seed = seed % options.job_count, seed + options.job_count
    local line = workers[index]:read("*l")
    if line and next_seed <= options.last_seed then return line end
    -- After its last seed, a worker prints this line unless a sanitizer aborts it.
    local has_finished = line and workers[index]:read("*l") == "finished"
    local is_success = workers[index]:close()
    workers[index] = start_worker(next_seed)
    return has_finished and is_success and line or (line or "") .. "\tcrash the worker process crashed"
  end
end

local function add_result(summary, seed, line)
  local read_number = line:match("^[^\t]*"):gmatch("%S+")
  for _, name in ipairs(COUNT_NAMES) do
    local value = tonumber(read_number() or "0")
    summary.totals[name] = (summary.totals[name] or 0) + value
    summary.maxima[name] = math.max(summary.maxima[name] or 0, value)
  end
  if line:find("\t") then summary.failed_count = summary.failed_count + 1 end
  for kind, message in line:gmatch("\t(%S+) ([^\t]*)") do
    io.stdout:write(("seed %d: [%s] %s\n"):format(seed, kind, message))
    if not summary.seeds_by_kind[kind] then table.insert(summary.kinds, kind) end
    summary.seeds_by_kind[kind] = summary.seeds_by_kind[kind] or {}
    table.insert(summary.seeds_by_kind[kind], seed)
  end
end

local function print_summary(summary, seed_count)
  table.sort(summary.kinds)
  for _, kind in ipairs(summary.kinds) do
    local seeds = summary.seeds_by_kind[kind]
    print(("%-36s %5d seeds, first %s"):format(kind, #seeds,
      table.concat(seeds, " ", 1, math.min(#seeds, MAX_LISTED_SEEDS))))
  end
  local totals, maxima = summary.totals, summary.maxima
  print(("%.0f virtual seconds (at most %.0f in a seed), up to %d nodes, %d instances, %d messages, %d watches and %d "
    .. "removals in %.1f s of CPU"):format(totals.seconds, maxima.seconds, maxima.nodes, totals.starts, totals.messages,
    totals.watches, totals.removals, totals.cpu_seconds))
  print(("%d passed, %d failed"):format(seed_count - summary.failed_count, summary.failed_count))
end

io.stdout:setvbuf("line")
local options = parse_arguments { require("moonstage.util.compat").unpack(arg) }
if options.is_worker then
  for seed = options.first_seed, options.last_seed, options.job_count do
    io.stdout:write(run_seed(seed, options), "\n")
  end
  print("finished")
  return
end

local get_result = options.first_seed == options.last_seed and trace_seed or create_worker_reader(options)
local summary = { totals = {}, maxima = {}, kinds = {}, seeds_by_kind = {}, failed_count = 0 }
for seed = options.first_seed, options.last_seed do add_result(summary, seed, get_result(seed, options)) end
print_summary(summary, options.last_seed - options.first_seed + 1)
os.exit(summary.failed_count == 0 and 0 or 1)
