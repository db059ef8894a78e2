-- `ms.cluster.group`, which routes to the actors that are registered under a key.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"
local registry = require "moonstage.cluster.replication.registry"
local router = require "moonstage.cluster.routing.router"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local system_actors = require "moonstage.cluster.system_actors"

local group = {}

local OPTIONS = router.build_schema {}
local CHANGES = "$group.changes"

---The behaviour of the child that reports the changes of the key's registrations to the router.
---@package
---@async
---@param key string
---@return table handlers
function group.registry_listener(key)
  local handlers, changes = { is_following = function() end }, {}
  local schedule_report = system_actors.coalesce(handlers, "report", function()
    core.tell_direct(ms.parent(), CHANGES, changes)
    changes = {}
  end)
  for event, is_up in pairs { service_up = true, service_down = false } do
    handlers[event] = function(_, ref)
      changes[#changes + 1] = { ref, is_up }
      schedule_report()
    end
  end
  registry.follow(key)
  return handlers
end

---The behaviour of the group.
---@package
---@async
---@param key string
---@param settings moonstage.RouterSettings
---@return table handlers
function group.behaviour(key, settings)
  local candidates, indexes, local_node_name = {}, {}, nil
  local function new_candidate(ref)
    local node = core.is_local(ref) and local_node_name or ref:node()
    return { ref = ref, node = node, hash = settings.routing.is_hashed and core.router_hash_routee(node, ref) or nil }
  end
  local function apply_registration(ref, is_up)
    local index, last = indexes[ref], #candidates
    if is_up and not index then
      candidates[last + 1], indexes[ref] = new_candidate(ref), last + 1
    elseif index and not is_up then
      candidates[index], indexes[candidates[last].ref] = candidates[last], index
      candidates[last], indexes[ref] = nil, nil
    end
  end
  local listener = ms.spawn { group.registry_listener, key, name = "listing", near = ms.self(), supervise = "escalate" }
  local handlers, _, start, apply_changes = router.install(settings, {
    get_candidates = function() return candidates, true end,
    await_first = function()
      listener:ask_within(math.huge,
        "is_following") -- From now on it reports the removal of each actor that `find` returns.
      for _, ref in ipairs(registry.find(key)) do apply_registration(ref, true) end
    end,
    on_members = function()
      if local_node_name == local_node.get_name() then return end
      local_node_name = local_node.get_name()
      for index, old in ipairs(candidates) do candidates[index] = new_candidate(old.ref) end
    end,
  })
  handlers[CHANGES] = function(changes)
    for i, change in ipairs(changes) do
      local ref, is_up = change[1], change[2]
      apply_registration(ref, is_up)
      changes[i] = { candidate = is_up and candidates[indexes[ref]] or { ref = ref }, is_up = is_up }
    end
    apply_changes(changes)
  end
  start()
  return handlers
end

---Implements `ms.cluster.group`.
---@param options moonstage.ClusterGroupOptions
---@return moonstage.Spec
function group.new_spec(options)
  local call_name = "ms.cluster.group"
  local parsed = schema.parse_mixed(call_name, options, OPTIONS)
  system_actors.check_name(call_name .. ": the registry's key, which comes first,", options[1])
  if spec.get_length(call_name, options) > 1 then check.fail("%s takes one key", call_name) end
  local settings, internal = router.parse(call_name, parsed)
  return spec_wrapper.build_outer(call_name, options, { group.behaviour, options[1], settings, internal = internal })
end

return group
