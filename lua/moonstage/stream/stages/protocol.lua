-- Adapters for the Reactive Streams protocol: users' publishers as sources, and users' subscribers
-- as sinks.
--
-- The subscribers and subscriptions that this module creates can be sent to any actor. A method
-- call on the original, in the stream's own actor, only records the signal; a call on a copy sends
-- a message. Neither emits a signal from within the call.
local check = require "moonstage.util.check"
local Connection = require "moonstage.stream.runtime.connection"
local core = require "moonstage.core"
local dsl = require "moonstage.stream.dsl.parts"
local errors = require "moonstage.util.errors"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local ms = require "moonstage.actor.api"
local Stage = require "moonstage.stream.runtime.stage"

---A Reactive Streams publisher.
---@class moonstage.Publisher
---@field subscribe fun(self: any, subscriber: moonstage.Subscriber|moonstage.Ref): any Starts signalling to
---`subscriber`.

---A Reactive Streams subscriber.
---@class moonstage.Subscriber
---@field on_subscribe fun(self: any, subscription: moonstage.Subscription) Called first, and once.
---@field on_next fun(self: any, element: any) Called for each requested element.
---@field on_error fun(self: any, err: any) Called if the stream fails.
---@field on_complete fun(self: any) Called if the stream completes.

---A Reactive Streams subscription.
---@class moonstage.Subscription
---@field request fun(self: any, count: number) Adds `count` to the demand; `math.huge` is unbounded.
---@field cancel fun(self: any) Asks the publisher to stop signalling.

---A Reactive Streams processor: both a subscriber and a publisher.
---@class moonstage.Processor: moonstage.Publisher, moonstage.Subscriber

local protocol = {}

protocol.SUBSCRIBER_METHODS = { "on_subscribe", "on_next", "on_error", "on_complete" }

-- A publisher in another actor needs requests for several elements at once to stay busy.
local MIN_REQUEST_COUNT = 16
-- A float cannot count beyond this, so a larger demand is unbounded.
local UNBOUNDED = 2 ^ 53
local SOURCE_ALIAS = "$stream.signal"

---The stage of each original (not copied) handle in this VM; false once that stage has ended.
---@type table<table, moonstage.stream.Stage|false>
local originals = setmetatable({}, { __mode = "k" })

---@param value_name string
---@param value any
---@param methods string[]
function protocol.check_methods(value_name, value, methods)
  for _, name in ipairs(methods) do
    if type(value) ~= "table" or type(value[name]) ~= "function" then
      check.fail("%s must be a table with the method %s, got %s", value_name, name,
        type(value) == "table" and "a table without it" or check.format_value(value))
    end
  end
end

---@param handle table
---@param command string
---@param value? any
local function send_signal(handle, command, value)
  local stage = originals[handle]
  if stage then
    stage:handle(stage.on[command], value)
  elseif stage == nil then
    handle.ref:tell(Stage.TAG, handle.id, command, value)
  end
end

---@param class table
---@param stage moonstage.stream.Stage
---@return table
local function new_original(class, stage)
  local handle = setmetatable({ ref = ms.self(), id = stage.id }, class)
  originals[handle] = stage
  function stage.on_release() originals[handle] = false end
  return handle
end

local Subscription = {}
Subscription.__index = Subscription
protocol.Subscription = Subscription

---@param count number
function Subscription:request(count)
  if not self.cancelled then
    send_signal(self, "request", type(count) == "number" and count or check.format_value(count))
  end
end

function Subscription:cancel()
  if self.cancelled then return end
  self.cancelled = true
  send_signal(self, "cancel")
end

dsl.require_colon_calls("subscription", Subscription, Subscription)

local Subscriber = {}
Subscriber.__index = Subscriber
protocol.Subscriber = Subscriber

---@param subscription moonstage.Subscription
function Subscriber:on_subscribe(subscription)
  protocol.check_methods("on_subscribe: the subscription", subscription, { "request", "cancel" })
  if self.subscribed then return subscription:cancel() end
  send_signal(self, "subscribe", subscription)
  self.subscribed = true
end

---@param element any
function Subscriber:on_next(element)
  if element == nil then check.fail("on_next: nil cannot be an element") end
  send_signal(self, "next", element)
end

---@param err any
function Subscriber:on_error(err)
  if err == nil then check.fail("on_error: the error cannot be nil") end
  failure.send_error(failure.to_error(err), function(cause) send_signal(self, "finish", cause) end)
end

function Subscriber:on_complete()
  send_signal(self, "finish")
end

dsl.require_colon_calls("subscriber", Subscriber, Subscriber)

---Returns the subscriber of a stream that starts with `protocol.source` and has no publisher.
---@param ref moonstage.Ref
---@return moonstage.Subscriber
function protocol.new_subscriber(ref)
  return setmetatable({ ref = ref, id = SOURCE_ALIAS }, Subscriber)
end

---A subscriber and a publisher combined in one object.
local Processor = {}
Processor.__index = Processor
protocol.Processor = Processor

for _, name in ipairs(protocol.SUBSCRIBER_METHODS) do
  Processor[name] = function(self, value) return self.subscriber[name](self.subscriber, value) end
end

---@param subscriber moonstage.Subscriber|moonstage.Ref
---@return moonstage.Future
function Processor:subscribe(subscriber)
  return self.publisher:subscribe(subscriber)
