-- The stages with several inputs or outputs: broadcast, balance, merge, zip and concat.
-- runtime/stage.lua defines a stage and its turn.
local compat = require "moonstage.util.compat"
local Connection = require "moonstage.stream.runtime.connection"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local steps = require "moonstage.stream.stages.steps"

local junctions = {}

local min, max = math.min, math.max

-- With more outputs than MAX_NARROW_OUTPUTS, distributing a turn's elements singly would cost one
-- message each, so they go in batches.
local MAX_NARROW_OUTPUTS, MAX_BALANCE_BATCH = 16, 64

local function make_pair(a, b)
  return { a, b }
end

---Sends each queued element to every open output, as far as the smallest demand allows.
---@param queue moonstage.stream.Fifo
---@param outputs moonstage.stream.Connection[]
---@return number demand The smallest remaining demand of the open outputs.
function junctions.copy_to_all(queue, outputs)
  while true do
    local demand = nil
    for _, out in ipairs(outputs) do
      if not out.closed then demand = min(demand or Connection.MAX_PREFETCH, out.demand) end
    end
    if not demand or demand <= 0 or queue:size() == 0 then return demand or 0 end
    local count = math.floor(min(demand, queue:size()))
    for _, out in ipairs(outputs) do
      local err = failure.catch(out.emit, out, queue.items, queue.first, queue.first + count - 1)
      if err then out:fail(err) end
    end
    queue:skip(count)
  end
end

---Returns the number of leading outputs that have demand or are closed. An output keeps its demand
---until it is served, so the scan resumes at `ready_count`.
---@param outputs moonstage.stream.Connection[]
---@param ready_count integer The previous result, or 0 after the outputs were served.
---@return integer ready_count
function junctions.count_ready(outputs, ready_count)
  while outputs[ready_count + 1] and (outputs[ready_count + 1].demand > 0 or outputs[ready_count + 1].closed) do
    ready_count = ready_count + 1
  end
  return ready_count
end

---Sends each queued element to the output whose demand has waited longest.
---@param queue moonstage.stream.Fifo
---@param requesters moonstage.stream.Fifo The stage's `requesters`.
---@return number demand A lower bound of the outputs' total remaining demand.
function junctions.distribute(queue, requesters)
  while true do
    local out = requesters:peek()
    if not out then return 0 end
    if out.demand > 0 and queue:size() == 0 then
      return min(out.demand + requesters:size() - 1, Connection.MAX_PREFETCH)
    end
    requesters:take().in_requesters = false
    for _ = 1, requesters:size() < MAX_NARROW_OUTPUTS and 1 or min(queue:size(), MAX_BALANCE_BATCH) do
      if out.demand <= 0 then break end
      out:push_protected(queue:take())
    end
    if out.demand > 0 then out:enqueue_request() end
  end
end

---Moves elements from the connections in the stage's `arrivals` to `out`, in order of arrival.
---@param stage moonstage.stream.Stage
---@param out moonstage.stream.Connection
---@param ignored? moonstage.stream.Connection
---@return integer ended_count The number of those connections that have now completed.
function junctions.merge_arrivals(stage, out, ignored)
  local arrivals, ended_count = stage.arrivals --[[@as moonstage.stream.Fifo]], 0
  while arrivals:size() > 0 do
    local connection = arrivals:peek()
    if connection ~= ignored and connection:size() > 0 and out.demand <= 0 then break end
    arrivals:take().in_arrivals = false
    if connection ~= ignored then
      connection:transfer_to(out)
      if connection:size() > 0 then
        connection:enqueue_arrival()
      elseif connection:is_exhausted() then
        ended_count = ended_count + 1
        connection:cancel()
      else
        connection:request_up_to(max(1, min(out.demand, Connection.MAX_PREFETCH)))
      end
    end
  end
  return ended_count
end

---@param stage moonstage.stream.Stage
---@param options moonstage.JunctionOptions
---@return moonstage.stream.Turn
function junctions.broadcast(stage, options)
  local input, outputs, ready_count = stage.inputs[1], stage.outputs, 0
  stage.eager_cancel = options.eager_cancel
  if #outputs > MAX_NARROW_OUTPUTS then stage:disable_priority() end
  return function()
    ready_count = junctions.count_ready(outputs, ready_count)
    -- Each output's request causes a turn, but only the last request should cost a scan of all
    -- outputs.
    if ready_count == #outputs and (input:size() > 0 or input.demand <= 0) then
      ready_count = 0
      input:request_up_to(junctions.copy_to_all(input, outputs))
    end
    if input:is_exhausted() then stage:stop() end
  end
end

---@param stage moonstage.stream.Stage
---@param options moonstage.JunctionOptions
---@return moonstage.stream.Turn
function junctions.balance(stage, options)
  local input, outputs, ready_count = stage.inputs[1], stage.outputs, options.wait_for_all and 0 or #stage.outputs
  stage.eager_cancel, stage.requesters = options.eager_cancel, Fifo.new()
  for _, out in ipairs(outputs) do out:enqueue_request() end
  return function()
    ready_count = junctions.count_ready(outputs, ready_count)
    if ready_count == #outputs then input:request_up_to(junctions.distribute(input, stage.requesters)) end
    if input:is_exhausted() then stage:stop() end
  end
end

---@param stage moonstage.stream.Stage
---@param options moonstage.JunctionOptions
---@return moonstage.stream.Turn
function junctions.merge(stage, options)
  local out, open_count = stage.outputs[1], #stage.inputs
  stage.arrivals = Fifo.new()
  for _, input in ipairs(stage.inputs) do input:request_up_to(1) end
  return function()
    open_count = open_count - junctions.merge_arrivals(stage, out)
    if open_count == 0 or options.eager_complete and open_count < #stage.inputs then stage:stop() end
  end
end

---@param stage moonstage.stream.Stage
---@param options moonstage.JunctionOptions
---@return moonstage.stream.Turn
function junctions.zip(stage, options)
  local inputs, out, combine = stage.inputs, stage.outputs[1], options.with
  local function take_tuple()
    if #inputs == 2 then return (combine or make_pair)(inputs[1]:take(), inputs[2]:take()) end
    local tuple = {}
    for i = 1, #inputs do tuple[i] = inputs[i]:take() end
    if combine then return combine(compat.unpack(tuple)) end
    return tuple
  end
  return function()
    local ready_count = math.huge
    for _, input in ipairs(inputs) do ready_count = min(ready_count, input:size()) end
    for _ = 1, ready_count do
      if out.demand <= 0 then break end
      local tuple = take_tuple()
      if tuple == nil then steps.raise_nil_result("zip") end
      out.push(tuple)
    end
    for _, input in ipairs(inputs) do
      if input:is_exhausted() then return stage:stop() end
      input:request_up_to(max(1, min(out.demand, Connection.MAX_PREFETCH)))
    end
  end
end

---@param stage moonstage.stream.Stage
---@return moonstage.stream.Turn
function junctions.concat(stage)
  local out, current = stage.outputs[1], 1
  stage.handles_failure = true -- An input's failure is reported only when that input is the current one.
  return function()
    for i = current, #stage.inputs do
      local input = stage.inputs[i]
      input:transfer_to(out)
      if input.error then return stage:stop(input.error) end
      if not input:is_exhausted() then return input:forward_demand(out) end
      current = i + 1
    end
    stage:stop()
  end
end

return junctions
