-- A link carries a stream between two actors, on any nodes. Its two endpoints are a sender stage and a receiver stage.
--
--   Direction            Command    Arguments
--   sender to receiver   "batch"    elements sent before this batch, the batch, total bytes sent
--                        "count"    elements sent
--                        "close"    elements sent, error or nil
--   receiver to sender   "demand"   total elements allowed, total bytes of the batches that it has started to emit
--                        "close"    nil, error or nil
--   either               "open"     the name of an accept point
--                        "gone"     error or nil; a segment's reply to a message for an unknown link
--
-- The receiver limits the elements in flight, by its own rate. The sender limits the bytes, because it sees them first.
--
-- Each endpoint sends "close" as its final message and remains until it has the other's, so a clean end never depends
-- on when a "terminated" message arrives. Between nodes a message can be lost, so there each endpoint resends its state
-- every second. Counts are cumulative: a duplicate is harmless, and a gap or a lost final batch fails the stream.
--
-- An endpoint knows its peer and key from the start, or connects to an accept point of its peer, or listens on one.
local batcher = require "moonstage.stream.runtime.batcher"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local ms = require "moonstage.actor.api"
local restart_scope = require "moonstage.stream.runtime.restart_scope"
local Segment = require "moonstage.stream.runtime.segment"
local Stage = require "moonstage.stream.runtime.stage"

local link = {}

local min, max, now = math.min, math.max, ms.now

local HEARTBEAT_SECONDS = 1
-- The number of elements that the sender may send before any demand arrives.
local INITIAL_CREDIT = 1
local MIN_WINDOW, MAX_WINDOW, MAX_WINDOW_BYTES = 2, 4096, 2 ^ 21
local MAX_BATCH_BYTES = MAX_WINDOW_BYTES / 4
-- The window is sized to about the number of elements that the receiver processes in this time.
local WINDOW_SECONDS = 0.04

---How a link endpoint finds its peer.
---@class moonstage.stream.LinkSpec
---@field peer? moonstage.Ref Without it, this endpoint listens on `accept_point`.
---@field key? string Identifies the link. Without it, this endpoint connects to the peer's `accept_point`.
---@field accept_point? string
---@field timeout? number How long it listens.
---@field limit? integer The maximum window, in elements.

---@param segment moonstage.stream.Segment
---@return string
function link.new_key(segment)
  return ("%s %d %.0f"):format(ms.self():path(), segment:allocate_id(), core.random() * 2 ^ 53)
end

---The state that the sender and the receiver have in common.
---@class moonstage.stream.LinkEndpoint
---@field stage moonstage.stream.Stage
---@field peer? moonstage.Ref
---@field key string
---@field close_args? { count: integer?, err: moonstage.Error? } Set once this endpoint has closed.
---@field peer_done? boolean The peer has closed or is gone.
---@field heartbeat? moonstage.Timer
local Endpoint = {}
Endpoint.__index = Endpoint

---@param command string
---@param ... any
function Endpoint:send(command, ...)
  self.peer:tell(Segment.LINK, self.key, command, ms.self(), ...)
end

function Endpoint:send_close()
  failure.send_error(self.close_args.err, function(err) self:send("close", self.close_args.count, err) end)
end

function Endpoint:release_if_done()
  if self.stage.stopped and self.peer_done then self.stage:release() end
end

---@param count? integer
---@param err? moonstage.Error
function Endpoint:close(count, err)
  if not self.close_args then
    self.close_args = { count = count, err = err }
    -- If "close" is not sent, the peer learns of the end from this actor's exit or from "gone".
    local can_send = self.peer and not self.stage.segment.is_stopping
    if can_send and failure.catch(self.send_close, self) then self.peer_done = true end
  end
  self:release_if_done()
end

---@param err moonstage.Error
function Endpoint:on_peer_lost(err)
  self.peer = nil
  if not self.peer_done then
    self.peer_done = true
    self.stage:stop(err)
  end
  self:release_if_done()
end

