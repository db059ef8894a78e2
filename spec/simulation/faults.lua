-- The faults that a scenario can inject. Each takes a simulation.Cluster.
local compat = require "moonstage.util.compat"
local file_store = require "spec.support.file_store"
local plan = require "spec.simulation.plan"
local workload = require "spec.simulation.workload"

local faults = {}

local function apply_to_node(action, ...)
  local states = { ... }
  return function(cluster)
    local name = cluster:pick_node(compat.unpack(states))
    if name then cluster.lab[action](cluster.lab, name) end
  end
end

faults.kill = apply_to_node("kill", "running", "paused")
faults.pause = apply_to_node("pause", "running")
faults.resume = apply_to_node("resume", "paused")
faults.stop = apply_to_node("stop", "running")

function faults.restart(cluster)
  cluster:restart_node(cluster:pick_node())
end

function faults.start(cluster)
  cluster:add_node()
end

function faults.leave(cluster)
  local name = cluster:pick_node("running")
  if name and cluster.lab:on(name, workload.is_set_up) then cluster:start_leaving(name) end
end

function faults.heal(cluster)
  cluster.lab:heal()
end

function faults.partition(cluster)
  local sides, groups, side_count = { {}, {}, {} }, {}, cluster.source:chance(20) and 3 or 2
  for _, name in ipairs(cluster:list_nodes()) do table.insert(sides[cluster.source:int(1, side_count)], name) end
  for _, side in ipairs(sides) do groups[#groups + 1] = side[1] and side or nil end
  if groups[2] then cluster.lab:partition(compat.unpack(groups)) end
end

function faults.cut_link(cluster)
  local from, to = cluster:pick_node_pair()
  cluster.lab:cut(from, to)
  if cluster.source:chance(40) then cluster.lab:cut(to, from) end
end

---Cuts all inbound links or all outbound links of one node.
function faults.cut_one_direction(cluster)
  local target, is_inbound = cluster:pick_node(), cluster.source:chance(50)
  for _, name in ipairs(cluster:list_nodes()) do
    if name ~= target then cluster.lab:cut(is_inbound and name or target, is_inbound and target or name) end
  end
end

function faults.degrade_link(cluster)
  local source, from, to = cluster.source, cluster:pick_node_pair()
  cluster.lab:link(from, to, {
    delay = source:int(0, source:pick { 50, 500, 3000 }) / 1000, jitter = source:int(0, 500) / 1000,
    loss = source:pick { 0, 0.05, 0.4 }, one_way = source:chance(50),
  })
end

---Keeps the present faults for the duration of an outage.
function faults.prolong(cluster)
  cluster.lab:run(plan.pick_outage_duration(cluster.source))
end

---Restarts every seed node while the other nodes cannot reach them.
function faults.restart_isolated_seeds(cluster)
  local names = cluster:list_nodes()
  local seed_nodes = { compat.unpack(names, 1, cluster.plan.seed_node_count or #names) }
  cluster.lab:partition(seed_nodes)
  for _, name in ipairs(seed_nodes) do cluster:restart_node(name) end
end

---Cuts or restores a node's connection to the coordinator's store, or ends leases there early.
function faults.disrupt_store(cluster)
  local source, path = cluster.source, cluster.store_path
  local node = source:pick(cluster.lab:nodes())
  local kind = source:pick { "requests", "replies", "restore", "restore", "drop", "all" }
  if kind == "restore" then return file_store.heal(path) end
  if kind ~= "drop" then file_store.cut_off(path, node.name, kind == "replies" and kind or "requests") end
  if kind == "all" then cluster.lab:partition({ node.name }) end
  if kind == "drop" or kind == "all" then file_store.drop(path, source:chance(70) and node.address or nil) end
end

return faults
