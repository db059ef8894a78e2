-- Looks up and spawns actors on other nodes. The system actor /system/remote serves other nodes' requests here.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"
local spec = require "moonstage.actor.spec"

local remote = {}

local SERVICE_PATH = "/system/remote"
local PATH_TIMEOUT, LOOKUP_TIMEOUT, SPAWN_TIMEOUT, DRAIN_TIMEOUT = 1, 5, 30, 30

---@param name string
---@return string
local function encode_path_segment(name)
  return name == "" and "%" or (name:gsub("%W", function(char) return ("%%%02X"):format(char:byte()) end))
end

---Returns the system actor named `actor_spec.name`, and spawns it if there is none.
---@param actor_spec moonstage.Spec
---@return moonstage.Ref
---@return boolean is_new
function remote.ensure_system_actor(actor_spec)
  local path = "/system/" .. encode_path_segment(actor_spec.name)
  actor_spec.internal = actor_spec.internal or {}
  actor_spec.internal.system = true
  local existing = core.lookup(path)
  if existing then return existing, false end
  local ok, ref = pcall(spec.spawn, actor_spec)
  return ok and ref or core.lookup(path) or error(ref, 0), ok
end

---The behaviour of an actor that runs one `remote.call`.
---@package
---@async
---@param reply_handle moonstage.ReplyHandle
---@param f function
---@param ... any
function remote.call_behaviour(reply_handle, f, ...)
  local ok, err = pcall(function(...) reply_handle:reply(f(...)) end, ...)
  if not ok then reply_handle:fail(err) end
end

---The behaviour of /system/remote, the local parent of the actors that other nodes have spawned here. It stops those
---whose remote parent has terminated, since a parent on a removed node cannot.
---@package
---@return table handlers
function remote.service_behaviour()
  local children_by_parent, parents_by_child = {}, {}
  local is_pooled, pooled_count, deadline = {}, 0, nil
  local function finish_leaving()
    if deadline then deadline:cancel() end
    deadline = nil
    if core.cluster_state() == "leaving" then core.cluster_leave() end
  end
  return {
    -- Pools release their workers on a node that is leaving. Those workers still have queued messages to handle.
    drain = function()
      if pooled_count == 0 then return finish_leaving() end
      deadline = deadline or ms.after(DRAIN_TIMEOUT, "drained")
    end,
    drained = finish_leaving,
    spawn = function(parent, request_id, actor_spec)
      actor_spec.internal.remote_parent = parent
      local ok, child = pcall(spec.spawn, actor_spec)
      if not ok then return nil, child end
      children_by_parent[parent] = children_by_parent[parent] or {}
      children_by_parent[parent][child], parents_by_child[child] = request_id, parent
      if actor_spec.internal.pooled then is_pooled[child], pooled_count = true, pooled_count + 1 end
      ms.watch(parent)
      ms.watch(child)
      return child, child:path()
    end,
    cancel = function(parent, request_id)
      for child, child_request_id in pairs(children_by_parent[parent] or {}) do
        if child_request_id == request_id then child:kill() end
      end
    end,
    call = function(f, ...) ms.spawn(remote.call_behaviour, ms.defer(), f, ...) end,
    terminated = function(ref)
      if is_pooled[ref] then is_pooled[ref], pooled_count = nil, pooled_count - 1 end
      if deadline and pooled_count == 0 then finish_leaving() end
      for child in pairs(children_by_parent[ref] or {}) do child:stop() end
      local parent = parents_by_child[ref]
      local siblings = children_by_parent[parent]
      children_by_parent[ref], parents_by_child[ref] = nil, nil
      if not siblings then return end
      siblings[ref] = nil
      if next(siblings) then return end
      children_by_parent[parent] = nil
      ms.unwatch(parent)
    end,
  }
end

---Starts /system/remote. It resumes after an error, because a message that names a missing module makes it fail.
function remote.start_service()
  remote.ensure_system_actor { remote.service_behaviour, name = "remote", supervise = "resume" }
end

---Begins to leave the cluster. /system/remote completes that, since the caller may itself be handed over.
function remote.leave()
  local service = core.lookup(SERVICE_PATH)
  core.cluster_leave(service ~= nil)
  if service then service:tell("drain") end
end

