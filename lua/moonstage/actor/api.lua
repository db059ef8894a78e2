-- The actor API: the part of `require "moonstage"` that needs no higher layer. Library code requires this module, and
-- moonstage.lua adds supervision, routing, resilience and the cluster. Loading it sets up the VM.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local ref_methods = require "moonstage.actor.ref"
local setup = require "moonstage.vm.setup"
local wait = require "moonstage.vm.wait"

local hooks = core.helpers

function hooks.compile(call_name, handlers) return require("moonstage.actor.handlers").compile(call_name, handlers) end

function hooks.selector(handler_table)
  return require("moonstage.actor.handlers").build_selector(handler_table)
end

function hooks.call_supervise_function(strategy, err, child, restarts)
  local failure = { error = err.error, traceback = err.traceback, child = child, restarts = restarts }
  return require("moonstage.actor.spec").call_strategy(strategy, failure)
end

setup.set_up((debug.getinfo(1, "S").source:gsub("%pactor%papi%.lua$", "")))

---@class moonstage.ActorApi
local ms = {}

---The version of the library.
---@type string
ms.version = core.version

---Returns a function that loads its module at the first call, since most VMs never need most modules.
---@param module_name string
---@param name string
---@return function
local function load_lazily(module_name, name)
  return function(...) return require("moonstage." .. module_name)[name](...) end
end

-- Actors

local spawn, type = core.spawn, type

---Starts a child of the calling actor and returns its ref: at once, or after one round trip for another node. The
---behaviour, its upvalues and its arguments are copied.
---@param behaviour function|moonstage.Spec
---@param ... any
---@return moonstage.Ref
function ms.spawn(behaviour, ...)
  if type(behaviour) == "function" then return spawn(behaviour, ...) end
  if type(behaviour) ~= "table" then
    check.fail_mismatch("ms.spawn: the behaviour", "a function or a spec", behaviour)
  end
  if select("#", ...) > 0 then check.fail("ms.spawn: a spec holds its own arguments: { behaviour, arg1, ... }") end
  return require("moonstage.actor.spec").spawn(behaviour)
end

---Returns the calling actor's ref.
---@type fun(): moonstage.Ref
ms.self = core.self

---Returns the calling actor's parent, or nil for the script.
---@type fun(): moonstage.Ref?
ms.parent = core.parent

---Returns the children of `ref`, or of the calling actor, oldest first.
---@type fun(ref?: moonstage.Ref): moonstage.Ref[]
ms.children = core.children

---Stops this actor after the current handler.
---@type fun(reason?: any)
ms.stop = core.stop_self

---Runs `hook(reason)` once, when this actor stops or before it restarts. It may wait.
---@type fun(hook: fun(reason: any))
ms.on_stop = core.on_stop

---Delivers one `"terminated", ref, reason` when the actor stops, or at once if it has already stopped.
---@type fun(ref: moonstage.Ref)
ms.watch = core.watch

---Cancels a watch. No `"terminated"` is delivered for that actor afterwards, even if one was queued.
---@type fun(ref: moonstage.Ref)
ms.unwatch = core.unwatch

---Finds an actor by an absolute or relative path, or on another node by `"node:/path"`, waiting up to
---`seconds` for it to appear.
---@async
---@param path string
---@param seconds? number
---@return moonstage.Ref?
function ms.lookup(path, seconds)
  if seconds ~= nil then check.duration("ms.lookup: the time to wait", seconds) end
  local is_remote = type(path) == "string" and path:find("^[^/:]+:/") and core.cluster_state() ~= "off"
  return wait.poll(seconds or 0, is_remote and hooks.lookup_remote or core.lookup, path)
end

-- Messages

local receive, get_handler_table = wait.on(core.receive), core.get_handler_table
local finish_handler, record_traceback = core.finish_handler, core.record_traceback

---@param handler function?
---@param ... any
---@return any ...
local function run_handler(handler, ...)
  if not handler then return nil, "timeout" end
  return finish_handler(xpcall(handler, record_traceback, ...))
end

---Removes the oldest matching message from the mailbox, and leaves the rest in order. Returns the handler's results for
---handlers, the values after the tag for a tag or channel, or all values for nil. After `seconds` it returns `nil,
---"timeout"`.
---@async
---@param filter? string|moonstage.Handlers|moonstage.Channel
---@param seconds? number
---@return any ...
function ms.receive(filter, seconds)
  if filter == nil or type(filter) == "string" then return receive(filter, seconds) end
  local metatable = getmetatable(filter)
  if type(metatable) == "table" and metatable.__own_tag then return receive(metatable.__own_tag(filter), seconds) end
  return run_handler(receive(get_handler_table(filter), seconds))
end

---Defers the reply to the current ask, and returns the handle that sends it.
---@type fun(): moonstage.ReplyHandle
ms.defer = core.defer

