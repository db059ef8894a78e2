-- The shared part of clustered pools and groups: selects routees by the state of their nodes.
--
-- Every message to a router is routed, so its children subscribe to cluster events and notify it with `tell_direct`.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"
local roles = require "moonstage.cluster.roles"
local routee_list = require "moonstage.routing.routee_list"
local schema = require "moonstage.util.options"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local strategies = require "moonstage.routing.strategies"
local system_actors = require "moonstage.cluster.system_actors"

local router = {}

---The argument of `ms.cluster.group`: a registry key, and these options.
---@class moonstage.ClusterGroupOptions: moonstage.GroupOptions
---@field route? moonstage.Route|"adaptive" The routing strategy; "round_robin" by default.
---@field metric? "mix"|"heap"|"cpu"|"load" The capacity that "adaptive" weights nodes by; "mix" by default.
---@field role? string Only nodes with this role are used.
---@field here? boolean False excludes the router's own node.

---@class (private) moonstage.RouterSettings
---@field routing moonstage.Routing
---@field metric? string
---@field by_mailbox? boolean
---@field role? string
---@field here boolean

---@class (private) moonstage.Candidate
---@field ref moonstage.Ref
---@field node string
---@field hash? string For consistent hashing.

local OPTIONS = schema.merge(strategies.build_schema { adaptive = true }, {
  metric = schema.choice { mix = true, heap = true, cpu = true, load = true },
  role = "string",
  here = { "boolean", default = true },
})
local MEMBERS, CAPACITIES, PUBLISH = "$router.members", "$router.capacities", "$router.publish"
local MAX_WEIGHT = 32

---Returns a schema with the options of every clustered router, and `own_options`.
---@param own_options moonstage.OptionSchema
---@return moonstage.OptionSchema
function router.build_schema(own_options)
  return spec_wrapper.build_schema(OPTIONS, own_options)
end

---Converts validated options to the router's settings and its internal spawn options.
---@param call_name string
---@param options moonstage.ClusterGroupOptions
---@return moonstage.RouterSettings
---@return moonstage.Internal
function router.parse(call_name, options)
  local route = options.route --[[@as any]]
  local settings = { role = options.role, here = options.here }
  if route == "adaptive" then
    route, settings.metric = "random", options.metric or "mix"
  elseif options.metric ~= nil then
    check.fail("%s: 'metric' goes with route = \"adaptive\"", call_name)
  end
  local routing, internal = strategies.parse(call_name, { route = route, key = options.key })
  settings.routing, settings.by_mailbox = routing, route == "smallest_mailbox"
  return settings, settings.by_mailbox and {} or internal
end

---The behaviour of the child that reports membership changes to the router.
---@package
---@return table handlers
function router.membership_listener()
  local handlers = {}
  system_actors.follow_members(handlers, system_actors.coalesce(handlers, "report", function()
    core.tell_direct(ms.parent(), MEMBERS)
  end))
  return handlers
end

---The behaviour of the child that reports the nodes' capacities to the router.
---@package
---@param metric string
---@return table handlers
function router.capacity_listener(metric)
  local metrics = require "moonstage.cluster.replication.metrics"
  ms.after(0, "report")
  ms.every(metrics.SAMPLE_INTERVAL_SECONDS, "report")
  return {
    report = function()
      local capacities = {}
      for _, node in ipairs(metrics.list()) do capacities[node.name] = node.capacity[metric] end
      core.tell_direct(ms.parent(), CAPACITIES, capacities)
    end,
  }
end

---Weighs each routee in proportion to its node's capacity. A node without metrics counts as average.
---@param candidates moonstage.Candidate[]
---@param capacities table<string, number>
---@return fun(candidate: moonstage.Candidate): integer get_weight
local function new_weigher(candidates, capacities)
  local sum, count, max_capacity = 0, 0, 0
  for _, candidate in ipairs(candidates) do
    local capacity = capacities[candidate.node]
    if capacity then sum, count, max_capacity = sum + capacity, count + 1, math.max(max_capacity, capacity) end
  end
  return function(candidate)
    if max_capacity == 0 then return 1 end
    return math.floor(MAX_WEIGHT * math.min(1, (capacities[candidate.node] or sum / count) / max_capacity) + 0.5)
  end
end

---@param member table
---@return boolean
local function is_healthy(member)
  return member.reachable and member.status == "up"
end

