-- A stage is a source, a sink, a junction, or an operator that cannot be a fused step.
--
-- Its *logic* is a function `logic(stage, ...)` that returns the stage's `turn` function. A *turn*
-- inspects the stage's connections and does all the work that is possible; it returns true if it
-- stopped early only to let other stages run. A turn may be called when nothing has changed, and
-- turns never nest. By default a stage stops when all its outputs have cancelled, when its turn
-- raises, and, after one more turn, when an input has failed.
local core = require "moonstage.core"
local failure = require "moonstage.stream.runtime.failure"
local ms = require "moonstage.actor.api"

---@alias moonstage.stream.Turn fun(): boolean?

---@class moonstage.stream.Stage
---@field segment moonstage.stream.Segment
---@field id integer
---@field inputs moonstage.stream.Connection[]
---@field outputs moonstage.stream.Connection[]
---@field incoming moonstage.stream.ConnectionSet `inputs`, and the connections from inner streams.
---@field outgoing moonstage.stream.ConnectionSet
---@field turn moonstage.stream.Turn
---@field burst integer The maximum number of elements that one turn should produce. The segment tunes it.
---@field on table<string, function> The message handlers, by command. Each is followed by a turn.
---@field on_stop? fun(err: moonstage.Error?)
---@field on_release? function
---@field flush? function Sends the buffered elements. Called before the actor waits.
---@field arrivals? moonstage.stream.Fifo If set, the incoming connections with new elements or signals, oldest first.
---@field requesters? moonstage.stream.Fifo If set, the outgoing connections that have requested elements, oldest first.
---@field failure? moonstage.Error The first failure of an incoming connection.
---@field handles_failure? boolean The turn handles `failure`, so the stage does not stop automatically.
---@field restart_scope? moonstage.stream.RestartScope Set inside `restart`. The stage then drains before it fails.
---@field holds_elements? fun(): boolean Returns whether it has elements to emit, apart from its input queue.
---@field failed_count? integer The number of elements whose processing failed, if that can be more than one.
---@field eager_cancel? boolean It stops when any output cancels.
---@field outlives_stop? boolean After stopping it still receives messages, until it calls `release`.
---@field result? any A sink's result.
---@field report? fun(err: moonstage.Error?, result: any) Reports a sink's result.
---@field has_closed_output? boolean An outgoing connection has closed since the logic last cleared this flag.
---@field stopped? boolean
---@field in_run_queue? boolean
---@field in_priority_queue? boolean
---@field package open_outputs integer
---@field package cancelled? boolean
---@field package cause? moonstage.Error
---@field package timer? moonstage.Timer
---@field package timer_deadline? number
---@field package watched? table<moonstage.Ref, boolean>
local Stage = {}
Stage.__index = Stage

---The tag of messages for a stage: `TAG, id, command, ...`.
Stage.TAG = "$stream"

---Maps each connection to its creation sequence number.
---@alias moonstage.stream.ConnectionSet table<moonstage.stream.Connection, integer>

---@param segment moonstage.stream.Segment
---@return moonstage.stream.Stage
function Stage.new(segment)
  local stage = setmetatable({
    segment = segment, inputs = {}, outputs = {}, incoming = {}, outgoing = {}, on = {}, burst = 1, open_outputs = 0,
  }, Stage)
  stage.id = segment:add_stage(stage)
  return stage
end

---@param index integer
---@param connection moonstage.stream.Connection
function Stage:set_output(index, connection)
  self.outputs[index], self.open_outputs, connection.is_port = connection, self.open_outputs + 1, true
end

---@param connection moonstage.stream.Connection
---@param cause? moonstage.Error
function Stage:on_output_closed(connection, cause)
  self.outgoing[connection], self.has_closed_output = nil, true
  if connection.is_port then
    self.open_outputs, self.cause = self.open_outputs - 1, cause
    self.cancelled = self.open_outputs == 0 or self.eager_cancel
  end
  self:wake()
end

---Schedules a turn, after the stages that are already in the run queue.
function Stage:wake()
  if self.in_run_queue then return end
  self.in_run_queue = true
  self.segment.run_queue:add(self)
end

