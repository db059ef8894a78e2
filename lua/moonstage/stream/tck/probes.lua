-- The test subscribers, subscriptions and publishers (probes) that the TCK's scenarios use.
--
-- A probe may be copied to any actor. Each signal that it receives there is reported to the
-- scenario's actor as a message.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local failure = require "moonstage.stream.runtime.failure"
local ms = require "moonstage.actor.api"

local probes = {}

---@type table<string, table> By tag: the subscribers that got a subscription in this VM and are still referenced.
local subscribed = setmetatable({}, { __mode = "v" })
---@type table<table, boolean> The subscriptions whose subscriber is currently in on_complete or on_error.
local finishing = setmetatable({}, { __mode = "k" })

---@param format string
---@param ... any
local function raise_violation(format, ...)
  error(format:format(...), 0)
end

probes.raise_violation = raise_violation

---The scenario's side of a probe, which receives the reported signals.
---@class moonstage.tck.Log
---@field owner moonstage.Ref
---@field tag string
---@field options table
local Log = {}
Log.__index = Log

---@param options table
---@param class table
---@return any
local function new_log(options, class)
  local tag = ("tck %.0f"):format(core.random() * 2 ^ 53)
  return setmetatable({ owner = ms.self(), tag = tag, options = options }, class)
end

---@async
---@param seconds number
---@return string? signal
---@return any value
function Log:take(seconds)
  local signal, value = ms.receive(self.tag, seconds)
  if signal == "violation" then raise_violation("%s", value) end
  if signal then return signal, value end
end

---@param signal? string
---@param value any
---@return string
local function format_signal(signal, value)
  if not signal then return "nothing" end
  return signal == "on_error" and ("on_error (%s)"):format(tostring(value)) or signal
end

---@async
---@param expected string
---@return any value
function Log:expect(expected)
  local signal, value = self:take(self.options.timeout)
  if signal ~= expected then raise_violation("expected %s, got %s", expected, format_signal(signal, value)) end
  return value
end

---@async
function Log:expect_silence()
  local signal, value = self:take(self.options.quiet)
  if signal then raise_violation("expected no signal, got %s", format_signal(signal, value)) end
end

---Takes signals until none arrives for the quiet period. Raises on an error, or on more than
---`max_count` elements.
---@async
---@param max_count number
function Log:expect_to_cease(max_count)
  for count = 1, math.huge do
    local signal, value = self:take(self.options.quiet)
    if not signal then return end
    if signal == "on_error" then raise_violation("expected no error, got %s", format_signal(signal, value)) end
    if signal == "on_next" and count > max_count then
      raise_violation("more than %d further elements arrived", max_count)
    end
  end
end

-- Subscribers

---@type table<string, moonstage.tck.Downstream> By tag, so that a subscription created in this actor is not copied.
local downstreams = setmetatable({}, { __mode = "v" })

local Subscriber = {}
Subscriber.__index = Subscriber
probes.Subscriber = Subscriber

function Subscriber:on_subscribe(subscription)
  subscribed[self.tag], self.subscription = self, subscription
  local log = ms.self() == self.owner and downstreams[self.tag]
  if log then log.subscription = subscription end
  self.owner:tell(self.tag, "on_subscribe", { subscription = not log and subscription or nil, host = ms.self() })
  if self.hooks.on_subscribe then self.hooks.on_subscribe(subscription) end
end

function Subscriber:on_next(element)
  self.owner:tell(self.tag, "on_next", element)
  self.depth, self.count = self.depth + 1, self.count + 1
  if self.depth > self.max_depth then
    self.owner:tell(self.tag, "violation", ("on_next was nested %d deep"):format(self.depth))
  elseif self.hooks.on_next then
    self.hooks.on_next(self.subscription, self.count)
  end
  self.depth = self.depth - 1
end

function Subscriber:on_error(err)
  failure.send_error(failure.to_error(err), function(cause) self.owner:tell(self.tag, "on_error", cause) end)
end

function Subscriber:on_complete()
  self.owner:tell(self.tag, "on_complete")
end

---The scenario's view of a test subscriber, through which it requests and cancels.
---@class moonstage.tck.Downstream: moonstage.tck.Log
---@field subscription? moonstage.Subscription
---@field host moonstage.Ref The actor in which the subscriber is called.
local Downstream = setmetatable({}, Log)
Downstream.__index = Downstream

