-- moonstage: actors for Lua. This facade is the public API, which docs/ explains: the functions of actor/api.lua and
-- the entry points of the higher layers. The library's own modules require those modules directly.
if _VERSION ~= "Lua 5.4" and not rawget(_G, "jit") then
  error("moonstage needs Lua 5.4 or LuaJIT, and this is " .. _VERSION, 0)
end

local core = require "moonstage.core"

---Returns a function that loads its module at the first call, since most VMs never need the higher layers.
---@param module_name string
---@param function_name string
---@return function
local function load_lazily(module_name, function_name)
  return function(...) return require("moonstage." .. module_name)[function_name](...) end
end

-- The hooks through which the binding and the lower layers call the higher ones.
local hooks = core.helpers
hooks.start_service_proxy = load_lazily("cluster.sharding", "start_proxy")
hooks.spawn_remote = load_lazily("cluster.remote", "spawn")
hooks.lookup_remote = load_lazily("cluster.remote", "lookup")
hooks.get_remote_path = load_lazily("cluster.remote", "get_path")

---@class moonstage: moonstage.ActorApi
local ms = {}
for name, value in pairs((require "moonstage.actor.api")) do ms[name] = value end

---Returns the spec of an actor that starts, restarts and stops the children in its list.
---@type fun(spec: moonstage.SupervisorOptions): moonstage.Spec
ms.supervisor = load_lazily("supervision.supervisor", "new_spec")

---Returns the spec of a router that starts and owns its workers.
---@type fun(spec: moonstage.PoolOptions): moonstage.Spec
ms.pool = load_lazily("routing.pool", "new_spec")

---Returns the spec of a router over actors that exist already.
---@type fun(spec: moonstage.GroupOptions): moonstage.Spec
ms.group = load_lazily("routing.group", "new_spec")

---Returns the spec of a router that starts `behaviour(id, ...)` at the first message for each id.
---@type fun(spec: moonstage.EntitiesOptions): moonstage.Spec
ms.entities = load_lazily("routing.entities", "new_spec")

---With a spec or a ref as its first value, returns the spec of a circuit breaker actor for that target. Otherwise
---returns a breaker object.
---@type fun(options?: moonstage.BreakerOptions): moonstage.BreakerOrSpec
ms.breaker = load_lazily("resilience.breaker", "new")

---Returns the spec of an actor that limits the messages to a target, which is a spec or a ref.
---@type fun(options: moonstage.ThrottleOptions): moonstage.Spec
ms.throttle = load_lazily("resilience.throttle", "new_spec")

---Calls `f(...)` until it succeeds, and returns its results. After the last attempt it raises that attempt's error.
---@type async fun(f: function|moonstage.RetryOptions, ...: any): ...
ms.retry = load_lazily("resilience.retry", "call")

---Sends every request, and waits up to `seconds` (5 by default) for all replies. Returns the first result or the
---default of each request, and the errors, under the requests' keys.
---@type async fun(requests: table<any, moonstage.Request>, seconds?: number): table, table<any, moonstage.Error>
ms.gather = load_lazily("resilience.gather", "ask_all")

---The module `moonstage.cluster`, which is loaded at its first use.
---@type moonstage.cluster
ms.cluster = setmetatable({}, {
  __index = function(_, name) return require("moonstage.cluster")[name] end,
  __pairs = function() return next, (require "moonstage.cluster") end,
})

return ms
