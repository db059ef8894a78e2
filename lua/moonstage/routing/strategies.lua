-- The routing strategies of pools and groups. The core resolves the built-in ones at the sender. A strategy that calls
-- a Lua function makes the router an ordinary actor, which forwards each message.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"
local Rebalancer = require "moonstage.routing.rebalance"

local strategies = {}

---How a router selects the routee for a message.
---@alias moonstage.Route
---| "round_robin" Each routee in turn.
---| "random" A random routee.
---| "broadcast" Every routee.
---| "first_reply" Every routee; an ask gets the first reply.
---| "consistent_hash" The routee that owns the message's `key`.
---| "smallest_mailbox" The routee with the fewest pending messages.
---| moonstage.RouteFunction The routee that the function selects.

---Returns a routee, or its index in `routees`.
---@alias moonstage.RouteFunction fun(routees: moonstage.Ref[], ...: any): integer|moonstage.Ref

---@class (private) moonstage.Routing
---@field select_routee? function
---@field key? function
---@field uses_index boolean Whether the selection depends on each routee's index in the list.
---@field is_hashed? boolean

local CONTROL, CONTROL_TIMEOUT = "$router.control", 5
local HASH_BYTES = 8

local CORE_ROUTES = {
  round_robin = "round_robin", random = "random", broadcast = "broadcast", consistent_hash = "hash",
  smallest_mailbox = "smallest", first_reply = "broadcast",
}

---Returns the schema of the options `route` and `key`.
---@param extra_routes? table<string, boolean> Further names that `route` may have.
---@return moonstage.OptionSchema
function strategies.build_schema(extra_routes)
  local route_names = {}
  for _, names in ipairs { CORE_ROUTES, extra_routes } do
    for name in pairs(names) do route_names[name] = true end
  end
  return {
    key = "any",
    route = function(name, route)
      if type(route) ~= "function" then check.choice(name, route, route_names) end
    end,
  }
end

---Converts validated `route` and `key` options to the router's settings and its internal spawn options.
---@param call_name string
---@param options { route?: moonstage.Route, key?: integer|function }
---@return moonstage.Routing
---@return moonstage.Internal
function strategies.parse(call_name, options)
  local route, key = options.route or "round_robin", options.key
  local core_route = CORE_ROUTES[route]
  if core_route ~= "hash" then
    if key ~= nil then check.fail("%s: 'key' goes with route = \"consistent_hash\"", call_name) end
    return { select_routee = not core_route and route or nil, uses_index = not core_route }, { route = core_route }
  end
  if type(key) == "function" then return { key = key, uses_index = true, is_hashed = true }, {} end
  if type(key) ~= "number" then
    check.fail_mismatch(call_name .. ": key", "the position of a value in the message, or a function", key)
  end
  check.integer(call_name .. ": key", key, 1, 4000)
  return { uses_index = true, is_hashed = true }, { route = core_route, route_key = key }
end