---Sends these values to `ref`, whose reply goes to the sender of the current ask.
---@type async fun(ref: moonstage.Ref, ...: any)
ms.forward = wait.on(core.forward)

---Replaces the handlers, from the next message on. The state is kept unless `state` is passed.
---@type fun(handlers: moonstage.Handlers, state?: any)
ms.become = core.become

---Moves the current message to the stash.
---@type fun()
ms.stash = core.stash

---Moves the stashed messages to the front of the mailbox.
---@type fun()
ms.unstash = core.unstash

---Waits for all the futures, up to `seconds` in total (5 by default). Returns the first result of each that succeeded,
---and the errors of the others, under the futures' keys.
---@type async fun(futures: table<any, moonstage.Future>, seconds?: number): table, table<any, moonstage.Error>
ms.await_all = ref_methods.await_all

---Returns a channel that only the calling actor can read. Its writers reject values that do not match `pattern`.
---@type fun(pattern?: any): moonstage.Channel
ms.channel = load_lazily("actor.channel", "new")

-- Patterns

---The patterns for `ms.case` and `ms.channel`, called `P` in the guides.
---@type moonstage.Patterns
ms.pattern = require("moonstage.actor.pattern").P

---Returns a case for a table of handlers. It takes one pattern for each message value, and then the handler.
---@type fun(...: any): moonstage.Case
ms.case = load_lazily("actor.handlers", "new_case")

---Returns the case for messages that no other case matches. Its handler receives all the values.
---@type fun(handler: function): moonstage.Case
ms.otherwise = load_lazily("actor.handlers", "new_default_case")

---Compiles handlers once, into an immutable value that many actors can share.
---@type fun(handlers: table): moonstage.Handlers
ms.handlers = load_lazily("actor.handlers", "freeze")

---Combines sets of handlers. They are tried in order, and the first `otherwise` is tried last.
---@type fun(...: moonstage.Handlers): moonstage.Handlers
ms.or_else = load_lazily("actor.handlers", "combine")

-- Time

---Sends these values to this actor after `seconds`.
---@type fun(seconds: number, ...: any): moonstage.Timer
ms.after = core.after

---Sends these values to this actor every `seconds`. Ticks that a busy actor misses are skipped.
---@type fun(seconds: number, ...: any): moonstage.Timer
ms.every = core.every

---Delivers `"idle"` after `seconds` without a message. Nil disables it.
---@type fun(seconds?: number)
ms.idle = core.idle

---Suspends this actor for `seconds`. It handles no message meanwhile.
---@type async fun(seconds: number)
ms.sleep = wait.on(core.sleep)

---Returns the time of a monotonic clock, in seconds.
---@type fun(): number
ms.now = core.now

---Stops the calling entity. A message that arrives meanwhile starts it again.
---@type fun()
ms.passivate = core.passivate

-- Observing

---Delivers `topic, ...` for each message published to the topic, until this actor restarts or stops.
---@type fun(topic: string)
ms.subscribe = core.subscribe

---Ends a subscription.
---@type fun(topic: string)
ms.unsubscribe = core.unsubscribe

---Sends `topic, ...` to this process's subscribers.
---@type async fun(topic: string, ...: any)
ms.publish = wait.on(core.publish)

---Each function takes values as `print` does, and writes a line with the actor's path to stderr.
---@class moonstage.Log
---@field debug fun(...: any) Not shown by default.
---@field info fun(...: any) The lowest level that is shown by default.
---@field warn fun(...: any) The level of dead letters.
---@field error fun(...: any) The level of failures.
local log = {}
for name, level in pairs(setup.LOG_LEVELS) do
  log[name] = name ~= "off" and function(...) core.log(level, ...) end or nil
end

---Writes to the log.
---@type moonstage.Log
ms.log = log

---Returns the statistics of an actor (`/user` by default) and its descendants as a printable tree, or nil if the actor
---is dead.
---@type fun(ref?: moonstage.Ref): moonstage.Tree?
ms.tree = load_lazily("actor.stats", "get_tree")

---Returns the statistics of the system or, with a ref, those of an actor (nil if it is dead).
---@return moonstage.SystemStats
---@overload fun(ref: moonstage.Ref): moonstage.ActorStats?
function ms.stats(...) return require("moonstage.actor.stats").get_stats(...) end

-- The system

---Sets the system's options. Call it before the first spawn; only `log_level` can change later.
---@type fun(options: moonstage.Config)
ms.configure = load_lazily("vm.config", "configure")

---Suspends the script until SIGINT, SIGTERM or `ms.shutdown`, and then shuts down.
---@type async fun(): boolean
ms.wait = wait.on(core.wait)

---Finishes queued work and stops all actors. Returns false if that took longer than the timeout.
---@type fun(seconds?: number): boolean?
ms.shutdown = core.shutdown

return ms
