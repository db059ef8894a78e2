-- `ms.throttle`: an actor that limits the messages to a target, by rate and by the target's measured latency.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local proxy = require "moonstage.resilience.proxy"
local RateLimiter = require "moonstage.util.rate_limiter"
local schema = require "moonstage.util.options"
local spec_wrapper = require "moonstage.actor.spec_wrapper"

local throttle = {}

---The argument of `ms.throttle`: a target, which is a spec or a ref, and these options.
---@class moonstage.ThrottleOptions: moonstage.Spec
---@field rate? number The number of messages allowed in each `per` seconds.
---@field per? number The period of `rate`; 1 s by default.
---@field burst? integer How many messages may pass at once after an idle period; 1 by default.
---@field max_latency? number The target is overloaded while its average response time is longer.
---@field cooldown? number The pause between trial calls to an overloaded target; 1 s by default.
---@field call_timeout? number The timeout of a measured call; 30 s by default.
---@field fallback? any The reply to a rejected ask, or a function that computes it from the message.

local OPTIONS = spec_wrapper.build_schema {
  n = "any", fallback = "any", rate = check.positive_number, max_latency = check.positive_number,
  per = { check.positive_number, default = 1, requires = "rate" },
  burst = { schema.integer(1), default = 1, requires = "rate" },
  cooldown = { check.duration, default = 1, requires = "max_latency" },
  call_timeout = { check.duration, default = 30, requires = "max_latency" },
}
local NEWEST_SAMPLE_WEIGHT = 0.3
---The precision of timers. Allowing for it keeps the rate when each sleep ends slightly late.
local TIMER_SLACK_SECONDS = 0.002

---Tracks a moving average of the target's response time.
---@class (private) moonstage.LatencyMonitor
---@field settings table
---@field average number
---@field trial_at? number Set while the target is overloaded.
local LatencyMonitor = {}
LatencyMonitor.__index = LatencyMonitor

---@param sample number
---@return number
function LatencyMonitor:get_average_with(sample)
  return self.average + NEWEST_SAMPLE_WEIGHT * (sample - self.average)
end

function LatencyMonitor:mark_overloaded()
  if not self.trial_at then ms.publish("throttle", ms.self(), "overloaded") end
  self.trial_at = ms.now() + self.settings.cooldown
end

---@param call moonstage.Call Its context says whether it was a trial call.
function LatencyMonitor:record_call(call)
  local elapsed = ms.now() - call.start_time
  if call.context and elapsed <= self.settings.max_latency then
    self.average, self.trial_at = elapsed, nil
    ms.publish("throttle", ms.self(), "recovered")
  else
    self.average = self:get_average_with(elapsed)
    if self.trial_at or self.average > self.settings.max_latency then self:mark_overloaded() end
  end
end

---@param oldest? moonstage.Call Counts as if it ended now, so that a target that hangs is noticed.
---@return boolean
function LatencyMonitor:can_admit(oldest)
  if self.trial_at then return not oldest and ms.now() >= self.trial_at end
  if oldest and self:get_average_with(ms.now() - oldest.start_time) > self.settings.max_latency then
    self:mark_overloaded()
  end
  return not self.trial_at
end

---@param ok boolean
---@param ... any
---@return any ...
local function finish_fallback(ok, ...)
  if ok then return ... end
  ms.log.error("the fallback failed:", (...))
  ms.defer():fail((...))
end

---@param fallback any
---@param reason string
---@param ... any The message.
---@return any ...
local function reject_message(fallback, reason, ...)
  if type(fallback) == "function" then return finish_fallback(pcall(fallback, ...)) end
  if fallback ~= nil and core.is_ask() then return fallback end
  proxy.reject(errors.new("full", ("%s is throttled: %s"):format(ms.self():path(), reason)), ...)
end

---The behaviour of a throttle.
---@package
---@param target moonstage.Ref|moonstage.Spec
---@param settings table
---@return table handlers
function throttle.behaviour(target, settings)
  local fallback = settings.fallback
  local delays_excess = fallback == nil and not settings.max_latency
  local limiter = settings.rate
    and RateLimiter.new(settings.rate / settings.per, settings.burst, delays_excess and TIMER_SLACK_SECONDS or 0)
  local monitor = settings.max_latency and setmetatable({ settings = settings, average = 0 }, LatencyMonitor)
  local target_proxy = proxy.new(target, function(call) monitor:record_call(call) end)
  return target_proxy:add_handlers({}, function(...)
    if monitor and not monitor:can_admit(target_proxy:get_oldest_call()) then
      return reject_message(fallback, "its target answers too slowly", ...)
    end
    if limiter then
      local delay = limiter:get_delay(ms.now())
      if delay > 0 and not delays_excess then return reject_message(fallback, "its rate is exceeded", ...) end
      -- Excess messages wait in the mailbox, which applies backpressure to senders and is drained before a stop.
      if delay > 0 then ms.sleep(delay) end
      limiter:reserve(ms.now(), 1)
    end
    if monitor then return target_proxy:call(settings.call_timeout, monitor.trial_at ~= nil, ...) end
    target_proxy:forward(...)
  end)
end

---Implements `ms.throttle`.
---@param options moonstage.ThrottleOptions
---@return moonstage.Spec
function throttle.new_spec(options)
  local call_name = "ms.throttle"
  local settings = schema.parse_mixed(call_name, options, OPTIONS)
  if not (settings.rate or settings.max_latency) then check.fail("%s needs 'rate' or 'max_latency'", call_name) end
  if settings.max_latency and settings.call_timeout <= settings.max_latency then
    check.fail("%s: call_timeout (%g s) must be longer than max_latency (%g s)", call_name, settings.call_timeout,
      settings.max_latency)
  end
  local target = proxy.parse_target(call_name, options)
  return spec_wrapper.build_outer(call_name, options, { throttle.behaviour, target, settings })
end

return throttle