---@async
---@param routing moonstage.Routing
---@param rebalancer moonstage.Rebalancer
---@param routees moonstage.Ref[]
---@param hashes? string
---@param ... any
local function route_message(routing, rebalancer, routees, hashes, ...)
  if #routees == 0 then error(errors.new("dead", ms.self():path() .. " has no routees")) end
  local choice
  if routing.key then
    local key = routing.key(...)
    choice = core.router_select_index(#routees, hashes, key)
    rebalancer:wait_for_key(key, routees[choice])
  else
    choice = routing.select_routee(routees, ...)
  end
  local target = core.is_ref(choice) and choice or routees[choice]
  if not target then
    local message = "the route must return a ref or a number from 1 to %d, got %s"
    error(message:format(#routees, check.format_value(choice)), 0)
  end
  ms.forward(target, ...)
end

---Returns the routee list of a router whose strategy runs in Lua.
---@return moonstage.RouteeTarget
---@return fun(): moonstage.Ref[]?, string? get_routees Also returns their hashes; nil before the first `set`.
local function new_lua_target()
  local routees, hashes, joined_hashes
  local target = {}
  function target.set(list, list_hashes)
    if not routees then ms.unstash() end
    routees, hashes, joined_hashes = {}, list_hashes and {}, list_hashes
    for i, ref in ipairs(list) do
      routees[i] = ref
      if hashes then hashes[i] = list_hashes:sub((i - 1) * HASH_BYTES + 1, i * HASH_BYTES) end
    end
  end
  function target.add(ref, hash)
    routees[#routees + 1], joined_hashes = ref, nil
    if hashes then hashes[#routees] = hash end
  end
  function target.remove(index)
    for _, list in ipairs { routees, hashes } do
      list[index] = list[#list]
      list[#list] = nil
    end
    joined_hashes = nil
  end
  return target, function()
    joined_hashes = joined_hashes or hashes and table.concat(hashes)
    return routees, joined_hashes
  end
end

---Makes the calling actor a router.
---@param routing moonstage.Routing
---@param handlers table For the router's own messages.
---@param on_terminated fun(ref: moonstage.Ref): boolean? Returns whether it was one of the routees.
---@param publish fun() Sets the routees, after `on_terminated`.
---@return fun(routees: moonstage.Ref[], hashes?: string) set_routees Messages are buffered until its first call.
---@return moonstage.RouteeTarget target For changes of one routee.
function strategies.install(routing, handlers, on_terminated, publish)
  if not (routing.select_routee or routing.key) then
    -- Setting the routees copies them all, so it is done once for all the queued notifications.
    handlers.terminated = function(ref)
      on_terminated(ref)
      for _ = 1, core.actor_stats(ms.self()).mailbox do
        ref = ms.receive("terminated", 0)
        if not ref then break end
        on_terminated(ref)
      end
      publish()
    end
    return core.router_set, { set = core.router_set, add = core.router_add, remove = core.router_remove }
  end
  local rebalancer = Rebalancer.new()
  local target, get_routees = new_lua_target()
  for name, change in pairs(target) do
    target[name] = function(...)
      rebalancer:begin_transition(get_routees)
      change(...)
    end
  end
  -- One invalid message must not restart the router, which would also stop a pool's workers.
  local function route(...)
    local routees, hashes = get_routees()
    if not routees then return ms.stash() end
    local ok, err = pcall(route_message, routing, rebalancer, routees, hashes, ...)
    if ok then return end
    ms.log.error("could not route a message:", err)
    ms.defer():fail(err)
  end
  handlers[1] = ms.otherwise(route)
  handlers.terminated = function(...)
    if on_terminated((...)) then publish() else route("terminated", ...) end
  end
  return target.set, target
end

---Returns handlers that run these operations for `strategies.send_control`.
---@param operations table<string, function>
---@return table handlers
function strategies.new_control_handlers(operations)
  return {
    [CONTROL] = function(reply_channel, name, argument)
      if operations[name] then operations[name](argument) end
      reply_channel:send(operations[name] ~= nil)
    end,
  }
end

---Runs an operation in a router. An ask would be routed, so the request is sent directly and the reply uses a channel.
---@async
---@param name string
---@param expected_router string
---@param router moonstage.Ref
---@param argument any
function strategies.send_control(name, expected_router, router, argument)
  check.ref(("pool.%s: the router"):format(name), router)
  if router:node() ~= local_node.get_name() then
    check.fail("pool.%s: the router is on %s; call it there", name, router:node())
  end
  if not core.actor_stats(router) then error(errors.new("dead", router:path() .. " has stopped")) end
  local reply_channel = ms.channel()
  core.tell_direct(router, CONTROL, reply_channel:writer(), name, argument)
  local is_supported = ms.receive(reply_channel, CONTROL_TIMEOUT)
  if is_supported == false then check.fail("pool.%s: %s is not %s", name, router:path(), expected_router) end
  if is_supported == nil then
    error(errors.new("timeout", ("no answer from %s within %g s"):format(router:path(), CONTROL_TIMEOUT)))
  end
end

return strategies
