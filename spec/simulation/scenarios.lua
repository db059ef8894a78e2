-- The four kinds of run. Each `run` drives a simulation.Cluster, and returns once it has converged again.
local faults = require "spec.simulation.faults"
local file_store = require "spec.support.file_store"
local plan = require "spec.simulation.plan"
local transfers = require "spec.simulation.transfers"
local workload = require "spec.simulation.workload"

---@class simulation.Scenario
---@field run fun(cluster: simulation.Cluster)
---@field is_graceful? boolean No fault is injected, so nothing may be lost.
---@field get_protected_nodes? fun(cluster: simulation.Cluster): table<string, boolean> These may not go down.

---@type table<string, simulation.Scenario>
local scenarios = {}

local LEASE_EXPIRY_SECONDS = 7
-- In milliseconds: within a gossip round, a heartbeat interval, a suspicion, a removal, and after a removal.
local STEP_DELAYS = { { 0, 8 }, { 8, 300 }, { 300, 3000 }, { 3000, 7000 }, { 7000, 10000 } }
local SHORT_DELAY_COUNT = 3

local function run_transfers(cluster, in_background)
  for _, name in ipairs { "hash_pool", "bounded_stash", "paused_receiver" } do
    local nodes = cluster.plan.features[name] and cluster.source:chance(30) and cluster:list_active_nodes() or {}
    if nodes[2] then
      local from, to = cluster:pick_node_pair(nodes)
      if in_background then
        cluster.lab:on(from, transfers.start_in_background, name, to)
      else
        cluster.lab:run(0.5) -- Until `from` has seen `to` join.
        cluster.lab:on(from, transfers[name], to)
      end
    end
  end
end

---@param outage_steps function[] Also chosen if the plan has the feature "outages".
local function run_steps(cluster, steps, outage_steps, is_graceful, after_step)
  local source = cluster.source
  cluster:run_milliseconds(0, 1500)
  for _ = 1, source:int(2, source:chance(5) and 25 or 6) do
    local is_outage = source:chance(25) and cluster.plan.features.outages
    source:pick(is_outage and outage_steps or steps)(cluster)
    if after_step then after_step(cluster) end
    run_transfers(cluster, not is_graceful)
    local delay = STEP_DELAYS[source:int(1, is_graceful and SHORT_DELAY_COUNT or #STEP_DELAYS)]
    cluster:run_milliseconds(delay[1], delay[2])
  end
end

-- Graceful changes only

---Never the last active node.
local function pick_removable_node(cluster)
  local names = cluster:list_active_nodes()
  return names[2] and cluster.source:pick(names), names[1]
end

local function leave_gracefully(cluster)
  local name = pick_removable_node(cluster)
  if name then cluster:start_leaving(name) end
end

local function stop_gracefully(cluster)
  local name = pick_removable_node(cluster)
  if name then cluster:stop_node(name) end
end

local function delay_link(cluster)
  local source, from, to = cluster.source, cluster:pick_node_pair()
  cluster.lab:link(from, to, {
    delay = source:int(0, 40) / 1000, jitter = source:int(0, 40) / 1000, one_way = source:chance(50),
  })
end

local function start_burst(cluster)
  cluster.lab:on_each(cluster:list_active_nodes(), workload.start_burst)
end

---Prefers the first node, which is always a seed node.
local function stop_for_outage(cluster)
  local name, first_name = pick_removable_node(cluster)
  if not name then return end
  if cluster.source:chance(50) then name = first_name end
  cluster:stop_node(name)
  cluster.lab:run(plan.pick_outage_duration(cluster.source))
  cluster:restart_node(name)
end

local function restart_cluster(cluster)
  if not cluster.plan.features.full_stop then return end
  cluster:recover()
  cluster:stop_all_nodes()
  cluster.lab:run(plan.pick_outage_duration(cluster.source))
  cluster:recover()
end

local GRACEFUL_STEPS = {
  faults.start, faults.start, leave_gracefully, leave_gracefully, stop_gracefully, stop_gracefully,
  delay_link, start_burst,
}

scenarios.graceful = {
  is_graceful = true,
  run = function(cluster)
    run_steps(cluster, GRACEFUL_STEPS, { stop_for_outage, stop_for_outage, restart_cluster }, true)
    cluster:recover()
  end,
}

-- Growth to a large cluster, and shrinkage to a few nodes

scenarios.scaling = {
  is_graceful = true,
  run = function(cluster)
    local source = cluster.source
    for _ = cluster.plan.node_count + 1, cluster.plan.max_node_count do
      cluster:add_node()
      if source:chance(20) then cluster:run_milliseconds(0, 500) end
    end
    local names = cluster:wait_for_convergence()
    local leave_percentage = source:pick { 0, 50, 100 }
    for _ = source:int(1, 4) + 1, #names do
      local name = table.remove(names, source:int(1, #names))
      if source:chance(leave_percentage) then cluster:start_leaving(name) else cluster:stop_node(name) end
      if source:chance(20) then cluster:run_milliseconds(0, 500) end
    end
    cluster:wait_for_convergence(true)
  end,
}

-- Faults in a minority of the nodes

local function list_minority(cluster)
  local minority, nodes = {}, cluster.lab:nodes()
  for index = 1, math.floor((#nodes - 1) / 2) do minority[index] = nodes[(cluster.lab.seed + index) % #nodes + 1] end
  return minority
end

local ACTIONS_BY_STATE = {
  running = { "kill", "restart", "pause", "stop" }, paused = { "kill", "restart", "resume" }, ended = { "restart" },
}

local function disrupt_minority_node(cluster)
  local node = cluster.source:pick(list_minority(cluster))
  local action = cluster.source:pick(ACTIONS_BY_STATE[node.state])
  if action == "restart" then return cluster:restart_node(node.name) end
  cluster.lab[action](cluster.lab, node.name)
end

local function isolate_minority(cluster)
  local group = {}
  for index, node in ipairs(list_minority(cluster)) do
    if index == 1 or cluster.source:chance(50) then group[#group + 1] = node.name end
  end
  cluster.lab:partition(group)
end

local MINORITY_STEPS = {
  disrupt_minority_node, disrupt_minority_node, disrupt_minority_node, disrupt_minority_node,
  isolate_minority, isolate_minority, faults.heal,
}

scenarios.minority = {
  run = function(cluster)
    run_steps(cluster, MINORITY_STEPS, { faults.prolong })
    cluster:recover()
  end,
  get_protected_nodes = function(cluster)
    local is_protected = {}
    for _, name in ipairs(cluster:list_nodes()) do is_protected[name] = true end
    for _, node in ipairs(list_minority(cluster)) do is_protected[node.name] = nil end
    return is_protected
  end,
}

-- Any faults

local ARBITRARY_STEPS = {
  faults.kill, faults.kill, faults.restart, faults.restart, faults.start, faults.pause, faults.pause, faults.resume,
  faults.partition, faults.partition, faults.partition, faults.cut_link, faults.cut_link, faults.cut_one_direction,
  faults.degrade_link, faults.heal, faults.heal, faults.leave, faults.stop,
}

local function maybe_disrupt_store(cluster)
  if cluster.store_path and cluster.source:chance(60) then faults.disrupt_store(cluster) end
end

scenarios.arbitrary = {
  run = function(cluster)
    run_steps(cluster, ARBITRARY_STEPS, { faults.prolong, faults.restart_isolated_seeds }, false, maybe_disrupt_store)
    if cluster.store_path then
      file_store.heal(cluster.store_path)
      cluster.lab:run(LEASE_EXPIRY_SECONDS)
    end
    cluster:recover()
  end,
}

return scenarios
