-- The shared parts of the system actors that implement the cluster's topics, registry and metrics.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local remote = require "moonstage.cluster.remote"

local system_actors = {}

local MAX_NAME_BYTES = 1024

local MEMBER_EVENTS = {
  "member_up", "member_leaving", "member_unreachable", "member_reachable", "member_removed", "leader_changed",
  "role_leader_changed",
}

---@param name string
---@return moonstage.Ref?
function system_actors.find(name)
  return core.lookup("/system/" .. name)
end

---Returns the actor with that name under /system, which the first caller starts.
---@param name string
---@param behaviour function
---@return moonstage.Ref
function system_actors.start(name, behaviour)
  local existing = system_actors.find(name)
  if existing then return existing end
  if core.cluster_status().observer then
    check.fail("an observer is not a member, and cannot use the cluster's %s; do that on a member", name)
  end
  -- A restart would lose state that no other node can restore.
  return (remote.ensure_system_actor { behaviour, name = name, supervise = "resume" })
end

---Returns a function that schedules `callback` to run once, after the messages that are queued by then.
---@param handlers table The calling actor's.
---@param tag string
---@param callback fun()
---@return fun()
function system_actors.coalesce(handlers, tag, callback)
  local is_scheduled = false
  handlers[tag] = function()
    is_scheduled = false
    callback()
  end
  return function()
    if not is_scheduled then ms.after(0, tag) end
    is_scheduled = true
  end
end

---Subscribes the calling actor to the membership, and calls `on_change` for each event.
---@param handlers table
---@param on_change fun()
function system_actors.follow_members(handlers, on_change)
  for _, event in ipairs(MEMBER_EVENTS) do handlers[event] = on_change end
  core.cluster_subscribe()
end

---@param argument_name string
---@param name any A topic or a key, which every interested node has to store.
function system_actors.check_name(argument_name, name)
  if type(name) ~= "string" or #name > MAX_NAME_BYTES then
    check.fail_mismatch(argument_name, ("a string of at most %d bytes"):format(MAX_NAME_BYTES), name)
  end
end

return system_actors
