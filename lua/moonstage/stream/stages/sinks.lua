-- The sinks that never apply backpressure: foreach, ignore, fold, to_list and first.
local steps = require "moonstage.stream.stages.steps"

local sinks = {}

---@param stage moonstage.stream.Stage
---@param consume fun(element: any)
---@param get_result? fun(): any
---@return moonstage.stream.Turn
local function consume_all(stage, consume, get_result)
  local input = stage.inputs[1]
  input.consume = consume
  input:request_up_to(math.huge)
  return function()
    if not input:is_exhausted() then return end
    if get_result then stage.result = get_result() end
    stage:stop()
  end
end

---@param stage moonstage.stream.Stage
---@param f fun(element: any)
---@return moonstage.stream.Turn
function sinks.foreach(stage, f)
  return consume_all(stage, f)
end

---@param stage moonstage.stream.Stage
---@return moonstage.stream.Turn
function sinks.ignore(stage)
  return consume_all(stage, function() end)
end

---@param stage moonstage.stream.Stage
---@param zero any
---@param f fun(state: any, element: any): any
---@return moonstage.stream.Turn
function sinks.fold(stage, zero, f)
  local state = steps.deep_copy(zero)
  return consume_all(stage, function(element) state = f(state, element) end, function() return state end)
end

---@param stage moonstage.stream.Stage
---@return moonstage.stream.Turn
function sinks.to_list(stage)
  local list, count = {}, 0
  return consume_all(stage, function(element)
    count = count + 1
    list[count] = element
  end, function() return list end)
end

---@param stage moonstage.stream.Stage
---@return moonstage.stream.Turn
function sinks.first(stage)
  local input = stage.inputs[1]
  input:request_up_to(1)
  return function()
    if input:size() == 0 and not input:is_exhausted() then return end
    stage.result = input:take()
    stage:stop()
  end
end

return sinks