---Returns the routees on the nodes that are up and reachable, or all routees if there is no such node.
---@param candidates moonstage.Candidate[]
---@param members table<string, table> By name.
---@return moonstage.Candidate[]
---@return boolean are_healthy
local function select_usable(candidates, members)
  local healthy, others = {}, {}
  for _, candidate in ipairs(candidates) do
    local member = members[candidate.node]
    if member then table.insert(is_healthy(member) and healthy or others, candidate) end
  end
  return healthy[1] and healthy or others, healthy[1] ~= nil
end

---@param settings moonstage.RouterSettings
---@return table[] members Those that the router may use, oldest first.
local function get_eligible_members(settings)
  local members, local_node_name = {}, local_node.get_name()
  for _, member in ipairs(core.cluster_members()) do
    local is_eligible = roles.has_role(member, settings.role) and (settings.here or member.name ~= local_node_name)
    if is_eligible and (member.status == "up" or member.status == "leaving") then members[#members + 1] = member end
  end
  return members
end

---@class (private) moonstage.RouteeSource
---@field get_candidates fun(members: table[]): moonstage.Candidate[], boolean And whether all nodes have reported.
---@field await_first async fun() Waits a short time for the first candidates.
---@field on_members? fun(members: table[])
---@field on_published? fun()
---@field on_terminated? fun(ref: moonstage.Ref): boolean Returns whether the source was watching it.

---Makes the calling actor a clustered router.
---@param settings moonstage.RouterSettings
---@param source moonstage.RouteeSource
---@return table handlers
---@return fun() schedule_publish For the source to call when its candidates have changed.
---@return async fun() start For the behaviour to call last.
---@return fun(changes: { candidate: table, is_up: boolean }[]) apply_changes Takes amortized constant time for each.
function router.install(settings, source)
  local handlers, routing = strategies.new_control_handlers {}, settings.routing
  local members, by_name, capacities, is_routing = {}, {}, {}, false
  local routees, mailbox_route, get_weight, are_healthy
  if settings.by_mailbox then
    mailbox_route = require("moonstage.cluster.routing.mailbox_sizes").new(handlers)
    routing.select_routee = mailbox_route.select_smallest
  end
  local function publish()
    local candidates, is_complete = source.get_candidates(members)
    candidates, are_healthy = select_usable(candidates, by_name)
    is_routing = is_routing or is_complete and candidates[1] ~= nil
    if is_routing then
      if mailbox_route then mailbox_route.set(candidates) end
      get_weight = new_weigher(candidates, capacities)
      routees:reset(candidates, get_weight)
    end
    if source.on_published then source.on_published() end
  end
  local schedule_publish = system_actors.coalesce(handlers, PUBLISH, publish)
  local function add_candidate(candidate)
    local member = by_name[candidate.node]
    if not member or routees:contains(candidate.ref) then return end
    if is_healthy(member) ~= are_healthy then return is_healthy(member) and schedule_publish() end
    routees:add(candidate, get_weight(candidate))
    if mailbox_route then mailbox_route.add(candidate) end
  end
  local function apply_changes(changes)
    -- Changes that could empty the list take effect in one step.
    if #changes * (settings.metric and MAX_WEIGHT or 1) >= #routees.refs then return schedule_publish() end
    for _, change in ipairs(changes) do
      if change.is_up then
        add_candidate(change.candidate)
      elseif routees:contains(change.candidate.ref) then
        routees:remove(change.candidate.ref)
        if mailbox_route then mailbox_route.remove(change.candidate.ref) end
      end
    end
  end
  local function read_members()
    members, by_name = get_eligible_members(settings), {}
    for _, member in ipairs(members) do by_name[member.name] = member end
    if source.on_members then source.on_members(members) end
  end
  handlers[MEMBERS] = function()
    read_members()
    schedule_publish()
  end
  handlers[CAPACITIES] = function(latest)
    capacities = latest
    schedule_publish()
  end
  local _, target = strategies.install(routing, handlers, source.on_terminated or function() return false end,
    schedule_publish)
  routees = routee_list.new(target, routing.is_hashed)
  ms.spawn { router.membership_listener, name = "members", near = ms.self() }
  if settings.metric then ms.spawn { router.capacity_listener, settings.metric, name = "metrics", near = ms.self() } end
  -- A stop or the script's exit waits for the behaviour to return, but would not wait for the children's reports.
  return handlers, schedule_publish, function()
    read_members()
    source.await_first()
    publish()
  end, apply_changes
end

return router