---Schedules a turn before any more elements are produced. Called when elements have arrived.
function Stage:wake_with_priority()
  if self.in_priority_queue then return end
  self.in_priority_queue = true
  self.segment.priority_queue:add(self)
end

---Makes this stage use only the run queue. A stage that is slow for even one element would
---otherwise keep its producer's burst size at 1.
function Stage:disable_priority()
  self.wake_with_priority = self.wake
end

---Returns whether the failure of the stage's only input must wait until the stage has emitted its
---elements.
---@param stage moonstage.stream.Stage
---@return boolean
local function is_draining(stage)
  local input = stage.restart_scope and #stage.inputs == 1 and stage.inputs[1]
  if not input or not input.error then return false end
  for connection in pairs(stage.incoming) do
    if connection ~= input and connection.error then return false end
  end
  return input:size() > 0 or stage.holds_elements ~= nil and stage.holds_elements()
end

---@return boolean? more
function Stage:take_turn()
  if self.stopped then return end
  if self.cancelled then return self:stop(self.cause) end
  local err, more = failure.catch(self.turn)
  if err then return self:stop(err) end
  if more then
    self:wake()
  elseif self.failure and not self.handles_failure and not is_draining(self) then
    self:stop(self.failure)
  end
  return more
end

---Calls `f(...)` and schedules a turn. The stage fails if `f` raises.
---@param f function
---@param ... any
function Stage:handle(f, ...)
  local err = failure.catch(f, ...)
  if err then self:stop(err) end
  self:wake()
end

---Schedules a turn at `time`, replacing any earlier call. Nil cancels the timer.
---@param time? number
function Stage:wake_at(time)
  if time == self.timer_deadline then return end
  if self.timer then self.timer:cancel() end
  self.on.timer = self.on.timer or function() self.timer, self.timer_deadline = nil, nil end
  -- The extra nanosecond keeps rounding from firing the timer just before `time`.
  self.timer = time and ms.after(math.max(0, time - core.now()) + 1e-9, Stage.TAG, self.id, "timer")
  self.timer_deadline = time
end

---Calls `callback(ok, ...)` with the result of `future`, unless the stage has stopped by then.
---@param future moonstage.Future
---@param seconds? number
---@param callback fun(ok: boolean, ...: any)
function Stage:await(future, seconds, callback)
  future:pipe(self.segment:register_callback(function(...)
    if not self.stopped then self:handle(callback, ...) end
  end), seconds)
end

---Watches `ref`, and calls `on.terminated(ref, reason)` when that actor ends.
---@param ref moonstage.Ref
function Stage:watch(ref)
  self.watched = self.watched or {}
  self.watched[ref] = true
  self.segment:watch(ref, self)
end

---Returns the connections in creation order, so that a run is deterministic for a seed.
---@param connections moonstage.stream.ConnectionSet
---@return moonstage.stream.Connection[]
local function sort_by_creation(connections)
  local list = {}
  for connection in pairs(connections) do list[#list + 1] = connection end
  if #list > 1 then table.sort(list, function(a, b) return connections[a] < connections[b] end) end
  return list
end

---@param cause? moonstage.Error
function Stage:cancel_incoming(cause)
  for _, connection in ipairs(sort_by_creation(self.incoming)) do connection:cancel(cause) end
end

---Cancels the inputs, and completes or fails the outputs.
---@param err? moonstage.Error
function Stage:stop(err)
  if self.stopped then return end
  self.stopped, self.segment.pending_flushes[self.id] = true, nil
  self:cancel_incoming(err)
  for _, connection in ipairs(sort_by_creation(self.outgoing)) do
    if err then connection:fail(err) else connection:complete() end
  end
  local stop_error = self.on_stop and failure.catch(self.on_stop, err)
  if self.report then
    self.report(err or stop_error, self.result)
  elseif stop_error then
    ms.log.error("a stream stage failed while stopping:", tostring(stop_error))
  end
  if not self.outlives_stop then self:release() end
end

---Removes the stage from its segment.
function Stage:release()
  if not self.segment:remove_stage(self) then return end
  if self.timer then self.timer:cancel() end
  for ref in pairs(self.watched or {}) do self.segment:unwatch(ref, self) end
  if self.on_release then self.on_release() end
end

return Stage
