-- The lab's methods that start, pause and stop nodes.
local base = require "moonstage.lab.base"
local check = require "moonstage.util.check"
local lab_options = require "moonstage.lab.options"
local links = require "moonstage.lab.links"
local node_agent = require "moonstage.lab.node"

---@class moonstage.Lab
local Lab = base.Lab

local lifecycle = {}

local MAX_SEEDS, GOSSIP_TIMEOUT_SECONDS, SIGTERM_EXIT_CODE = 9, 2, 143

---Registers nodes without starting them. The lab's first nodes become its seeds.
---@param lab moonstage.Lab
---@param entries moonstage.LabNodeOptions[]
---@return moonstage.LabNode[]
local function add_nodes(lab, entries)
  local nodes, are_seeds = {}, not lab.list[1]
  for i, address in ipairs(lab.session.driver:new_addresses(#entries)) do
    local entry = entries[i]
    nodes[i] = {
      name = entry.name, address = address, roles = entry.roles or {}, join = entry.join, links = {},
      incarnation = { name = entry.name, termination = "kill", member_uids = {} },
    }
    lab.list[#lab.list + 1], lab.by_name[entry.name] = nodes[i], nodes[i]
    if are_seeds and i <= MAX_SEEDS then lab.seeds[i] = address end
  end
  return nodes
end

---Whether the node is running and has seen itself become a member.
---@param incarnation moonstage.LabIncarnation
---@return any
local function is_up(incarnation)
  return not incarnation.termination and incarnation.member_uids[incarnation.name]
end

---Returns the initial seeds followed by running members, because all initial seeds may have ended.
---@param lab moonstage.Lab
---@return string[]
local function get_current_seeds(lab)
  local seeds = lab_options.merge(lab.seeds)
  for i = #lab.seeds + 1, #lab.list do
    if #seeds < 2 * MAX_SEEDS and is_up(lab.list[i].incarnation) then seeds[#seeds + 1] = lab.list[i].address end
  end
  return seeds
end

---@param lab moonstage.Lab
---@param node moonstage.LabNode
---@return boolean
local function should_join(lab, node)
  return node.join ~= false and (lab.joins or node.join ~= nil)
end

---@param lab moonstage.Lab
---@param node moonstage.LabNode
---@param seeds string[]
local function join_cluster(lab, node, seeds)
  local overrides = lab_options.merge(lab.join, node.join or {})
  local defaults = {
    listen = node.address, secret = lab.secret, roles = node.roles,
    state_directory = lab.session.driver.state_directory,
  }
  if not overrides.coordinator then defaults.seeds = seeds end
  local join_options = lab_options.merge(defaults, overrides, { name = node.name, wait = false })
  base.call(lab, "lab: the options of join", node.incarnation, node_agent.join, join_options)
end

---Starts the nodes, and returns once they accept commands. Sends them the current link faults.
---@param lab moonstage.Lab
---@param nodes moonstage.LabNode[]
local function launch_nodes(lab, nodes)
  for _, node in ipairs(nodes) do
    local incarnation = { name = node.name, member_uids = {}, jobs = {}, faults = {}, pending_fault_updates = 0 }
    lab.session.driver:start(incarnation)
    node.incarnation = incarnation
    lab.session:record_action { kind = "start", node = node.name }
  end
  base.require_nodes(lab, nodes, base.DEFAULT_TIMEOUT_SECONDS, "has not started in %g s",
    function(incarnation) return incarnation.ready end)
  for _, node in ipairs(nodes) do links.send_faults(lab, node) end
end

---Waits until the nodes are members. Raises `timeout` if one is not.
---@param lab moonstage.Lab
---@param nodes moonstage.LabNode[]
---@param may_stay_down? boolean Log a warning instead of raising if a node is waiting for its previous cluster.
---@return boolean is_up
local function wait_until_up(lab, nodes, may_stay_down)
  local pending_node = base.wait_for_nodes(lab, nodes, base.DEFAULT_TIMEOUT_SECONDS, is_up)
  if not pending_node then return true end
  local err = lab:sample().nodes[pending_node.name].status.problem or "no cause was reported"
  local message = ("node '%s' is not up after %g s: %s"):format(pending_node.name, base.DEFAULT_TIMEOUT_SECONDS, err)
  if not (may_stay_down and err:find("waits for members of its last cluster", 1, true)) then
    base.raise("timeout", "%s", message)
  end
  require("moonstage.actor.api").log.warn("lab: " .. message)
  return false
end

---@param lab moonstage.Lab
---@param nodes moonstage.LabNode[]
local function wait_for_setup(lab, nodes)
  local timeout_format = "is still in its setup after %g s; setup must return or call ms.wait()"
  base.require_nodes(lab, nodes, lab.timeout, timeout_format,
    function(incarnation) return not (incarnation.setup or incarnation.jobs[1]) end)
end

---Starts the initial nodes. `setup` runs only after every node has seen all the others join.
---@param lab moonstage.Lab
---@param entries moonstage.LabNodeOptions[]
function lifecycle.bootstrap(lab, entries)
  local nodes, members = add_nodes(lab, entries), {}
  launch_nodes(lab, nodes)
  for _, node in ipairs(nodes) do
    if should_join(lab, node) then members[#members + 1] = node end
  end
  local seeds = {}
  for i = 1, math.min(#members, MAX_SEEDS) do seeds[i] = members[i].address end
  for i, node in ipairs(members) do
    join_cluster(lab, node, seeds)
    -- With a coordinator, the node that registers first becomes the oldest member, so it must be up first.
    if i == 1 and lab.join.coordinator then wait_until_up(lab, { node }) end
  end
  wait_until_up(lab, members)
  local function sees_all_members(incarnation)
    for _, other in ipairs(members) do
      if not incarnation.member_uids[other.name] then return false end
    end
    return true
  end
  base.require_nodes(lab, members, base.DEFAULT_TIMEOUT_SECONDS, "has not seen every member in %g s", sees_all_members)
  for _, node in ipairs(nodes) do
    node.incarnation.setup = lab.setup
    lab.session:submit_setup(node.incarnation)
  end
  wait_for_setup(lab, nodes)
end

---Waits briefly until each member with a healthy link to the new `node` has seen it join.
---@param lab moonstage.Lab
---@param node moonstage.LabNode
local function wait_for_gossip(lab, node)
  lab.session:wait(GOSSIP_TIMEOUT_SECONDS, function()
    for _, other in ipairs(lab.list) do
      local incarnation = other.incarnation
      if is_up(incarnation) and not incarnation.paused
        and node.incarnation.member_uids[other.name] == incarnation.member_uids[other.name]
        and incarnation.member_uids[node.name] ~= node.incarnation.member_uids[node.name]
        and not (node.links[other.name] or other.links[node.name]) then
        return false
      end
    end
    return true
  end)
end

---Kills or stops a node, and waits for its exit.
---@param lab moonstage.Lab
---@param incarnation moonstage.LabIncarnation
---@param method "kill"|"stop"
local function terminate_node(lab, incarnation, method)
  incarnation.termination = method
  lab.session:record_action { kind = method, node = incarnation.name }
  lab.session.driver[method](lab.session.driver, incarnation, SIGTERM_EXIT_CODE)
  if not lab.session:wait(base.DEFAULT_TIMEOUT_SECONDS, function() return incarnation.exit_code end) then
    base.raise("timeout", "node '%s' has not ended in %g s", incarnation.name, base.DEFAULT_TIMEOUT_SECONDS)
  end
end

---Implements `lab:start` and, with `may_kill`, `lab:restart`.
---@param lab moonstage.Lab
---@param call_name string
---@param name string
---@param options? moonstage.LabNodeOptions
---@param may_kill boolean
local function start_node(lab, call_name, name, options, may_kill)
  base.check_open(lab, call_name)
  lab_options.check_node_name(call_name .. ": name", name)
  options = lab_options.parse_start(call_name, options)
  local node = may_kill and base.get_node(lab, call_name, name) or lab.by_name[name]
  if not node then
    check.integer(call_name .. ": the number of nodes", #lab.list + 1, 1, lab_options.MAX_NODES)
    node = add_nodes(lab, { { name = name } })[1]
  elseif not node.incarnation.termination then
    if not (may_kill or node.incarnation.left) then
      check.fail("%s: node '%s' is running; see lab:restart", call_name, name)
    end
    terminate_node(lab, node.incarnation, "kill")
  end
  node.roles = options.roles or node.roles
  if options.join ~= nil then node.join = options.join end
  launch_nodes(lab, { node })
  node.incarnation.setup = lab.setup
  if should_join(lab, node) then
    join_cluster(lab, node, get_current_seeds(lab))
  else
    lab.session:submit_setup(node.incarnation)
  end
  if options.wait == false then return end
  if should_join(lab, node) then
    if not wait_until_up(lab, { node }, true) then return end
    wait_for_gossip(lab, node)
  end
  wait_for_setup(lab, { node })
end

---Starts a new node, or starts one that has ended or left on its previous address. Returns once it is up and has run
---`setup`. A seed node that cannot reach the members of its previous cluster stays down until it can; the call then
---logs a warning and returns.
---@param name string
---@param options? moonstage.LabNodeOptions
function Lab:start(name, options)
  start_node(self, "lab:start", name, options, false)
end

---Kills a node if it is running, and starts it again.
---@param name string
---@param options? moonstage.LabNodeOptions
function Lab:restart(name, options)
  start_node(self, "lab:restart", name, options, true)
end

---Terminates a node as SIGKILL does: no cleanup runs.
---@param name string
function Lab:kill(name)
  terminate_node(self, base.get_incarnation(self, "lab:kill", name, true), "kill")
end

---Terminates a node as SIGTERM does: it leaves the cluster and stops its actors.
---@param name string
function Lab:stop(name)
  terminate_node(self, base.get_incarnation(self, "lab:stop", name), "stop")
end

---Makes a node leave the cluster. It keeps running.
---@param name string
function Lab:leave(name)
  local incarnation = base.get_incarnation(self, "lab:leave", name)
  self.session:record_action { kind = "leave", node = name }
  base.call(self, "lab:leave", incarnation, node_agent.leave)
  incarnation.left = true
end

---Suspends a node, as SIGSTOP does.
---@param name string
function Lab:pause(name)
  local incarnation = base.get_incarnation(self, "lab:pause", name, true)
  if incarnation.paused then return end
  self.session.driver:pause(incarnation, true)
  incarnation.paused = true
  self.session:record_action { kind = "pause", node = name }
  self.session:dispatch_events()
end

---Resumes a paused node, as SIGCONT does.
---@param name string
function Lab:resume(name)
  local incarnation = base.get_incarnation(self, "lab:resume", name, true)
  if not incarnation.paused then return end
  links.send_faults(self, self.by_name[name])
  self.session:record_action { kind = "resume", node = name }
  incarnation.paused = false
  self.session.driver:pause(incarnation, false)
  self.session:dispatch_events()
end

---A node of a lab.
---@class moonstage.LabNodeInfo
---@field name string The node's name.
---@field address string The address on which it listens.
---@field roles string[] Its cluster roles.
---@field state "running"|"paused"|"left"|"ended" Its current state.
---@field pid? integer The process id of a real node that has not ended.

---Returns the nodes, in the order in which they were added.
---@return moonstage.LabNodeInfo[]
function Lab:nodes()
  check.method_call("lab:nodes", self, Lab)
  local list = {}
  for i, node in ipairs(self.list) do
    list[i] = {
      name = node.name, address = node.address, roles = lab_options.merge(node.roles),
      state = base.get_state(node.incarnation), pid = not node.incarnation.termination and node.incarnation.pid or nil,
    }
  end
  return list
end

---Returns the address on which the node listens.
---@param name string
---@return string
function Lab:address(name)
  return base.get_node(self, "lab:address", name).address
end

return lifecycle
