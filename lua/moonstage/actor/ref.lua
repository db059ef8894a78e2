-- The methods of refs, futures, timers and reply handles.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local wait = require "moonstage.vm.wait"

local fast_path = compat.is_luajit and require "moonstage.vm.luajit.fast_path" or {}

---The address of an actor. Copies of a ref are `==` and work as table keys, in every VM and on every node.
---@class moonstage.Ref
local Ref = core.Ref

---Sends copies of these values. It waits only under backpressure, while the receiver's mailbox is congested.
---@type fun(self: moonstage.Ref, ...: any)
Ref.tell = fast_path.tell or core.tell

---Sends a message, and waits up to 5 s for the handler's results.
---@type async fun(self: moonstage.Ref, ...: any): ...
Ref.ask = fast_path.ask or core.ask

---Like `ask`, with a timeout of `seconds`. After a timeout the target may still handle the message; its reply is
---dropped.
---@type async fun(self: moonstage.Ref, seconds: number, ...: any): ...
Ref.ask_within = fast_path.ask_within or core.ask_within

---Sends a message, and returns a future of the handler's results.
---@type fun(self: moonstage.Ref, ...: any): moonstage.Future
Ref.ask_async = wait.on(core.ask_async)

---Stops the actor after it has handled the caller's earlier messages, or kills it after `seconds`.
---@type fun(self: moonstage.Ref, seconds?: number)
Ref.stop = core.stop

---Stops the actor at once, with the reason "killed".
---@type fun(self: moonstage.Ref)
Ref.kill = wait.on(core.kill)

---Returns the actor's path. For an actor on another node it starts with the node's name, and may take a round trip.
---@return string
function Ref:path()
  local path = core.path(self)
  return path:find("^[^/]+:/%$") and core.helpers.get_remote_path(self) or path
end

---Returns the name of the actor's node, or nil outside a cluster.
---@return string?
function Ref:node()
  return core.path(self):match("^([^/]+):") or require("moonstage.vm.local_node").get_name()
end

---For the ref of `ms.entities` or `ms.cluster.sharded`: returns the address of the entity with this id.
---@param id string|integer
---@return moonstage.EntityRef
function Ref:ref(id)
  return require("moonstage.actor.entity_ref").new(self, id)
end

---The pending results of an ask. It cannot be sent to another actor.
---@class moonstage.Future
local Future = {}

---Waits for the results, 5 s by default. It may be called again, also after a timeout.
---@type async fun(self: moonstage.Future, seconds?: number): ...
Future.await = wait.on(core.await)

---Delivers the outcome as the message `tag, ok, ...`.
---@type fun(self: moonstage.Future, tag: string, seconds?: number)
Future.pipe = core.pipe

---A timer from `ms.after` or `ms.every`. It cannot be sent to another actor.
---@class moonstage.Timer
local Timer = {}

---Cancels the timer, whose message is then never delivered. Returns true if it was still pending.
---@type fun(self: moonstage.Timer): boolean
Timer.cancel = core.cancel

---A deferred reply to one ask. It can be sent to another actor. Only the first reply counts.
---@class moonstage.ReplyHandle
local ReplyHandle = {}

---Replies to the ask with these values.
---@type fun(self: moonstage.ReplyHandle, ...: any)
ReplyHandle.reply = core.reply

---Makes the ask raise `failed`, with this as its `error`.
---@type fun(self: moonstage.ReplyHandle, error: any)
ReplyHandle.fail = core.fail

---@param metatable table
---@param name string
---@param methods table
---@param not_sendable_description? string The description in the error for an attempt to send it.
local function define_class(metatable, name, methods, not_sendable_description)
  metatable.__index, metatable.__name, metatable.__metatable, metatable.__not_sendable = methods, name, name,
    not_sendable_description
  metatable.__tostring = function() return name end
end

define_class(core.RefMeta, "moonstage.ref", Ref)
define_class(core.ReplyMeta, "moonstage.reply", ReplyHandle)
define_class(core.TimerMeta, "moonstage.timer", Timer, "a timer, which stays with the actor that set it")
define_class(core.FutureMeta, "moonstage.future", Future,
  "a future, which stays with the actor that asked; send its results, or pipe them")
define_class(core.FrozenMeta, "moonstage.handlers", {})
core.RefMeta.__tostring = core.path
core.ReplyMeta.__gc = core.drop_handle
core.FutureMeta.__gc = core.drop_future
core.FrozenMeta.__newindex = function() check.fail("compiled handlers cannot be changed; use ms.or_else") end

local ref_methods = {}

---Waits for all the futures, up to `seconds` in all (5 by default).
---@async
---@generic K
---@param futures table<K, moonstage.Future>
---@param seconds? number
---@return table<K, any> results The first result of each future that succeeded.
---@return table<K, moonstage.Error> errors The error of each future that failed.
function ref_methods.await_all(futures, seconds)
  check.type("ms.await_all: the futures", futures, "table")
  if seconds ~= nil then check.duration("ms.await_all: the time to wait", seconds) end
  for key, future in pairs(futures) do
    if not core.is_future(future) then
      check.fail_mismatch(("ms.await_all: futures[%s]"):format(check.format_value(key)), "a future", future)
    end
  end
  local deadline, results, failures = core.now() + (seconds or 5), {}, {}
  for key, future in pairs(futures) do
    local ok, result = pcall(Future.await, future, math.max(0, deadline - core.now()))
    if not (ok or errors.is(result)) then check.fail("ms.await_all: %s", tostring(result)) end
    local outcomes = ok and results or failures
    outcomes[key] = result
  end
  return results, failures
end

return ref_methods
