-- `ms.cluster.metrics`: the load of each node. Sampling starts when some node requests the metrics. From then on each
-- node smooths its own samples, and sends them to the nodes that have requested them.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local system_actors = require "moonstage.cluster.system_actors"

local metrics = {}

---Seconds between samples.
metrics.SAMPLE_INTERVAL_SECONDS = 3

local HALF_LIFE_SECONDS, FIRST_SAMPLE_SECONDS = 12, 0.1
local NEWEST_SAMPLE_WEIGHT = 1 - 0.5 ^ (metrics.SAMPLE_INTERVAL_SECONDS / HALF_LIFE_SECONDS)
local SIMULATED = { seconds_per_turn = 0.001, bytes_per_actor = 1024, heap_max = 64 * 1024 * 1024 }

---The smoothed load of one node.
---@class moonstage.NodeMetrics
---@field name string The node's name.
---@field cpu number The busy fraction of the machine's processors, from 0 to 1.
---@field load number The machine's one-minute load average.
---@field cores integer The number of processors.
---@field heap number The resident bytes of the process.
---@field heap_max integer The memory of the machine, or the limit of the process's container.
---@field actors integer Live actors.
---@field capacity table<"heap"|"cpu"|"load"|"mix", number> The unused fraction of each resource; "mix" is their mean.

---A simulated node has one core, and fixed costs for each actor and each turn.
---@return table counters
local function read_counters()
  local actors, turns = 0, 0
  for _, vm in ipairs(core.vm_stats()) do
    actors, turns = actors + (vm.dispatcher and vm.actors or 0), turns + vm.turns
  end
  local counters = core.get_host_metrics() or {
    busy = turns * SIMULATED.seconds_per_turn, total = ms.now(), cores = 1,
    heap = actors * SIMULATED.bytes_per_actor, heap_max = SIMULATED.heap_max,
  }
  counters.actors = actors
  return counters
end

---@param used number
---@param available number
---@return number
local function get_unused_fraction(used, available)
  return available > 0 and math.max(0, 1 - used / available) or 1
end

---@param before table The counters at the previous sample.
---@param now table
---@param previous? moonstage.NodeMetrics
---@return moonstage.NodeMetrics
local function compute_sample(before, now, previous)
  local elapsed = now.total - before.total
  local demand = elapsed > 0 and math.max(0, now.busy - before.busy) / elapsed or 0
  local node = {
    cpu = math.min(1, demand), load = now.load or demand, heap = now.heap,
    cores = now.cores, heap_max = now.heap_max, actors = now.actors,
  }
  previous = previous or node
  for _, name in ipairs { "cpu", "load", "heap" } do
    node[name] = previous[name] + NEWEST_SAMPLE_WEIGHT * (node[name] - previous[name])
  end
  local heap, cpu, load = get_unused_fraction(node.heap, node.heap_max), get_unused_fraction(node.cpu, 1),
    get_unused_fraction(node.load, node.cores)
  node.capacity = { heap = heap, cpu = cpu, load = load, mix = (heap + cpu + load) / 3 }
  return node
end

---The behaviour of /system/metrics. A node has one entry.
---@package
---@async
---@return table handlers
function metrics.behaviour()
  local counters, own_sample = read_counters(), nil
  ms.sleep(FIRST_SAMPLE_SECONDS)
  local replica = require("moonstage.cluster.replication.replica").new { name = "metrics",
    start_remote = metrics.start }
  local handlers = replica.handlers
  function handlers.sample()
    local before = counters
    counters = read_counters()
    own_sample = compute_sample(before, counters, own_sample)
    replica:put("sample", own_sample)
  end
  function handlers.list()
    local reply_handle = ms.defer()
    replica:read(function()
      local list, uid = {}, core.cluster_status().uid
      for _, member in ipairs(core.cluster_members()) do
        local peer = replica.peers[member.uid]
        local node = member.uid == uid and own_sample or peer and peer.entries.sample
        if node then node.name, list[#list + 1] = member.name, node end
      end
      reply_handle:reply(list)
    end)
  end
  handlers.sample()
  ms.every(metrics.SAMPLE_INTERVAL_SECONDS, "sample")
  return handlers
end

---@package
---@return moonstage.Ref
function metrics.start()
  return system_actors.start("metrics", metrics.behaviour)
end

---Returns the latest metrics of each member that has sent any, oldest member first.
---@async
---@return moonstage.NodeMetrics[]
function metrics.list()
  return metrics.start():ask("list")
end

return metrics