---@param key string
---@param peer moonstage.Ref
function Endpoint:attach_peer(key, peer)
  local stage = self.stage
  self.key, self.peer, stage.segment.links[key] = key, peer, stage
  stage:watch(peer)
  if peer:node() ~= ms.self():node() then
    self.heartbeat = ms.every(HEARTBEAT_SECONDS, Stage.TAG, stage.id, "heartbeat")
  end
  if self.close_args then self:send_close() end
end

---@param accept_point string
---@param seconds number
function Endpoint:listen(accept_point, seconds)
  local stage = self.stage
  stage.segment.accept_points[accept_point] = function(key, peer)
    if self.key or self.peer_done then
      return errors.new("dead", "this stream ref is in use; it can be run only once")
    end
    stage:wake_at(nil)
    stage:handle(self.attach_peer, self, key, peer)
  end
  function stage.on.timer()
    self:on_peer_lost(errors.new("timeout", ("the stream ref was not run within %g s"):format(seconds)))
  end
  if seconds < math.huge then stage:wake_at(now() + seconds) end
end

---@param stage moonstage.stream.Stage
---@param link_spec moonstage.stream.LinkSpec
---@param resend_state fun(endpoint: moonstage.stream.LinkEndpoint)
---@return moonstage.stream.LinkEndpoint
local function new_endpoint(stage, link_spec, resend_state)
  local self = setmetatable({ stage = stage }, Endpoint)
  function stage.on.terminated(_, reason)
    self:on_peer_lost(failure.from_exit("the other end of the stream", reason))
  end
  function stage.on.gone(open_error)
    self:on_peer_lost(open_error or errors.new("dead", "the other end of the stream has ended"))
  end
  function stage.on.heartbeat()
    if not self.peer then return end
    if self.close_args then self:send_close() else resend_state(self) end
  end
  function stage.on_release()
    if self.heartbeat then self.heartbeat:cancel() end
    if self.key then stage.segment.links[self.key] = nil end
  end
  if link_spec.peer then
    self:attach_peer(link_spec.key or link.new_key(stage.segment), link_spec.peer)
    if not link_spec.key then self:send("open", link_spec.accept_point) end
  else
    self:listen(link_spec.accept_point, link_spec.timeout)
  end
  stage.outlives_stop = true
  return self
end

