-- `ms.group`: a router over actors that exist already.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local routee_list = require "moonstage.routing.routee_list"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local strategies = require "moonstage.routing.strategies"

local group = {}

---The argument of `ms.group`: the members' refs, or one list of them, and these options.
---@class moonstage.GroupOptions: moonstage.Spec
---@field route? moonstage.Route The routing strategy; "round_robin" by default.
---@field key? integer|fun(...: any): any For "consistent_hash": the index of a message value, or a function of all.

local OPTIONS = spec_wrapper.build_schema(strategies.build_schema())

---The behaviour of a group.
---@package
---@param initial_members moonstage.Ref[]
---@param routing moonstage.Routing
---@return table handlers
function group.behaviour(initial_members, routing)
  local members
  local function watch_member(ref)
    ms.watch(ref)
    return { ref = ref, hash = routing.is_hashed and core.router_hash_routee(ref:node(), ref) or nil }
  end
  local function remove(ref)
    if not members:contains(ref) then return false end
    members:remove(ref)
    ms.unwatch(ref)
    return true
  end
  local handlers = strategies.new_control_handlers {
    remove = remove,
    add = function(ref)
      if not members:contains(ref) then members:add(watch_member(ref)) end
    end,
  }
  local _, target = strategies.install(routing, handlers, remove, function() end)
  local routees, seen = {}, {}
  for _, ref in ipairs(initial_members) do
    if not seen[ref] and (core.actor_stats(ref) or not core.is_local(ref)) then
      routees[#routees + 1], seen[ref] = watch_member(ref), true
    end
  end
  members = routee_list.new(target, routing.is_hashed)
  members:reset(routees)
  return handlers
end

---Implements `ms.group`.
---@param options moonstage.GroupOptions
---@return moonstage.Spec
function group.new_spec(options)
  local call_name = "ms.group"
  schema.parse_mixed(call_name, options, OPTIONS)
  local is_list = spec.get_length(call_name, options) == 1 and type(options[1]) == "table"
    and not core.is_ref(options[1])
  local refs, members = is_list and options[1] or options, {}
  for i = 1, spec.get_length(call_name, refs) do
    check.ref(("%s: member %d"):format(call_name, i), refs[i])
    members[i] = refs[i]
  end
  local routing, internal = strategies.parse(call_name, options)
  return spec_wrapper.build_outer(call_name, options, { group.behaviour, members, routing, internal = internal })
end

return group
