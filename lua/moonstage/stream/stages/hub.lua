-- Hubs and queues: actors to which producers and consumers attach while they run. A hub sends each
-- element to every consumer, and a queue to one.
local blueprint = require "moonstage.stream.dsl.blueprint"
local check = require "moonstage.util.check"
local Connection = require "moonstage.stream.runtime.connection"
local dsl = require "moonstage.stream.dsl.parts"
local errors = require "moonstage.util.errors"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local junctions = require "moonstage.stream.stages.junctions"
local launch = require "moonstage.stream.runtime.launch"
local link = require "moonstage.stream.runtime.link"
local ms = require "moonstage.actor.api"
local pacing = require "moonstage.stream.stages.pacing"
local protocol = require "moonstage.stream.stages.protocol"
local schema = require "moonstage.util.options"
local Segment = require "moonstage.stream.runtime.segment"
local Stage = require "moonstage.stream.runtime.stage"

local hub = {}

---The options of `S.hub` and `S.queue`.
---@class moonstage.HubOptions
---@field capacity? integer The buffer size in elements; 256 by default.
---@field overflow? moonstage.Overflow What happens when the buffer is full; "backpressure" by default.
---@field wait_for? integer No element is delivered until this many consumers have attached; 1 by default.
---@field ends_with_producers? boolean Ends when the last producer completes, or any fails. True by default.
---@field ends_with_consumers? boolean Ends when the last consumer leaves. True by default only for a queue.
---@field name? string The actor's name.

local HUB_OPTIONS = {
  capacity = { schema.integer(1), default = 256 },
  overflow = { schema.choice(pacing.OVERFLOWS), default = "backpressure" },
  wait_for = { schema.integer(1), default = 1 },
  ends_with_producers = { "boolean", default = true }, ends_with_consumers = "boolean", name = "string",
}

---The state of a hub's or a queue's actor.
---@class moonstage.stream.HubState
---@field stage moonstage.stream.Stage
---@field options table
---@field buffer moonstage.stream.Connection From the stage to itself, so that producers can transfer elements into it.
---@field pending_offers moonstage.stream.Fifo The offers that wait for capacity.
---@field consumers moonstage.stream.Connection[]
---@field attached_count integer The number of consumers that have ever attached.
---@field producer_count integer
---@field ready_count integer The number of a hub's consumers that are known to have demand.
---@field expired_count integer The offers that have timed out since `pending_offers` was last compacted.
---@field closing? boolean It accepts no more elements.
---@field err? moonstage.Error
local HubState = {}
HubState.__index = HubState

