-- A connection carries elements from one stage to the next within a segment, through any number of
-- steps.
--
-- A step (map, filter, take...) is a closure that calls the next step, so each costs one call and
-- no bookkeeping. The connection is also the queue in which elements wait for the consumer's turn.
-- Demand is counted only at that queue, so an element that a filter drops needs no new request. A
-- step may exceed the demand by one element, which then waits in the queue. The consumer gets a
-- turn when the queue becomes non-empty, and when its demand is met.
local compat = require "moonstage.util.compat"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"

local min = math.min

---@class moonstage.stream.Connection: moonstage.stream.Fifo
---@field from moonstage.stream.Stage
---@field to moonstage.stream.Stage
---@field demand number The producer may push while this is above 0. It is 0 once `closed` is set.
---@field push fun(element: any)
---@field closed? boolean The producer must push no more elements.
---@field ended? boolean The consumer will get only the elements that are already queued.
---@field error? moonstage.Error The failure that ended it; nil after completion.
---@field consume? fun(element: any) Set by a consumer that takes each element immediately, bypassing the queue.
---@field before_cancel? function Called on cancellation, while the queue still has its elements.
---@field on_cancel? function
---@field in_arrivals? boolean It is in the consumer's `arrivals` queue.
---@field in_requesters? boolean It is in the producer's `requesters` queue.
---@field is_port? boolean It is one of the producer's fixed outputs.
---@field package finishers table<integer, function> The end-of-input callbacks, by step index.
---@field package starters table<integer, function> The start callbacks, by step index.
---@field step_count integer The number of fused steps.
---@field package finished_index integer The steps up to this index will emit no more elements.
local Connection = {}
for name, method in pairs(Fifo) do Connection[name] = method end
Connection.__index = Connection

---The maximum number of elements that a stage prefetches. It is twice the maximum burst, so that
---the queue does not run empty.
Connection.MAX_PREFETCH = 2048
---The maximum for a stage that expands each input element into many.
Connection.SMALL_PREFETCH = 16

---@param from moonstage.stream.Stage
---@param to moonstage.stream.Stage
---@return moonstage.stream.Connection
function Connection.new(from, to)
  local connection = setmetatable({
    items = {}, first = 1, last = 0, demand = 0, from = from, to = to, finished_index = 0,
  }, Connection)
  local sequence = from.segment:allocate_id()
  from.outgoing[connection], to.incoming[connection] = sequence, sequence
  return connection
end

---Appends the connection to its consumer's `arrivals` queue, if the consumer has one.
function Connection:enqueue_arrival()
  local arrivals = self.to.arrivals
  if arrivals and not self.in_arrivals then
    self.in_arrivals = true
    arrivals:add(self)
  end
end

---Appends the connection to its producer's `requesters` queue, if the producer has one.
function Connection:enqueue_request()
  local requesters = self.from.requesters
  if requesters and not self.in_requesters then
    self.in_requesters = true
    requesters:add(self)
  end
end

---@param connection moonstage.stream.Connection
local function notify_consumer(connection)
  connection:enqueue_arrival()
  connection.to:wake_with_priority()
end

---@param connection moonstage.stream.Connection
---@param cause? moonstage.Error
local function close_producer_side(connection, cause)
  if connection.closed then return end
  connection.closed, connection.demand = true, 0
  connection.from:on_output_closed(connection, cause)
end

---Runs the end-of-input callbacks, so that steps emit their buffered elements. A step may end the
---connection meanwhile.
---@param connection moonstage.stream.Connection
local function finish_steps(connection)
  while connection.finished_index < connection.step_count and not connection.ended do
    connection.finished_index = connection.finished_index + 1
    local finish = connection.finishers[connection.finished_index]
    if finish then finish() end
  end
end

---Composes `steps` and the queue into `push`.
---@param steps moonstage.stream.Part[]
function Connection:fuse_steps(steps)
  local push = self.consume or function(element)
    local last, demand = self.last + 1, self.demand - 1
    self.items[last] = element
    self.last = last
    self.demand = demand
    if last == self.first or demand == 0 then notify_consumer(self) end
  end
  self.step_count, self.finishers, self.starters = #steps, {}, {}
  for i = #steps, 1, -1 do
    local function complete_early()
      self.finished_index = math.max(self.finished_index, i)
      self:complete()
    end
    local args = steps[i].args --[[@as table]]
    push, self.finishers[i], self.starters[i] = steps[i].step(push, complete_early, compat.unpack(args, 1, args.n))
  end
  self.push = push
end

---Runs the steps' start callbacks, from downstream to upstream.
function Connection:start()
  for i = self.step_count, 1, -1 do
    local err = self.starters[i] and not self.closed and failure.catch(self.starters[i])
    if err then self:fail(err) end
  end
end

-- Methods for the producer

---Pushes `list[first]` to `list[last]`, while there is demand.
---@param list any[]
---@param first integer
---@param last integer
---@return integer next The index of the first element that was not pushed.
function Connection:emit(list, first, last)
  if self.demand <= 0 then return first end
  local push = self.push
  for i = first, last do
    push(list[i])
    if self.demand <= 0 then return i + 1 end
  end
  return last + 1
end

---Pushes an element. An error in a step fails only this connection, not the producer.
---@param element any
function Connection:push_protected(element)
  local err = failure.catch(self.push, element)
  if err then self:fail(err) end
end

function Connection:complete()
  if self.ended then return end
  local err = failure.catch(finish_steps, self)
  if err then return self:fail(err) end
  if self.ended then return end
  self.ended = true
  close_producer_side(self)
  notify_consumer(self)
end

---@param err moonstage.Error
function Connection:fail(err)
  if self.ended then return end
  self.ended, self.error = true, err
  self.to.failure = self.to.failure or err
  close_producer_side(self, err)
  notify_consumer(self)
end

-- Methods for the consumer

---Sets the demand so that `count` elements are queued or requested.
---@param count number
function Connection:request_up_to(count)
  if self.closed then return end
  local demand = count - (self.last - self.first + 1)
  if demand > self.demand and demand > 0 then
    self.from:wake()
    self:enqueue_request()
  end
  self.demand = demand
end

---Requests as many elements as `out` has demand for, up to the prefetch limit.
---@param out moonstage.stream.Connection
function Connection:forward_demand(out)
  self:request_up_to(min(out.demand, Connection.MAX_PREFETCH))
end

---Moves queued elements to `out`, while it has demand.
---@param out moonstage.stream.Connection
---@param max_count? integer
function Connection:transfer_to(out, max_count)
  local first = self.first
  self:skip(out:emit(self.items, first, max_count and min(self.last, first + max_count - 1) or self.last) - first)
end

---Returns whether the connection has completed and its queue is empty.
---@return boolean?
function Connection:is_exhausted()
  return self.ended and not self.error and self.last < self.first
end

---@param cause? moonstage.Error
function Connection:cancel(cause)
  if self.before_cancel then self.before_cancel() end
  self.ended, self.to.incoming[self] = true, nil
  self:skip(self:size())
  close_producer_side(self, cause)
  if self.on_cancel then self.on_cancel() end
end

return Connection