end

dsl.require_colon_calls("processor", Processor, Processor)

---@param subscriber moonstage.Subscriber
---@param publisher moonstage.Publisher
---@return moonstage.Processor
function protocol.new_processor(subscriber, publisher)
  return setmetatable({ subscriber = subscriber, publisher = publisher }, Processor)
end

---@param stage moonstage.stream.Stage
---@param publisher? moonstage.Publisher|fun(): moonstage.Publisher
---@return moonstage.stream.Turn
function protocol.source(stage, publisher)
  local out, buffer, subscription, outstanding, ended, err = stage.outputs[1], Fifo.new(), nil, 0, false, nil
  local subscriber = new_original(Subscriber, stage)
  if not publisher then stage.segment.aliases[SOURCE_ALIAS] = stage.id end

  function stage.on.subscribe(new_subscription)
    if subscription or stage.stopped then new_subscription:cancel() else subscription = new_subscription end
    if stage.stopped then stage:release() end
  end
  function stage.on.next(element)
    if ended or stage.stopped then return end
    if outstanding == 0 then
      error(errors.new("protocol", "the publisher sent an element that was not requested (rule 1.1)"))
    end
    outstanding = outstanding - 1
    buffer:add(element)
  end
  function stage.on.finish(cause)
    if not ended then ended, err = true, cause end
  end
  function stage.on_stop()
    -- A subscription that has not arrived yet must be cancelled when it does.
    stage.outlives_stop = not (subscription or ended or publisher)
    if subscription and not ended then subscription:cancel() end
  end

  return function()
    if publisher then
      local instance = publisher
      if type(instance) == "function" then instance = instance() end
      protocol.check_methods("S.from_publisher: the function's result", instance, { "subscribe" })
      publisher = nil
      instance:subscribe(subscriber)
    end
    buffer:skip(out:emit(buffer.items, buffer.first, buffer.last) - buffer.first)
    if ended and (err or buffer:size() == 0) then return stage:stop(err) end
    local target_demand = math.floor(math.min(out.demand, math.max(stage.burst, MIN_REQUEST_COUNT)))
    if ended or stage.stopped or not subscription or target_demand <= 0 or outstanding > target_demand / 2 then
      return
    end
    local count = target_demand - outstanding
    outstanding = target_demand
    subscription:request(count)
    return buffer:size() > 0
  end
end

---Returns a subscriber that sends each signal to `ref` as a message, with the method's name as its
---tag.
---@param ref moonstage.Ref
---@return moonstage.Subscriber
local function new_forwarding_subscriber(ref)
  local subscriber = {}
  for _, name in ipairs(protocol.SUBSCRIBER_METHODS) do
    subscriber[name] = function(_, ...) ref:tell(name, ...) end
  end
  function subscriber.on_error(_, err)
    failure.send_error(err, function(cause) ref:tell("on_error", cause) end)
  end
  return subscriber
end

---@param stage moonstage.stream.Stage
---@param subscriber moonstage.Subscriber|moonstage.Ref|fun(): moonstage.Subscriber
---@return moonstage.stream.Turn
function protocol.sink(stage, subscriber)
  local input, requested, request_error, is_cancelled, sent_on_subscribe = stage.inputs[1], 0.0, nil, false, false
  local subscription = new_original(Subscription, stage)
  if type(subscriber) == "function" then
    subscriber = subscriber()
    protocol.check_methods("S.to_subscriber: the function's result", subscriber, protocol.SUBSCRIBER_METHODS)
  elseif core.is_ref(subscriber) then
    stage:watch(subscriber --[[@as moonstage.Ref]])
    subscriber = new_forwarding_subscriber(subscriber --[[@as moonstage.Ref]])
  end
  ---@cast subscriber moonstage.Subscriber

  ---A subscriber that raises counts as cancelled, and receives no further signal (rule 2.13).
  local function call_subscriber(method, ...)
    local err = failure.catch(method, subscriber, ...)
    if not err then return end
    is_cancelled = true
    error(err, 0)
  end
  local function send_on_subscribe()
    if sent_on_subscribe then return end
    sent_on_subscribe = true
    call_subscriber(subscriber.on_subscribe, subscription)
  end

  function stage.on.request(count)
    if type(count) == "number" and count >= 1 and (count % 1 == 0 or count == math.huge) then
      requested = requested + count >= UNBOUNDED and math.huge or requested + count
    else
      request_error = errors.new("protocol", ("request needs a whole number above 0, got %s (rule 3.9)"):format(count))
    end
  end
  function stage.on.cancel() is_cancelled = true end
  stage.on.terminated = stage.on.cancel
  function stage.on_stop(err)
    send_on_subscribe()
    if is_cancelled then return end
    if err then call_subscriber(subscriber.on_error, err) else call_subscriber(subscriber.on_complete) end
  end

  return function()
    send_on_subscribe()
    for _ = 1, input:size() do
      if requested < 1 or is_cancelled or request_error then break end
      requested = requested - 1
      call_subscriber(subscriber.on_next, input:take())
    end
    if is_cancelled or request_error or input:is_exhausted() then
      return stage:stop(not is_cancelled and request_error or nil)
    end
    input:request_up_to(math.min(requested, Connection.MAX_PREFETCH))
  end
end

return protocol