---@param options table
---@param hooks? { on_subscribe: function?, on_next: function? } Called from within the subscriber's callbacks.
---@return moonstage.tck.Downstream
---@return moonstage.Subscriber
function probes.new_subscriber(options, hooks)
  local log = new_log(options, Downstream)
  downstreams[log.tag] = log
  return log, setmetatable({
    owner = log.owner, tag = log.tag, hooks = hooks or {}, depth = 0, count = 0, max_depth = options.depth,
  }, Subscriber)
end

---@async
function Downstream:expect_subscription()
  local details = self:expect("on_subscribe")
  self.subscription, self.host = details.subscription or self.subscription, details.host
end

---@param count number
function Downstream:request(count)
  self.subscription:request(count)
end

function Downstream:cancel()
  self.subscription:cancel()
end

---@async
---@param count integer
function Downstream:expect_elements(count)
  for _ = 1, count do self:expect("on_next") end
end

---The behaviour of an actor in a subscriber's VM, which reports whether the subscriber is still
---referenced there.
---@param tag string
---@return table handlers
function probes.inspector_behaviour(tag)
  return {
    is_held = function()
      -- LuaJIT's traces hold the closures that they were compiled for.
      if rawget(_G, "jit") then rawget(_G, "jit").flush() end
      collectgarbage()
      collectgarbage()
      return subscribed[tag] ~= nil
    end,
  }
end

-- Subscriptions

local Subscription = {}
Subscription.__index = Subscription
probes.Subscription = Subscription

---@param self table
---@param signal string
---@param value any
local function report(self, signal, value)
  if finishing[self] then
    self.owner:tell(self.tag, "violation", signal .. " was called from within on_complete or on_error")
  else
    self.owner:tell(self.tag, signal, value)
  end
end

function Subscription:request(count)
  if type(count) == "number" and count > 0 then return report(self, "request", count) end
  report(self, "violation", "the subscriber requested " .. check.format_value(count))
end

function Subscription:cancel()
  report(self, "cancel")
end

---A publisher whose every signal the scenario sends explicitly.
---@class moonstage.tck.Upstream: moonstage.tck.Log
---@field subscriber moonstage.Subscriber
---@field subscription table
---@field demand number
---@field sent integer
local Upstream = setmetatable({}, Log)
Upstream.__index = Upstream

---@param options table
---@param subscriber moonstage.Subscriber
---@return moonstage.tck.Upstream
function probes.new_publisher(options, subscriber)
  local log = new_log(options, Upstream)
  log.subscriber, log.demand, log.sent = subscriber, 0.0, 0
  log.subscription = setmetatable({ owner = log.owner, tag = log.tag }, Subscription)
  subscriber:on_subscribe(log.subscription)
  return log
end

---@async
function Upstream:expect_demand()
  if self.demand < 1 then self.demand = self.demand + self:expect("request") end
end

---Waits for demand, and sends the next element.
---@async
---@return any element
function Upstream:send()
  self:expect_demand()
  self.demand, self.sent = self.demand - 1, self.sent + 1
  local element = self.options.element(self.sent)
  self.subscriber:on_next(element)
  return element
end

---@param err? any Nil signals completion.
function Upstream:finish(err)
  finishing[self.subscription] = true
  if err then self.subscriber:on_error(err) else self.subscriber:on_complete() end
  finishing[self.subscription] = nil
end

---@async
function Upstream:expect_cancel()
  local signal
  repeat signal = self:take(self.options.timeout) until signal ~= "request"
  if signal ~= "cancel" then raise_violation("expected cancel, got %s", format_signal(signal)) end
end

---Sends `subscriber` `count` elements from within `request`, and then completes, or fails with
---`err`.
---@param subscriber moonstage.Subscriber
---@param count number
---@param element fun(position: integer): any
---@param err? any
function probes.publish(subscriber, count, element, err)
  local sent, demand, is_emitting, done = 0, 0.0, false, false
  local function emit_elements()
    is_emitting = true
    while not done and sent < count and demand > 0 do
      sent, demand = sent + 1, demand - 1
      subscriber:on_next(element(sent))
    end
    is_emitting = false
    if done or sent < count then return end
    done = true
    if err then subscriber:on_error(err) else subscriber:on_complete() end
  end
  subscriber:on_subscribe {
    cancel = function() done = true end,
    request = function(_, requested)
      if not (requested > 0 or done) then
        done = true
        return subscriber:on_error("request needs a number above 0 (rule 3.9)")
      end
      demand = demand + requested
      if not is_emitting then emit_elements() end
    end,
  }
  if count == 0 then emit_elements() end
end

return probes
