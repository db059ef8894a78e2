-- The operators that run inner streams: flat_map, group_by and recover.
local Connection = require "moonstage.stream.runtime.connection"
local dsl = require "moonstage.stream.dsl.parts"
local errors = require "moonstage.util.errors"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local junctions = require "moonstage.stream.stages.junctions"
local launch = require "moonstage.stream.runtime.launch"
local sources = require "moonstage.stream.stages.sources"

local nested = {}

local min = math.min

---@async
---@param stage moonstage.stream.Stage
---@param f fun(element: any): any
---@param parallelism integer
---@return moonstage.stream.Turn
function nested.flat_map(stage, f, parallelism)
  local input, out, running_count = stage.inputs[1], stage.outputs[1], 0
  local list, position = {}, 1
  stage.arrivals = Fifo.new()
  -- Parallel inner sources may never end, so a failure does not wait for them.
  function stage.holds_elements() return position <= #list or parallelism == 1 and running_count > 0 end

  local function expand(inner)
    local shape = dsl.get_shape(inner)
    if shape == "source" then
      running_count = running_count + 1
      select(2, launch.start_inner(stage, inner.parts, false, true)):request_up_to(1)
    elseif type(inner) == "table" and not shape then
      dsl.check_list("flat_map: the function's result", inner)
      list, position = inner, 1
    else
      error("flat_map: the function must return a source or a list, got " .. dsl.format_value(inner), 0)
    end
  end

  return function()
    running_count = running_count - junctions.merge_arrivals(stage, out, input)
    local budget = stage.burst
    while out.demand > 0 do
      if budget <= 0 then return true end
      if position <= #list then
        local next_position = out:emit(list, position, min(#list, position + budget - 1))
        budget, position = budget - (next_position - position), next_position
      elseif running_count < parallelism and input:size() > 0 then
        budget = budget - 1
        expand(f(input:take()))
      else
        break
      end
    end
    if position <= #list then return end
    if input:is_exhausted() and running_count == 0 then return stage:stop() end
    input:request_up_to(min(out.demand, Connection.SMALL_PREFETCH))
  end
end

---@async
---@param stage moonstage.stream.Stage
---@param get_key fun(element: any): any
---@param flow moonstage.Flow|fun(key: any): moonstage.Flow
---@param max_groups integer
---@return moonstage.stream.Turn
function nested.group_by(stage, get_key, flow, max_groups)
  local input, out = stage.inputs[1], stage.outputs[1]
  local inputs_by_key, group_inputs, running_count, sent_completion = {}, {}, 0, false
  local next_element, next_group, scope = nil, nil, stage.restart_scope
  -- In a restarting flow, the groups complete before an error in selecting a group is reported.
  local deferred_error = nil
  function stage.holds_elements() return next_group ~= nil end
  stage.arrivals = Fifo.new()

  local function get_group_input(element)
    local key = get_key(element)
    if key == nil or key ~= key then error("group_by: a key cannot be " .. tostring(key), 0) end
    if inputs_by_key[key] then return inputs_by_key[key] end
    if #group_inputs == max_groups then
      error(errors.new("limit", ("group_by: there are more than %d keys; see max_groups"):format(max_groups)), 0)
    end
    local group_flow = flow
    if type(flow) == "function" then group_flow = flow(key) end
    if dsl.get_shape(group_flow) ~= "flow" then
      error("group_by: the function must return a flow, got " .. dsl.format_value(group_flow), 0)
    end
    local parts = scope and scope.rewrite(group_flow.parts, scope) or group_flow.parts
    local to_inner, from_inner = launch.start_inner(stage, parts, true, true)
    from_inner:request_up_to(1)
    inputs_by_key[key], group_inputs[#group_inputs + 1], running_count = to_inner, to_inner, running_count + 1
    return to_inner
  end

  return function()
    running_count = running_count - junctions.merge_arrivals(stage, out, input)
    while not deferred_error and (next_group or input:size() > 0) do
      if not next_group then
        next_element = input:take()
        if scope and scope.is_flow then
          deferred_error, next_group = failure.catch(get_group_input, next_element)
          if deferred_error then break end
        else
          next_group = get_group_input(next_element)
        end
      end
      if next_group.demand <= 0 and not next_group.closed then return end
      local to_inner, element = next_group, next_element
      next_group, next_element = nil, nil
      if not to_inner.closed then to_inner:push_protected(element) end
    end
    if not (deferred_error or input:is_exhausted()) then return input:forward_demand(out) end
    if not sent_completion then
      sent_completion = true
      for _, to_inner in ipairs(group_inputs) do to_inner:complete() end
    end
    if running_count == 0 then stage:stop(deferred_error) end
  end
end

---@async
---@param stage moonstage.stream.Stage
---@param f fun(err: moonstage.Error): any
---@return moonstage.stream.Turn
function nested.recover(stage, f)
  local input, out, recovered = stage.inputs[1], stage.outputs[1], false
  stage.handles_failure = true
  return function()
    input:transfer_to(out)
    if input:is_exhausted() then return stage:stop() end
    if not input.error then return input:forward_demand(out) end
    if recovered then return stage:stop(input.error) end
    if input:size() > 0 or out.closed then return end
    local fallback = f(input.error)
    if fallback == nil then return stage:stop() end
    local is_source = dsl.get_shape(fallback) == "source"
    local parts = is_source and fallback.parts or { dsl.new_stage("from", sources.list, { fallback }) }
    recovered, input = true, select(2, launch.start_inner(stage, parts, false, true))
    return true
  end
end

return nested
