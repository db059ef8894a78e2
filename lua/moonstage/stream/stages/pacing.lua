-- Rate-decoupling and timed operators: buffer, conflate, grouped_within and throttle.
local Connection = require "moonstage.stream.runtime.connection"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local RateLimiter = require "moonstage.util.rate_limiter"
local steps = require "moonstage.stream.stages.steps"

local pacing = {}

local min, now = math.min, ms.now

---What happens when an element arrives at a full buffer.
---@alias moonstage.Overflow "backpressure"|"drop_old"|"drop_new"|"drop_tail"|"drop_all"|"fail"

---@param queue moonstage.stream.Fifo
---@param count integer
local function keep_oldest(queue, count)
  for i = queue.first + count, queue.last do queue.items[i] = nil end
  queue.last = queue.first + count - 1
end

---Each strategy trims a queue to `capacity`, with the same result as if the excess elements had
---arrived one by one.
---@type table<string, fun(queue: moonstage.stream.Fifo, capacity: integer)>
pacing.OVERFLOWS = {
  backpressure = function() end,
  drop_old = function(queue, capacity) queue:skip(queue:size() - capacity) end,
  drop_new = keep_oldest,
  drop_tail = function(queue, capacity)
    queue.items[queue.first + capacity - 1] = queue.items[queue.last]
    keep_oldest(queue, capacity)
  end,
  drop_all = function(queue, capacity) queue:skip(queue:size() - 1 - (queue:size() - 1) % capacity) end,
  fail = function(_, capacity)
    error(errors.new("full", ("a buffer of %d elements overflowed"):format(capacity)), 0)
  end,
}

---@param stage moonstage.stream.Stage
---@param capacity integer
---@param overflow moonstage.Overflow
---@return moonstage.stream.Turn
function pacing.buffer(stage, capacity, overflow)
  local input, out, trim = stage.inputs[1], stage.outputs[1], pacing.OVERFLOWS[overflow]
  return function()
    input:transfer_to(out, math.max(stage.burst, input.from.burst))
    if input:is_exhausted() then return stage:stop() end
    if out.demand <= 0 and not out.closed and input:size() > capacity then trim(input, capacity) end
    input:request_up_to(overflow == "backpressure" and capacity
      or capacity + 1 + min(math.max(out.demand, 0), Connection.MAX_PREFETCH))
    return out.demand > 0 and input:size() > 0
  end
end

---@param stage moonstage.stream.Stage
---@param combine fun(summary: any, element: any): any
---@param seed? fun(element: any): any
---@return moonstage.stream.Turn
function pacing.conflate(stage, combine, seed)
  local input, out, summary = stage.inputs[1], stage.outputs[1], nil
  function stage.holds_elements() return summary ~= nil end
  local function emit_summary()
    if summary == nil or out.demand <= 0 then return end
    local element = summary
    summary = nil
    out.push(element)
  end
  return function()
    emit_summary()
    while input:size() > 0 do
      local element = input:take()
      if summary ~= nil then
        element = combine(summary, element)
      elseif seed then
        element = seed(element)
      end
      if element == nil then steps.raise_nil_result("conflate") end
      summary = element
      emit_summary()
    end
    if input:is_exhausted() and summary == nil then return stage:stop() end
    input:request_up_to(Connection.MAX_PREFETCH)
  end
end

---@param stage moonstage.stream.Stage
---@param size integer
---@param seconds number The maximum wait after a group's first element.
---@return moonstage.stream.Turn
function pacing.grouped_within(stage, size, seconds)
  local input, out, deadline = stage.inputs[1], stage.outputs[1], nil
  return function()
    while input:size() > 0 do
      deadline = deadline or now() + seconds
      if out.demand <= 0 or not (input:size() >= size or input.ended and not input.error
        or now() >= deadline) then break end
      local group = {}
      for i = 1, min(size, input:size()) do group[i] = input:take() end
      deadline = nil
      out.push(group)
    end
    if input:is_exhausted() then return stage:stop() end
    stage:wake_at(out.demand > 0 and deadline or nil)
    input:request_up_to(size)
  end
end

---@param stage moonstage.stream.Stage
---@param rate number Tokens per second.
---@param capacity number
---@param options moonstage.StreamThrottleOptions
---@return moonstage.stream.Turn
function pacing.throttle(stage, rate, capacity, options)
  local input, out = stage.inputs[1], stage.outputs[1]
  -- `head` is the element whose tokens are reserved, and `due` is the time at which it may be emitted.
  local limiter, due, head = RateLimiter.new(rate, capacity), nil, nil
  function stage.holds_elements() return due ~= nil end
  local function reserve_tokens(element, time)
    local cost = 1
    if options.cost then cost = options.cost(element) end
    if type(cost) ~= "number" or not (cost >= 0 and cost < math.huge) then
      error(("throttle: the cost must be a number, 0 or more, got %s"):format(tostring(cost)), 0)
    end
    return limiter:reserve(time, cost)
  end
  return function()
    while (due or input:size() > 0) and out.demand > 0 do
      local time = now()
      if not due then
        head = input:take()
        due = reserve_tokens(head, time)
      end
      if due > time then
        if options.enforce then error(errors.new("full", "the stream exceeded the rate of its throttle"), 0) end
        return stage:wake_at(due)
      end
      local element = head
      due, head = nil, nil
      out.push(element)
    end
    if due then return end
    if input:is_exhausted() then return stage:stop() end
    -- Prefetch only the elements that could be emitted immediately.
    local tokens = options.cost and 1 or min(limiter:get_tokens(now()), Connection.MAX_PREFETCH)
    input:request_up_to(min(out.demand, math.max(1, math.floor(tokens))))
  end
end

return pacing
