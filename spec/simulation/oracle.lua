-- Checks the record of a lab whose nodes ran spec/simulation/workload.lua. It knows only the nodes' notes and the
-- lab's events. This file tracks the runs of the nodes, and the modules in checks/ hold the invariants.
local compat = require "moonstage.util.compat"
local membership = require "spec.simulation.checks.membership"

local oracle = {}

---Each module may have `notes` and `events`, which are handlers by kind, and `initialize` and `finish`.
local CHECKS = {
  membership, (require "spec.simulation.checks.ownership"),
  (require "spec.simulation.checks.delivery"), (require "spec.simulation.checks.watches"),
}

---@class simulation.Violation
---@field kind string
---@field message string

---@class simulation.OracleOptions
---@field is_graceful? boolean No fault was injected, so nothing may be lost.
---@field is_finished? boolean Every watched actor has stopped.
---@field is_aborted? boolean The scenario raised an error, so messages may still be in flight.
---@field is_real? boolean The nodes are processes, whose clocks and reports are not synchronised.
---@field protected_nodes? table<string, boolean> These may not go down.
---@field styles? string[] The handler style of each entity id.

local State = {}
State.__index = State

---Keeps the first violation of each kind.
function State:report(kind, format, ...)
  if self.is_reported[kind] then return end
  self.is_reported[kind] = true
  table.insert(self.violations, { kind = kind, message = ("at %.3f s: " .. format):format(self.time, ...) })
end

function State:count(name)
  self.counts[name] = self.counts[name] + 1
end

local function group_handlers(field)
  local by_kind = {}
  for _, check in ipairs(CHECKS) do
    for kind, handler in pairs(check[field] or {}) do
      by_kind[kind] = by_kind[kind] or {}
      table.insert(by_kind[kind], handler)
    end
  end
  return by_kind
end

local NOTE_HANDLERS, EVENT_HANDLERS, NO_HANDLERS = group_handlers("notes"), group_handlers("events"), {}

local function update_run(state, event)
  local kind, run = event.kind, state.runs[event.node]
  if kind == "start" then
    run = { name = event.node, resumed_at = -math.huge }
    state.runs[event.node] = run
  elseif kind == "kill" or kind == "exit" then
    run.has_ended = true
  elseif kind == "pause" or kind == "resume" then
    run.is_paused, run.resumed_at = kind == "pause", event.time
  end
  return run
end

local function process_event(state, event)
  membership.advance_time(state, event.time)
  state.time = event.time
  local run, values = update_run(state, event), event.values
  if event.kind == "note" then
    for _, handler in ipairs(NOTE_HANDLERS[values[1]]) do handler(state, run, compat.unpack(values, 2, values.n)) end
  else
    for _, handler in ipairs(EVENT_HANDLERS[event.kind] or NO_HANDLERS) do handler(state, run, event) end
  end
end

---@param record moonstage.LabEvent[]
---@param options simulation.OracleOptions
---@return simulation.Violation[] violations
---@return table<string, integer> counts
function oracle.find_violations(record, options)
  local state = setmetatable({
    options = options, runs = {}, time = 0, time_tolerance = options.is_real and 0.5 or 0.002,
    violations = {}, is_reported = {}, counts = { starts = 0, messages = 0, watches = 0, removals = 0 },
  }, State)
  for _, check in ipairs(CHECKS) do
    if check.initialize then check.initialize(state) end
  end
  for _, event in ipairs(record) do process_event(state, event) end
  for _, check in ipairs(CHECKS) do
    if check.finish and not options.is_aborted then check.finish(state) end
  end
  return state.violations, state.counts
end

function oracle.format_violations(violations)
  local parts = {}
  for index, violation in ipairs(violations) do parts[index] = ("[%s] %s"):format(violation.kind, violation.message) end
  return table.concat(parts, "; ")
end

---As `find_violations`, but raises if there are any.
---@return table<string, integer> counts
function oracle.check_invariants(record, options)
  local violations, counts = oracle.find_violations(record, options)
  if violations[1] then error(oracle.format_violations(violations), 0) end
  return counts
end

return oracle
