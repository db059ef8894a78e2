-- An actor that forwards messages to a target and observes each outcome. Breakers and throttles are built on it.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"

local proxy = {}

---@class (private) moonstage.Call
---@field start_time number
---@field reply_handle table
---@field context any

---@class (private) moonstage.Proxy
---@field spec? moonstage.Spec
---@field ref? moonstage.Ref
---@field calls table<string, moonstage.Call> Those in progress, by the tag of their outcome.
---@field oldest_id integer
---@field newest_id integer
---@field on_outcome? fun(call: moonstage.Call, err?: moonstage.Error)
local Proxy = {}
Proxy.__index = Proxy

---@param call_id integer
---@return string
local function get_outcome_tag(call_id)
  return "$proxy." .. call_id
end

---Returns the proxy's target: a ref, or a spec to start as its child.
---@param call_name string
---@param options table
---@return moonstage.Ref|moonstage.Spec
function proxy.parse_target(call_name, options)
  if not core.is_ref(options[1]) then return spec_wrapper.get_inner(call_name, options) end
  if spec.get_length(call_name, options) > 1 then check.fail("%s takes one ref, with no arguments", call_name) end
  return options[1]
end

---Makes the calling actor a proxy.
---@param target moonstage.Ref|moonstage.Spec
---@param on_outcome? fun(call: moonstage.Call, err?: moonstage.Error)
---@return moonstage.Proxy
function proxy.new(target, on_outcome)
  local self = setmetatable({ calls = {}, oldest_id = 1, newest_id = 0, on_outcome = on_outcome }, Proxy)
  self[core.is_ref(target) and "ref" or "spec"] = target
  self:get_target()
  -- The target handles its queued messages before the proxy stops, and those replies must still be delivered.
  ms.on_stop(function()
    while self:get_oldest_call() do
      local tag = get_outcome_tag(self.oldest_id)
      self:finish_call(tag, ms.receive(tag))
    end
  end)
  return self
end

---Returns the target. A child that has stopped is respawned only by the next call, which prevents a restart loop.
---@return moonstage.Ref
function Proxy:get_target()
  if not self.ref then
    self.ref = spec.spawn(self.spec)
    ms.watch(self.ref)
  end
  return self.ref
end

---@return moonstage.Call?
function Proxy:get_oldest_call()
  while self.oldest_id <= self.newest_id do
    local call = self.calls[get_outcome_tag(self.oldest_id)]
    if call then return call end
    self.oldest_id = self.oldest_id + 1
  end
end

---Forwards the current message as an ask, even if it is a tell, to observe its outcome.
---@param timeout number
---@param context any Stored in the call's record.
---@param ... any
function Proxy:call(timeout, context, ...)
  local tag, start_time = get_outcome_tag(self.newest_id + 1), ms.now()
  self:get_target():ask_async(...):pipe(tag, timeout)
  self.newest_id = self.newest_id + 1
  self.calls[tag] = { start_time = start_time, reply_handle = ms.defer(), context = context }
end

---Forwards the current message. A full mailbox must not restart the proxy, which would also stop its child.
---@async
---@param ... any
function Proxy:forward(...)
  local ok, err = pcall(ms.forward, self:get_target(), ...)
  if ok then return end
  if not errors.is(err) then error(err, 0) end
  proxy.reject(err, ...)
end

---@param tag string
---@param ok boolean
---@param ... any
function Proxy:finish_call(tag, ok, ...)
  local call = self.calls[tag]
  self.calls[tag] = nil
  self:get_oldest_call()
  if ok then call.reply_handle:reply(...) else call.reply_handle:fail((...)) end
  if self.on_outcome then self.on_outcome(call, not ok and (...) or nil) end
end

---Adds a default case to `handlers` that passes each new message to `admit`.
---@param handlers table
---@param admit fun(...: any): ...
---@return table handlers
function Proxy:add_handlers(handlers, admit)
  handlers[1] = ms.otherwise(function(...)
    local first, second = ...
    if self.calls[first] then return self:finish_call(...) end
    if first ~= "terminated" or not self.spec or second ~= self.ref then return admit(...) end
    self.ref = nil
  end)
  return handlers
end

---Rejects the current message: an ask fails, and a tell is reported as a dead letter.
---@param err moonstage.Error
---@param ... any The message.
function proxy.reject(err, ...)
  if core.is_ask() then return ms.defer():fail(err) end
  ms.log.warn(("dead letter (%s):"):format(err.code), (...))
  ms.publish("dead_letter", ms.self(), err.code, ...)
end

---Returns whether an error counts as a failure of the target. An unhandled message does not.
---@param err any
---@return boolean
function proxy.is_fault(err)
  return not (errors.is(err) and err.code == "unhandled")
end

return proxy