---@param key string
---@param peer moonstage.Ref
function HubState:add_consumer(key, peer)
  local options, parts = self.options, { dsl.new_stage("consumer", link.sender, { key = key, peer = peer }) }
  if options.kind == "hub" and options.overflow ~= "backpressure" then
    -- Give each consumer its own buffer, so that a slow consumer drops only its own elements.
    table.insert(parts, 1, dsl.new_stage("buffer", pacing.buffer, options.capacity, options.overflow))
  end
  local connection = launch.start_inner(self.stage, parts, true, false)
  self.consumers[#self.consumers + 1], self.attached_count = connection, self.attached_count + 1
end

---@param key string
---@param peer moonstage.Ref
function HubState:add_producer(key, peer)
  local part = dsl.new_stage("producer", link.receiver, { key = key, peer = peer, limit = self.options.capacity })
  local _, connection = launch.start_inner(self.stage, { part }, false, true)
  self.producer_count = self.producer_count + 1
  connection:request_up_to(1)
end

---Returns the function that drops the elements beyond the capacity, or nil if producers must wait
---instead.
---@return function? trim
function HubState:get_overflow_handler()
  local options = self.options
  if options.overflow == "backpressure" then return nil end
  if options.kind == "queue" then return pacing.OVERFLOWS[options.overflow] end
  if #self.consumers > 0 and self.attached_count >= options.wait_for then return nil end
  return pacing.OVERFLOWS[options.overflow == "fail" and "drop_old" or options.overflow]
end

---@param connections moonstage.stream.Connection[]
---@return moonstage.stream.Connection[]
local function filter_open(connections)
  local open = {}
  for _, connection in ipairs(connections) do open[#open + 1] = not connection.closed and connection or nil end
  return open
end

function HubState:remove_closed_consumers()
  local requesters = self.stage.requesters
  self.consumers, self.ready_count, self.stage.has_closed_output = filter_open(self.consumers), 0, false
  if not requesters then return end
  for _, connection in ipairs(filter_open(requesters:take_all())) do requesters:add(connection) end
end

function HubState:dispatch_elements()
  if self.stage.has_closed_output then self:remove_closed_consumers() end
  local consumers = self.consumers
  if self.attached_count < self.options.wait_for or self.buffer:size() == 0 or #consumers == 0 then return end
  if self.options.kind == "queue" then
    junctions.distribute(self.buffer, self.stage.requesters)
    return
  end
  self.ready_count = junctions.count_ready(consumers, self.ready_count)
  if self.ready_count < #consumers then return end
  self.ready_count = 0
  junctions.copy_to_all(self.buffer, consumers)
end

---Moves pending offers and the producers' elements into the buffer.
---@return boolean accepted_any
function HubState:accept_elements()
  local buffer, pending_offers, capacity = self.buffer, self.pending_offers, self.options.capacity
  local trim = self:get_overflow_handler()
  local size_before = buffer:size()
  buffer.demand = capacity - size_before + (trim and 1 or 0)
  while pending_offers:size() > 0 and (buffer.demand > 0 or not pending_offers:peek().pending_reply) do
    local offer = pending_offers:take()
    if offer.pending_reply then
      if offer.timer then offer.timer:cancel() end
      buffer.push(offer.element)
      if buffer:size() <= capacity or self.options.overflow ~= "drop_new" and self.options.overflow ~= "fail" then
        offer.pending_reply:reply(true)
      else
        offer.pending_reply:reply(false, "dropped")
      end
      offer.pending_reply = nil
    end
  end
  local ended_count = junctions.merge_arrivals(self.stage, buffer, buffer)
  self.producer_count = self.producer_count - ended_count
  if ended_count > 0 and self.producer_count == 0 and self.options.ends_with_producers then self.closing = true end
  local accepted_any = buffer:size() > size_before
  self:dispatch_elements()
  if trim and buffer:size() > capacity then self.err = failure.catch(trim, buffer, capacity) end
  return accepted_any
end

function HubState:handle_failed_producers()
  local stage = self.stage
  if not stage.failure then return end
  if self.options.ends_with_producers then self.err = self.err or stage.failure end
  stage.failure = nil
  for connection in pairs(stage.incoming) do
    if connection.error then
      self.producer_count, stage.incoming[connection] = self.producer_count - 1, nil
      connection:skip(connection:size())
    end
  end
end

---Cancels the producers, and answers the pending offers with "closed".
function HubState:reject_producers()
  self.closing = true
  self.stage:cancel_incoming(self.err)
  self.stage.arrivals = Fifo.new()
  for _, offer in ipairs(self.pending_offers:take_all()) do
    if offer.timer then offer.timer:cancel() end
    if offer.pending_reply then offer.pending_reply:reply(false, "closed") end
    offer.pending_reply = nil
  end
end

---@param offer table
function HubState:expire_offer(offer)
  self.stage:take_turn() -- With a timeout of 0, no turn may have seen the offer yet.
  if not offer.pending_reply then return end
  offer.pending_reply:reply(false, "timeout")
  offer.pending_reply, offer.element, self.expired_count = nil, nil, self.expired_count + 1
  if self.expired_count <= self.pending_offers:size() / 2 then return end
  self.expired_count = 0
  for _, other in ipairs(self.pending_offers:take_all()) do
    if other.pending_reply then self.pending_offers:add(other) end
  end
end

---@return boolean? more
function HubState:turn()
  self:dispatch_elements()
  local more = not self.err and self:accept_elements()
  self:handle_failed_producers()
  local options = self.options
  local has_lost_consumers = options.ends_with_consumers and #self.consumers == 0
    and self.attached_count >= options.wait_for
  local is_drained = self.closing and self.buffer:size() == 0 and self.pending_offers:size() == 0
  if not (self.err or has_lost_consumers or is_drained) then return more end
  self:reject_producers()
  for _, connection in ipairs(self.consumers) do
    if self.err then connection:fail(self.err) else connection:complete() end
  end
  -- A hub keeps running, to signal its completion or failure to late consumers.
  if options.kind == "queue" and self.attached_count >= options.wait_for then self.stage:stop() end
end

---@package
---@param options table
---@return table handlers
function hub.behaviour(options)
  local segment = Segment.new()
  local stage = Stage.new(segment)
  local self = setmetatable({
    stage = stage, options = options, buffer = Connection.new(stage, stage), pending_offers = Fifo.new(),
    consumers = {}, attached_count = 0, producer_count = 0, ready_count = 0, expired_count = 0,
  }, HubState)
  stage.arrivals, stage.handles_failure, stage.turn = Fifo.new(), true, function() return self:turn() end
  stage.requesters = options.kind == "queue" and Fifo.new() or nil
  self.buffer:fuse_steps {}
  stage:disable_priority()

  local closed = errors.new("closed", ("the %s has ended"):format(options.kind))
  function segment.accept_points.consume(key, peer)
    if stage.stopped then return closed end
    stage:handle(self.add_consumer, self, key, peer)
  end
  function segment.accept_points.produce(key, peer)
    if self.closing or stage.stopped then return closed end
    stage:handle(self.add_producer, self, key, peer)
  end
  -- The offers that have a timer, by id. `pending_offers` keeps them alive until their timers are
  -- cancelled.
  local timed_offers = setmetatable({}, { __mode = "v" })
  return segment:make_handlers {
    offer = function(element, seconds)
      local offer = { element = element, pending_reply = ms.defer() }
      if self.closing or stage.stopped then return offer.pending_reply:reply(false, "closed") end
      if seconds then
        local offer_id = segment:allocate_id()
        timed_offers[offer_id], offer.timer = offer, ms.after(seconds, "expire_offer", offer_id)
      end
      self.pending_offers:add(offer)
      stage:wake()
    end,
    expire_offer = function(offer_id) self:expire_offer(timed_offers[offer_id]) end,
    finish = function(err)
      if not self.closing then self.closing, self.err = true, err end
      stage:wake()
    end,
    consumers = function() ms.defer():reply(#self.consumers) end,
  }
end

---The handle of a hub or a queue. It can be sent to any actor or node.
---@class moonstage.Hub
---@field ref moonstage.Ref The actor of the hub or queue.
---@field package kind string
---@field package capacity integer
local Hub = {}
Hub.__index = Hub
hub.Hub = Hub

---@param kind "hub"|"queue"
---@param options? moonstage.HubOptions
---@return moonstage.Hub
function hub.new(kind, options)
  local settings = schema.parse("S." .. kind, options, HUB_OPTIONS)
  if settings.ends_with_consumers == nil then settings.ends_with_consumers = kind == "queue" end
  settings.kind = kind
  local ref = ms.spawn { hub.behaviour, settings, name = settings.name, supervise = "stop" }
  return setmetatable({ ref = ref, kind = kind, capacity = settings.capacity }, Hub)
end

---Adds an element, waiting for capacity if the overflow strategy is "backpressure".
---@async
---@param element any
---@param seconds? number The timeout; none by default.
---@return boolean accepted
---@return "dropped"|"closed"|"timeout"|nil reason
function Hub:offer(element, seconds)
  if element == nil then check.fail("offer: nil cannot be an element") end
  if seconds ~= nil then check.duration("offer: the timeout", seconds) end
  local ok, accepted, reason = pcall(self.ref.ask_within, self.ref, math.huge, "offer", element, seconds)
  if ok and accepted then return true end
  if ok then return false, reason end
  if errors.is(accepted) and accepted.code == "dead" then return false, "closed" end
  error(accepted, 0)
end

---Completes the consumers' streams after the buffered elements.
function Hub:complete()
  self.ref:tell("finish")
end

---Fails the consumers' streams immediately.
---@param err any
function Hub:fail(err)
  if err == nil then check.fail("fail: the error cannot be nil") end
  failure.send_error(failure.to_error(err), function(cause) self.ref:tell("finish", cause) end)
end

---Stops the actor. The streams that are still attached fail.
function Hub:stop()
  self.ref:stop()
end

---Returns the number of attached consumers.
---@async
---@return integer
function Hub:consumers()
  return (self.ref:ask("consumers"))
end

---Returns a source. Each run of it attaches a consumer, until that stream ends.
---@return moonstage.Source
function Hub:source()
  return blueprint.new_linked_source(self.kind, { peer = self.ref, accept_point = "consume", limit = self.capacity })
end

---Returns a sink. Each run of it attaches a producer.
---@return moonstage.Sink
function Hub:sink()
  return blueprint.new_linked_sink(self.kind, { peer = self.ref, accept_point = "produce" })
end

---Returns a processor for one publisher and any number of subscribers.
---@return moonstage.Processor
function Hub:processor()
  return protocol.new_processor(self:sink():subscriber(), self:source())
end

dsl.require_colon_calls("hub", Hub, Hub)

return hub
