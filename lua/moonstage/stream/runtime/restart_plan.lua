-- Rewrites the blueprint inside `restart`, so that a failure loses as few elements as possible.
--
-- In a flow, each operator that can fail becomes a *unit*: a stage that restarts only that operator. The queues, links
-- and operators around a unit keep running, and so keep their elements. A source must start from its beginning, so it
-- has no units. In both, stages get the field `restart_scope`, which makes them drain their buffers before they fail.
local calls = require "moonstage.stream.stages.calls"
local dsl = require "moonstage.stream.dsl.parts"
local junctions = require "moonstage.stream.stages.junctions"
local nested = require "moonstage.stream.stages.nested"
local pacing = require "moonstage.stream.stages.pacing"
local sinks = require "moonstage.stream.stages.sinks"
local steps = require "moonstage.stream.stages.steps"

local restart_plan = {}

---@class moonstage.stream.RestartUnit
---@field parts moonstage.stream.Part[]
---@field loss? "failed"|"all" The elements that a failure loses; nil if the number is not known.
---@field has_state? boolean It also restarts when another unit of its scope does.
---@field pushes_singly? boolean It gets one element at a time, because a failure loses all that it holds.

local STATEFUL_STEPS = { [steps.scan] = true, [steps.take] = true, [steps.drop] = true, [steps.drop_while] = true }

-- These run no user code, and cannot fail.
local INFALLIBLE = {
  [steps.grouped] = true, [steps.sliding] = true, [pacing.grouped_within] = true,
  [junctions.broadcast] = true, [junctions.balance] = true, [junctions.merge] = true, [junctions.concat] = true,
}

-- These junctions take an element from an input only when they can emit it.
local JOINS = { [junctions.merge] = true, [junctions.concat] = true, [junctions.zip] = true }

local LOSES_ONLY_FAILED = {
  [calls.map_async] = true, [calls.ask] = true, [calls.to_actor] = true, [pacing.throttle] = true,
  [nested.group_by] = true, [sinks.foreach] = true,
}

---@param source table
---@param overrides table
---@return table
local function copy_with(source, overrides)
  for key, value in pairs(source) do
    if overrides[key] == nil then overrides[key] = value end
  end
  return overrides
end

---@param part moonstage.stream.Part
---@return boolean
local function is_infallible(part)
  local args = part.args or {}
  if part.logic == pacing.buffer then return args[2] ~= "fail" end
  if part.logic == pacing.throttle then return not (args[3].cost or args[3].enforce) end
  return INFALLIBLE[part.step or part.logic or false] or false
end

---@param part moonstage.stream.Part
---@return boolean
local function contains_recover(part)
  for _, chain in ipairs(part.chains or { part.parts }) do
    for _, inner in ipairs(chain) do
      if contains_recover(inner) then return true end
    end
  end
  return part.logic == nested.recover
end

---A graph restarts as a whole if it has a source, or a zip, whose inputs a lost element would misalign.
---@param graph moonstage.stream.Part
---@return moonstage.stream.RestartUnit?
local function make_graph_unit(graph)
  local has_input, is_indivisible, only_joins = { [graph.inlet or 0] = true }, false, true
  for _, edge in ipairs(graph.edges) do has_input[edge[2]] = true end
  for index, chain in ipairs(graph.chains) do
    local first = chain[1]
    if not has_input[index] or first and first.logic == junctions.zip then is_indivisible = true end
    if has_input[index] and first and not JOINS[first.logic or false] then only_joins = false end
  end
  return is_indivisible and { parts = { graph }, pushes_singly = not only_joins } or nil
end

---Returns a copy of `part` that belongs to `scope`, with the parts inside it rewritten.
---@param part moonstage.stream.Part
---@param scope moonstage.stream.RestartScope
---@return moonstage.stream.Part
local function add_to_scope(part, scope)
  if part.async then
    local options = copy_with(part.async, { restart_scope = scope })
    return copy_with(part, { async = options, parts = scope.rewrite(part.parts, scope) })
  elseif part.chains then
    local chains = {}
    for index, chain in ipairs(part.chains) do chains[index] = scope.rewrite(chain, scope) end
    return copy_with(part, { chains = chains })
  end
  return copy_with(part, { restart_scope = scope })
end

---@param parts moonstage.stream.Part[]
---@param scope moonstage.stream.RestartScope
---@return moonstage.stream.Part[]
function restart_plan.rewrite_source(parts, scope)
  local rewritten = {}
  for index, part in ipairs(parts) do rewritten[index] = add_to_scope(part, scope) end
  return rewritten
end

---@param part moonstage.stream.Part
---@return boolean
local function ends_in_sink(part)
  if part.parts then return #part.parts > 0 and ends_in_sink(part.parts[#part.parts]) end
  return part.is_sink or part.chains ~= nil and not part.outlet
end

---Returns the unit for a part that is not a plain step, or nil if the part needs none.
---@param part moonstage.stream.Part
---@param scope moonstage.stream.RestartScope
---@return moonstage.stream.RestartUnit?
local function make_unit(part, scope)
  if part.chains then return make_graph_unit(part) end
  if part.async or is_infallible(part) then return nil end
  if part.step == steps.fold then return { parts = { part }, loss = "all" } end
  local is_sequential = part.logic == nested.flat_map and part.args[2] == 1
  local loss = (is_sequential or LOSES_ONLY_FAILED[part.logic]) and "failed" or nil
  return { parts = { add_to_scope(part, scope) }, loss = loss }
end

---@param parts moonstage.stream.Part[]
---@param scope moonstage.stream.RestartScope
---@param unit_logic function The logic of a unit's stage, which takes the unit and the scope.
---@return moonstage.stream.Part[]
function restart_plan.rewrite_flow(parts, scope, unit_logic)
  local rewritten, step_unit = {}, nil
  local function add_unit(unit)
    local last = unit.parts[#unit.parts]
    local stage = dsl.new_stage("restart", unit_logic, unit, scope)
    stage.is_sink, stage.writes = ends_in_sink(last) or nil, last.writes
    rewritten[#rewritten + 1] = stage
  end

  -- `recover` must see upstream failures, so all parts up to the last `recover` form a single unit.
  local prefix_length, prefix = #parts, {}
  while prefix_length > 0 and not contains_recover(parts[prefix_length]) do prefix_length = prefix_length - 1 end
  for index = 1, prefix_length do prefix[index] = parts[index] end
  if prefix_length > 0 then add_unit { parts = prefix, pushes_singly = true } end

  for index = prefix_length + 1, #parts do
    local part = parts[index]
    if part.step and part.step ~= steps.fold and not is_infallible(part) then
      if not step_unit then
        step_unit = { parts = { part }, loss = "failed" }
        add_unit(step_unit)
      else
        step_unit.parts[#step_unit.parts + 1] = part
      end
      step_unit.has_state = step_unit.has_state or STATEFUL_STEPS[part.step]
    else
      step_unit = nil
      local unit = make_unit(part, scope)
      if unit then add_unit(unit) else rewritten[#rewritten + 1] = add_to_scope(part, scope) end
    end
  end
  return rewritten
end

return restart_plan
