-- `ms.breaker`: a circuit breaker, as an object that wraps function calls or as an actor in front of a target.
local backoff = require "moonstage.util.backoff"
local check = require "moonstage.util.check"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local proxy = require "moonstage.resilience.proxy"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"

local breaker = {}

---Closed passes calls, open rejects them, and half open passes one trial call.
---@alias moonstage.BreakerState "closed"|"open"|"half_open"

---The argument of `ms.breaker`: optionally a target, which is a spec or a ref, and these options.
---@class moonstage.BreakerOptions: moonstage.Spec
---@field max_failures? integer This many consecutive failures open it; 5 by default.
---@field call_timeout? number A slower call is a failure; 5 s by default.
---@field reset_timeout? number|moonstage.Backoff How long it stays open; 15 s by default.
---@field on_change? fun(state: moonstage.BreakerState) Called with each new state.

---The result of `ms.breaker`: a spec if it has a target, and otherwise a breaker object.
---@class moonstage.BreakerOrSpec: moonstage.Spec, moonstage.Breaker

---The validator of `reset_timeout`.
---@param name string
---@param value any
---@return moonstage.BackoffSettings
local function parse_reset_timeout(name, value)
  if type(value) == "table" then return backoff.parse(name, value) end
  check.duration(name, value)
  return { min = value, max = value, jitter = 0 }
end

local OBJECT_OPTIONS = {
  name = "string", on_change = "function",
  max_failures = { schema.integer(1), default = 5 },
  call_timeout = { check.duration, default = 5 },
  reset_timeout = { parse_reset_timeout, default = parse_reset_timeout("reset_timeout", 15) },
}
local ACTOR_OPTIONS = spec_wrapper.build_schema(OBJECT_OPTIONS, { n = "any" })
local GET_STATE = "$breaker.state"

---A circuit breaker for function calls within one actor.
---@class moonstage.Breaker
---@field package settings table
---@field package current_state moonstage.BreakerState
---@field package generation integer Counts state changes, so that a call from before a change is ignored.
---@field package failure_count integer
---@field package open_count integer How often it has opened since it was last closed.
---@field package open_until number
---@field package is_trial_running boolean
local Breaker = {}
Breaker.__index = Breaker

---Exported so that it is sent by name.
---@package
breaker.Breaker = Breaker

---@param settings table
---@return moonstage.Breaker
local function new_breaker(settings)
  return setmetatable({
    settings = settings, current_state = "closed", generation = 0, failure_count = 0, open_count = 0, open_until = 0,
    is_trial_running = false,
  }, Breaker)
end

---@param self moonstage.Breaker
---@param state moonstage.BreakerState
local function set_state(self, state)
  self.current_state, self.generation, self.failure_count, self.is_trial_running = state, self.generation + 1, 0, false
  if state == "open" then
    self.open_until = ms.now() + backoff.get_delay(self.settings.reset_timeout, self.open_count)
    self.open_count = self.open_count + 1
  elseif state == "closed" then
    self.open_count = 0
  end
  ms.publish("breaker", ms.self(), state, self.settings.name)
  if not self.settings.on_change then return end
  local ok, err = pcall(self.settings.on_change, state)
  if not ok then ms.log.error("a breaker's on_change failed:", err) end
end

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= Breaker then check.fail("call it with a colon, as in breaker:%s(...)", method) end
end

---Returns the current state.
---@return moonstage.BreakerState
function Breaker:state()
  check_self(self, "state")
  if self.current_state == "open" and ms.now() >= self.open_until then set_state(self, "half_open") end
  return self.current_state
end

---Returns the current generation if a call may proceed, or else nil and the error.
---@param self moonstage.Breaker
---@return integer?
---@return moonstage.Error?
local function admit_call(self)
  local state = self:state()
  if state == "closed" or (state == "half_open" and not self.is_trial_running) then
    self.is_trial_running = state == "half_open"
    return self.generation
  end
  local name = self.settings.name and ("%q"):format(self.settings.name) or "of " .. ms.self():path()
  local reason = state == "open" and ("is open for another %.3g s"):format(self.open_until - ms.now())
    or "is half open, and its one trial call is in progress"
  return nil, errors.new("open", ("the circuit breaker %s %s"):format(name, reason))
end

---@param self moonstage.Breaker
---@param generation integer
---@param failed boolean
local function record_outcome(self, generation, failed)
  if generation ~= self.generation then return end
  self.failure_count = failed and self.failure_count + 1 or 0
  if self.current_state == "half_open" then
    set_state(self, failed and "open" or "closed")
  elseif self.failure_count >= self.settings.max_failures then
    set_state(self, "open")
  end
end

---@param self moonstage.Breaker
---@param generation integer
---@param start_time number
---@param ok boolean
---@param ... any
---@return any ...
local function finish_call(self, generation, start_time, ok, ...)
  record_outcome(self, generation, not ok and proxy.is_fault((...))
    or ms.now() - start_time > self.settings.call_timeout)
  if not ok then error((...), 0) end
  return ...
end

---Calls `f(...)`, or raises `open`. A slow call is not interrupted: it counts as a failure when it returns.
---@async
---@param f function
---@param ... any
---@return any ... The results of `f`. An error that it raises is raised again.
function Breaker:call(f, ...)
  check_self(self, "call")
  check.type("breaker:call: the first argument", f, "function")
  local generation, rejection = admit_call(self)
  if not generation then error(rejection) end
  return finish_call(self, generation, ms.now(), pcall(f, ...))
end

---The behaviour of a breaker in front of an actor.
---@package
---@param target moonstage.Ref|moonstage.Spec
---@param settings table
---@return table handlers
function breaker.behaviour(target, settings)
  local self, timer = new_breaker(settings), nil
  -- The timer publishes "half_open" when the reset timeout ends, rather than at the next call.
  local function refresh_state()
    if timer then timer:cancel() end
    timer = self:state() == "open" and ms.after(math.max(self.open_until - ms.now(), 0.001), GET_STATE) or nil
    return self.current_state
  end
  local target_proxy = proxy.new(target, function(call, err)
    record_outcome(self, call.context, err ~= nil and proxy.is_fault(err))
    if self.current_state == "open" then refresh_state() end
  end)
  return target_proxy:add_handlers({ [GET_STATE] = refresh_state }, function(...)
    local generation, rejection = admit_call(self)
    if rejection then return proxy.reject(rejection, ...) end
    target_proxy:call(settings.call_timeout, generation, ...)
  end)
end

---Asks a breaker actor for its state.
---@async
---@param ref moonstage.Ref
---@return moonstage.BreakerState
function breaker.get_state(ref)
  check.ref("breaker.state: the breaker", ref)
  return ref:ask(GET_STATE)
end

---Implements `ms.breaker`.
---@param options? moonstage.BreakerOptions
---@return moonstage.Spec|moonstage.Breaker
function breaker.new(options)
  local call_name = "ms.breaker"
  if options == nil then options = {} end
  check.type(call_name .. ": the options", options, "table")
  local is_actor = spec.get_length(call_name, options) > 0
  local settings = schema.parse_mixed(call_name, options, is_actor and ACTOR_OPTIONS or OBJECT_OPTIONS)
  if not is_actor then return new_breaker(settings) end
  return spec_wrapper.build_outer(call_name, options,
    { breaker.behaviour, proxy.parse_target(call_name, options), settings })
end

return breaker
