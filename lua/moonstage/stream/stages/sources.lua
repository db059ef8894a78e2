-- The sources that need no other actor: list, range, iterate, tick and failed.
local failure = require "moonstage.stream.runtime.failure"
local ms = require "moonstage.actor.api"

local sources = {}

local min, floor = math.min, math.floor

---@param stage moonstage.stream.Stage
---@param list any[]
---@return moonstage.stream.Turn
function sources.list(stage, list)
  local out, position = stage.outputs[1], 1
  return function()
    position = out:emit(list, position, min(#list, position + stage.burst - 1))
    if position > #list then return stage:stop() end
    return out.demand > 0
  end
end

---@param stage moonstage.stream.Stage
---@param first number
---@param step number
---@param count number
---@return moonstage.stream.Turn
function sources.range(stage, first, step, count)
  local emitted_count = 0
  return function()
    local out = stage.outputs[1]
    if out.demand > 0 then
      -- Copy the upvalues to locals, because this loop is hot.
      local push, base, stride, from = out.push, first, step, emitted_count
      emitted_count = from + floor(min(stage.burst, count - from))
      for k = from, emitted_count - 1 do
        push(base + k * stride)
        if out.demand <= 0 then
          emitted_count = k + 1
          break
        end
      end
    end
    if emitted_count >= count then return stage:stop() end
    return out.demand > 0
  end
end

---@param stage moonstage.stream.Stage
---@param factory function
---@return moonstage.stream.Turn
function sources.iterate(stage, factory)
  local out, iterator, state, control, to_be_closed = stage.outputs[1], nil, nil, nil, nil
  function stage.on_stop()
    local meta = debug.getmetatable(to_be_closed)
    if meta and meta.__close then meta.__close(to_be_closed) end
  end
  return function()
    if not iterator then
      iterator, state, control, to_be_closed = factory()
      if type(iterator) ~= "function" and not (debug.getmetatable(iterator) or {}).__call then
        error(("S.iterate: the factory must return an iterator, got a %s"):format(type(iterator)), 0)
      end
    end
    -- An iterator may wait indefinitely, and its earlier elements must not stay in a queue
    -- meanwhile.
    local push, burst = out.push, out.consume and stage.burst or 1
    for _ = 1, burst do
      if out.demand <= 0 then break end
      control = iterator(state, control)
      if control == nil then return stage:stop() end
      push(control)
    end
    return out.demand > 0
  end
end

---@param stage moonstage.stream.Stage
---@param interval number
---@param value any
---@return moonstage.stream.Turn
function sources.tick(stage, interval, value)
  local out, started_at, tick_count = stage.outputs[1], ms.now(), 0
  return function()
    local due_count = floor((ms.now() - started_at) / interval + 1e-9)
    if due_count > tick_count then
      tick_count = due_count
      if out.demand > 0 then out.push(value == nil and tick_count or value) end
    end
    stage:wake_at(started_at + (tick_count + 1) * interval)
  end
end

---@param stage moonstage.stream.Stage
---@param err any
---@return moonstage.stream.Turn
function sources.failed(stage, err)
  return function() stage:stop(failure.to_error(err)) end
end

return sources