---@async
---@param node_service moonstage.Ref
---@param path string
---@param seconds? number
---@return moonstage.Ref?
local function request_lookup(node_service, path, seconds)
  local ref, full_path = node_service:ask_within(seconds or LOOKUP_TIMEOUT, "lookup", path)
  if full_path then core.remember_path(ref, full_path) end
  return ref
end

---Returns nil also if the node is not a member, or does not reply.
---@async
---@param address string "node:/path"
---@param seconds number The time left. A round trip gets at least 1 s, or 5 s if this is 0.
---@return moonstage.Ref?
function remote.lookup(address, seconds)
  local node, path = address:match("^([^:]+):(.*)$")
  local node_service = core.cluster_get_node_service(node)
  if not node_service then return node == local_node.get_name() and core.lookup(path) or nil end
  local ok, ref = pcall(request_lookup, node_service, path, seconds > 0 and math.max(seconds, PATH_TIMEOUT) or nil)
  if not ok and not errors.is(ref) then error(ref, 0) end
  return ok and ref or nil
end

---Asks an actor's node for its path. Returns nil if the caller cannot wait, or the node does not reply.
---@async
---@param ref moonstage.Ref
---@return string?
function remote.get_path(ref)
  local node_service = core.cluster_get_node_service(ref)
  local ok, path = pcall(node_service.ask_within, node_service, PATH_TIMEOUT, "path", ref)
  if not ok or not path then return nil end
  core.remember_path(ref, path)
  return core.path(ref)
end

---@type table<moonstage.Ref, moonstage.Ref> /system/remote by node service, which is new for each incarnation.
local remote_services = setmetatable({}, { __mode = "k" })

---@async
---@param call_name string
---@param node string
---@return moonstage.Ref
local function get_remote_service(call_name, node)
  local node_service = core.cluster_get_node_service(node)
  if not node_service then
    local names = {}
    for i, member in ipairs(core.cluster_members()) do names[i] = member.name end
    core.throw(errors.new("unreachable", ("%s: there is no member %s; %s"):format(call_name, check.format_value(node),
      #names > 0 and "the members are " .. table.concat(names, ", ") or "this node is not in a cluster now")))
  end
  -- A node starts /system/remote just after it begins to join.
  remote_services[node_service] = remote_services[node_service] or request_lookup(node_service, SERVICE_PATH)
    or ms.lookup(node .. ":" .. SERVICE_PATH, PATH_TIMEOUT)
  return remote_services[node_service]
    or core.throw(errors.new("unreachable", ("%s: %s runs no Lua actors"):format(call_name, node)))
end

---@async
---@param actor_spec moonstage.Spec With a `node` that is not this one.
---@return moonstage.Ref
function remote.spawn(actor_spec)
  local child_spec = spec.copy("ms.spawn", actor_spec)
  child_spec.node, child_spec.name = nil, nil
  if child_spec.internal.pulls_work then check.fail("ms.spawn: the workers of an elastic pool run on its own node") end
  if actor_spec.name and core.lookup(encode_path_segment(actor_spec.name)) then
    check.fail("ms.spawn: %s already has a child named '%s'", ms.self():path(), actor_spec.name)
  end
  local service, parent, request_id = get_remote_service("ms.spawn", actor_spec.node), ms.self(), core.random()
  local ok, child, detail = pcall(service.ask_within, service, SPAWN_TIMEOUT, "spawn", parent, request_id, child_spec)
  if not ok then
    if errors.is(child) then service:tell("cancel", parent, request_id) end
    error(child, 0)
  end
  if not child then check.fail("on %s: %s", actor_spec.node, tostring(detail)) end
  core.remember_path(child, detail)
  local is_adopted, err = pcall(core.adopt, child, actor_spec.name)
  if is_adopted then return child end
  child:kill()
  error(err, 0)
end

---Runs `f(...)` in a new actor on a member, and returns its results or raises its error.
---@async
---@param node string
---@param f function
---@param ... any
---@return any ...
function remote.call(node, f, ...)
  check.type("call: the node", node, "string")
  check.type("call: the function", f, "function")
  local service = node == local_node.get_name() and core.lookup(SERVICE_PATH) or get_remote_service("call", node)
  return service:ask_within(math.huge, "call", f, ...)
end

-- The facade installs these hooks too, but a script may join a cluster without requiring the facade.
local hooks = core.helpers
hooks.spawn_remote, hooks.lookup_remote, hooks.get_remote_path = remote.spawn, remote.lookup, remote.get_path

return remote
