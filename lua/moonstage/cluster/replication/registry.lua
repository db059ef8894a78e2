-- The registry of actors by key. Each node registers its own actors, and a node that looks up any key replicates all.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"
local system_actors = require "moonstage.cluster.system_actors"

local registry = {}

---The size of each inner table. Testing with `next` would take quadratic time while a large table is emptied.
---@type table<table, integer>
local sizes = setmetatable({}, { __mode = "k" })

---Sets `map[outer][inner]`, and keeps no empty table.
---@param map table<any, table>
---@param outer any
---@param inner any
---@param value any
local function set_nested(map, outer, inner, value)
  local row = map[outer] or {}
  local size = (sizes[row] or 0) + (value == nil and 0 or 1) - (row[inner] == nil and 0 or 1)
  row[inner], sizes[row], map[outer] = value, size, size > 0 and row or nil
end

local EMPTY = {}

---Returns the refs sorted by node name and then by age, so that every node returns the same order.
---@param ids table<moonstage.Ref, integer>
---@return moonstage.Ref[]
local function sort_refs(ids)
  local refs, nodes, local_node_name = {}, {}, local_node.get_name() or ""
  for ref in pairs(ids) do
    refs[#refs + 1], nodes[ref] = ref, core.is_local(ref) and local_node_name or ref:node() or ""
  end
  table.sort(refs, function(a, b)
    if nodes[a] ~= nodes[b] then return nodes[a] < nodes[b] end
    return ids[a] < ids[b]
  end)
  return refs
end

---A follower whose mailbox is full must not prevent the notification of the others.
---@param follower moonstage.Ref
---@param event string
---@param key string
---@param ref moonstage.Ref
local function notify_follower(follower, event, key, ref)
  local ok, err = pcall(follower.tell, follower, event, key, ref)
  if not ok then ms.log.warn(("a follower missed %s of %s:"):format(event, check.format_value(key)), err) end
end

---The behaviour of /system/registry. A node's entries are `{ key, ref }`, by an id that is never reused.
---@package
---@return table handlers
function registry.behaviour()
  local services, followers, finders = {}, {}, {} -- By key.
  local registered, followed, last_id = {}, {}, 0 -- By the ref of an actor here.
  local function reply_to_finder(key, finder)
    local waiting = (finders[key] or EMPTY)[finder]
    set_nested(finders, key, finder, nil)
    waiting.timer:cancel()
    waiting.reply_handle:reply(sort_refs(services[key] or EMPTY))
  end
  local function update_service(key, ref, id)
    set_nested(services, key, ref, id)
    local event = id and "service_up" or "service_down"
    for follower in pairs(followers[key] or EMPTY) do notify_follower(follower, event, key, ref) end
    for finder in pairs(id and finders[key] or EMPTY) do reply_to_finder(key, finder) end
  end
  local replica = require("moonstage.cluster.replication.replica").new {
    name = "registry",
    on_change = function(_, id, entry, old)
      if not (entry and old) then update_service((entry or old)[1], (entry or old)[2], entry and id) end
    end,
  }
  local handlers = replica.handlers
  local function unwatch_if_unused(ref)
    if not (registered[ref] or followed[ref]) then ms.unwatch(ref) end
  end
  function handlers.register(key, ref)
    if (registered[ref] or EMPTY)[key] then return end
    last_id = last_id + 1
    set_nested(registered, ref, key, last_id)
    ms.watch(ref)
    replica:put(last_id, { key, ref })
    update_service(key, ref, last_id)
  end
  function handlers.deregister(key, ref)
    local id = (registered[ref] or EMPTY)[key]
    if not id then return end
    set_nested(registered, ref, key, nil)
    unwatch_if_unused(ref)
    replica:put(id, nil)
    update_service(key, ref, nil)
  end
  function handlers.find(key, seconds)
    local reply_handle, deadline = ms.defer(), ms.now() + seconds
    replica:read(function()
      if services[key] or deadline <= ms.now() then return reply_handle:reply(sort_refs(services[key] or EMPTY)) end
      last_id = last_id + 1
      local timer = ms.after(math.max(0, deadline - ms.now()), "find_timeout", key, last_id)
      set_nested(finders, key, last_id, { reply_handle = reply_handle, timer = timer })
    end)
  end
  handlers.find_timeout = reply_to_finder
  function handlers.follow(key, follower)
    local reply_handle = ms.defer()
    replica:read(function()
      set_nested(followers, key, follower, true)
      set_nested(followed, follower, key, true)
      ms.watch(follower)
      for _, ref in ipairs(sort_refs(services[key] or EMPTY)) do notify_follower(follower, "service_up", key, ref) end
      reply_handle:reply()
    end)
  end
  function handlers.unfollow(key, follower)
    set_nested(followers, key, follower, nil)
    set_nested(followed, follower, key, nil)
    unwatch_if_unused(follower)
  end
  function handlers.terminated(ref)
    for key in pairs(followed[ref] or EMPTY) do handlers.unfollow(key, ref) end
    for key in pairs(registered[ref] or EMPTY) do handlers.deregister(key, ref) end
  end
  return handlers
end

---@return moonstage.Ref
local function get_registry_actor()
  return system_actors.start("registry", registry.behaviour)
end

---@param call_name string
---@param key string
---@param ref? moonstage.Ref
---@return moonstage.Ref
local function check_local_actor(call_name, key, ref)
  system_actors.check_name(call_name .. ": the key", key)
  if ref == nil then return ms.self() end
  check.ref(call_name .. ": the actor", ref)
  if not core.is_local(ref) then check.fail("%s: %s is not on this node; call it there", call_name, ref:path()) end
  return ref
end

---Registers an actor of this node under `key`, until it stops.
---@param key string
---@param ref? moonstage.Ref The caller by default.
function registry.register(key, ref)
  ref = check_local_actor("ms.cluster.register", key, ref)
  get_registry_actor():tell("register", key, ref)
end

---@param key string
---@param ref? moonstage.Ref The caller by default.
function registry.deregister(key, ref)
  ref = check_local_actor("ms.cluster.deregister", key, ref)
  get_registry_actor():tell("deregister", key, ref)
end

---Returns the actors that are registered under `key` on any node.
---@async
---@param key string
---@param seconds? number How long to wait for at least one.
---@return moonstage.Ref[]
function registry.find(key, seconds)
  system_actors.check_name("ms.cluster.find: the key", key)
  if seconds ~= nil then check.duration("ms.cluster.find: the time to wait", seconds) end
  return get_registry_actor():ask_within((seconds or 0) + 5, "find", key, seconds or 0)
end

---Delivers `"service_up", key, ref` and `"service_down", key, ref` until the caller stops.
---When it returns, the current state is in the caller's mailbox.
---@async
---@param key string
function registry.follow(key)
  system_actors.check_name("ms.cluster.follow: the key", key)
  get_registry_actor():ask_within(math.huge, "follow", key, ms.self())
end

---Once it returns, nothing more is sent for that key.
---@async
---@param key string
function registry.unfollow(key)
  system_actors.check_name("ms.cluster.unfollow: the key", key)
  get_registry_actor():ask_within(math.huge, "unfollow", key, ms.self())
end

return registry