---@param stage moonstage.stream.Stage
---@param link_spec moonstage.stream.LinkSpec
---@return moonstage.stream.Turn
function link.sender(stage, link_spec)
  local input, sent, allowed, send_error = stage.inputs[1], 0, INITIAL_CREDIT, nil
  local batch, sent_bytes, started_bytes = batcher.new(stage), 0, 0
  local endpoint = new_endpoint(stage, link_spec, function(self) self:send("count", sent) end)
  -- A restarting flow skips an element that cannot be serialized. `skipped` holds those errors for
  -- its restart policy.
  local scope, skipped = stage.restart_scope, Fifo.new()

  ---Sends a batch. If that fails, sends each half: the batch may only have been too large, and the
  ---elements before an invalid one must still arrive.
  local function send(list, count)
    sent = sent + count
    local err = failure.catch(endpoint.send, endpoint, "batch", sent - count, list, sent_bytes)
    if not err then return end
    sent = sent - count
    if count == 1 then
      if scope and scope.is_flow and err.code ~= "full" then skipped:add(err) else send_error = err end
      return
    end
    local half, first_half, second_half = math.floor(count / 2), {}, {}
    for i = 1, half do first_half[i] = list[i] end
    for i = half + 1, count do second_half[i - half] = list[i] end
    send(first_half, half)
    if not send_error then send(second_half, count - half) end
  end

  function stage.flush()
    if send_error or not endpoint.peer then return end
    local list, bytes = batch.take()
    sent_bytes = sent_bytes + bytes
    local sent_before = sent
    if list then send(list, #list) end
    if sent == sent_before then sent_bytes = sent_bytes - bytes end
  end

  function stage.on.demand(count, bytes) allowed, started_bytes = max(allowed, count), max(started_bytes, bytes) end
  function stage.on.close(_, cause)
    endpoint.peer_done = true
    stage:stop(cause)
    endpoint:release_if_done()
  end
  function stage.on_stop(err) endpoint:close(sent, err) end

  return function()
    stage.flush()
    if send_error then error(send_error, 0) end
    while scope and skipped:size() > 0 do
      local err = skipped:take()
      if not restart_scope.request_restart(scope, err, restart_scope.describe_loss(1)) then error(err, 0) end
    end
    if input:is_exhausted() and batch.is_empty() then return endpoint:close(sent) end
    if endpoint.peer then
      batch.allow(allowed - sent, min(MAX_BATCH_BYTES, MAX_WINDOW_BYTES - (sent_bytes - started_bytes)))
    end
  end
end

---Returns the next window size.
---@param window integer
---@param seconds number How long elements were queued while half of the window was consumed.
---@return integer
local function get_next_window(window, seconds)
  if seconds > WINDOW_SECONDS then return math.floor(window / 2) end
  if seconds < WINDOW_SECONDS / 32 then return window * 4 end
  return seconds < WINDOW_SECONDS / 4 and window * 2 or window
end

---@param stage moonstage.stream.Stage
---@param link_spec moonstage.stream.LinkSpec
---@return moonstage.stream.Turn
function link.receiver(stage, link_spec)
  local out, batches, position = stage.outputs[1], Fifo.new(), 1
  local received, emitted, allowed, window = 0, 0, INITIAL_CREDIT, 0
  local limit, busy_since, busy_seconds = link_spec.limit or MAX_WINDOW, 0, 0
  local byte_totals, started_bytes, reported_bytes = Fifo.new(), 0, 0
  local ended, err = false, nil

  local function send_demand(self)
    reported_bytes = started_bytes
    self:send("demand", allowed, started_bytes)
  end
  local endpoint = new_endpoint(stage, link_spec, send_demand)

  local function check_count(count)
    if count == received or ended then return end
    ended, err = true, errors.new("lost", ("elements of the stream were lost after the first %d"):format(received))
  end
  stage.on.count = check_count
  function stage.on.batch(before, batch, total_bytes)
    check_count(before)
    if ended or stage.stopped then return end
    if received == emitted then busy_since = now() end
    received = received + #batch
    batches:add(batch)
    byte_totals:add(total_bytes)
  end
  function stage.on.close(count, cause)
    if cause and not ended then ended, err = true, cause end
    check_count(count)
    ended, endpoint.peer_done = true, true
    endpoint:release_if_done()
  end
  function stage.on_stop(cause)
    batches = Fifo.new()
    endpoint:close(nil, cause)
  end

  local function renew_window()
    local seconds = busy_seconds
    if received > emitted then seconds, busy_since = seconds + now() - busy_since, now() end
    window, busy_seconds = min(limit, max(MIN_WINDOW, get_next_window(window, seconds))), 0
    allowed = max(allowed, emitted + window)
  end

  local function grant_credit()
    if ended or received == 0 or out.closed then return end
    local before = allowed
    if allowed - emitted <= window / 2 or window == 0 then renew_window() end
    if allowed > before or started_bytes - reported_bytes >= MAX_WINDOW_BYTES / 2 then send_demand(endpoint) end
  end

  return function()
    grant_credit()
    local batch = batches:peek()
    if batch and out.demand > 0 then
      -- Grant credit when a batch is started, so that the sender produces the next one meanwhile,
      -- even for one huge element.
      if position == 1 then
        started_bytes = byte_totals:take()
        grant_credit()
      end
      local next_position = out:emit(batch, position, min(#batch, position + stage.burst - 1))
      emitted, position = emitted + next_position - position, next_position
      if position > #batch then
        position = 1
        batches:take()
      end
      if emitted == received then busy_seconds = busy_seconds + now() - busy_since end
    end
    local more = emitted < received and out.demand > 0
    if ended and (emitted == received or err and not more and not stage.restart_scope) then stage:stop(err) end
    grant_credit()
    return more
  end
end

return link
