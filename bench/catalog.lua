-- What is measured, at which size and against what. Only data, so that it loads without moonstage.

---@class bench.Workload
---@field name string
---@field title string
---@field size integer The N of a full run.
---@field unit string A rate ends in "/s".
---@field topic string Its file in bench/workloads, or "native" for bench/native.c.
---@field peers? string[] Erlang's workloads; the best of them is compared.
---@field aside? string A further Erlang workload, which is shown but not compared.
---@field goal? string
---@field quick? integer The N of a quick run; a hundredth of `size` by default.
---@field once? boolean Slow and steady, so measured in the first round only.
---@field slow_on_one_scheduler? boolean Erlang with +S 1 is measured in the first round only.
---@field on_script? boolean Runs on the script's thread instead of in an actor.
---@field needs_preemption? boolean Not for LuaJIT, whose compiled loops cannot be interrupted.
---@field needs_bytes_each? integer Skipped unless this much memory is free for each of N.

local RESTART_PEERS = { "restart_spread", "restart_spread_plain" }

---@type bench.Workload[]
local workloads = {
  { name = "ring", title = "ring of 503", topic = "messaging",
    size = 1500000, unit = "hops/s", peers = { "ring" }, goal = "3x / 5x" },
  { name = "rings", title = "64 rings at once", topic = "messaging",
    size = 1600000, unit = "hops/s", peers = { "rings" }, goal = "3x / 5x" },
  { name = "pingpong", title = "ping-pong", topic = "messaging",
    size = 1000000, unit = "messages/s", peers = { "pingpong" }, goal = "2x / 3x" },
  { name = "call", title = "ask, against gen_server:call", topic = "messaging",
    size = 250000, unit = "calls/s", peers = { "call" }, goal = "4x" },
  { name = "fanin", title = "fan-in from 8 senders", topic = "messaging",
    size = 1600000, unit = "messages/s", peers = { "fanin" }, goal = "2x / 4x" },
  { name = "record", title = "five-field record", topic = "payloads",
    size = 600000, unit = "messages/s", peers = { "record" }, goal = "1x" },
  { name = "tree", title = "tree of thread-style actors", topic = "lifecycle",
    size = 1000000, unit = "actors/s", peers = { "tree" }, goal = "3x", slow_on_one_scheduler = true },
  { name = "timers_cancel", title = "timers, set and cancelled", topic = "timers",
    size = 500000, unit = "timers/s", peers = { "timers_cancel" }, goal = "3x" },
  { name = "timers_fire", title = "timers, fired", topic = "timers",
    size = 1000000, unit = "timers/s", peers = { "timers_fire" }, goal = "2x" },
  { name = "restart", title = "restarts", topic = "lifecycle",
    size = 50000, unit = "restarts/s", peers = RESTART_PEERS, goal = "2x" },
  { name = "restart_supervisor", title = "restarts under ms.supervisor", topic = "lifecycle",
    size = 50000, unit = "restarts/s", peers = RESTART_PEERS },
  { name = "idle", title = "memory of an idle actor", topic = "footprint", once = true,
    size = 1000000, unit = "bytes/actor", peers = { "idle" }, aside = "idle_hibernate", goal = "400 bytes" },
  { name = "remote_tell", title = "tells to another node", topic = "cluster",
    size = 3000000, unit = "messages/s", peers = { "remote_tell" }, aside = "remote_tell_tls", goal = "3x" },
  { name = "remote_call", title = "ask of another node, median", topic = "cluster",
    size = 20000, unit = "us", peers = { "remote_call" }, aside = "remote_call_tls", goal = "2x" },

  { name = "sharded_local", title = "cost of a tell to a sharded entity, in plain tells", topic = "cluster",
    size = 2000000, unit = "x", goal = "2x at most" },
  { name = "sharded_remote", title = "the same, on another node", topic = "cluster",
    size = 2000000, unit = "x", goal = "2x at most" },
  { name = "sharded_memory", title = "memory of entities on three nodes", topic = "cluster", once = true,
    size = 1000000, unit = "bytes/entity" },
  { name = "sharded_rebalance", title = "their rebalancing when the third joins", topic = "cluster", once = true,
    size = 1000000, unit = "ms" },
  { name = "parallel_children", title = "speed-up of four CPU-bound children", topic = "parallel",
    size = 32000000, unit = "x", goal = "1.8x on 2 cores" },
  { name = "parallel_pool", title = "speed-up of a pool of four", topic = "parallel",
    size = 32000000, unit = "x", goal = "1.8x on 2 cores" },
  { name = "script_ask", title = "ask from the script, median", topic = "latency",
    size = 20000, unit = "us", goal = "under 5", on_script = true },
  { name = "neighbour_ask", title = "ask beside a spinning actor, p99", topic = "latency", once = true,
    size = 200, quick = 10, unit = "ms", goal = "under 20", needs_preemption = true },
  { name = "neighbour_module", title = "ask beside an actor spinning in a module, p99", topic = "latency", once = true,
    size = 200, quick = 10, unit = "ms", goal = "under 20", needs_preemption = true },
  { name = "startup", title = "require and the first reply, median", topic = "latency",
    size = 11, quick = 3, unit = "ms", goal = "under 5", on_script = true },
  { name = "idle_cpu", title = "CPU of an idle system", topic = "footprint", once = true,
    size = 1000, quick = 100, unit = "%core", goal = "under 0.1" },
  { name = "idle_many", title = "memory, with ten times the idle actors", topic = "footprint", once = true,
    size = 10000000, unit = "bytes/actor", goal = "as for idle", needs_bytes_each = 600 },

  { name = "closures", title = "ring, handlers as closures", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "shared", title = "ring, one shared set", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "tags_2", title = "ring, 2 tags", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "tags_50", title = "ring, 50 tags", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "patterns", title = "ring, pattern cases", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "receive_tag", title = "ring, receive(tag)", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "receive_handlers", title = "ring, receive(handlers)", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "mix", title = "ring, 200 distinct behaviours", topic = "dispatch", size = 1000000, unit = "hops/s" },
  { name = "string_1k", title = "strings of 1 KB", topic = "payloads", size = 400000, unit = "messages/s" },
  { name = "string_1m", title = "strings of 1 MB", topic = "payloads", size = 1000, unit = "messages/s" },
  { name = "array_10k", title = "arrays of 10,000 numbers", topic = "payloads", size = 1000, unit = "messages/s" },
  { name = "pool_tell", title = "tells to a pool of four", topic = "parallel", size = 1000000, unit = "messages/s" },
  { name = "pool_ask", title = "asks of a pool of four", topic = "parallel", size = 250000, unit = "calls/s" },

  { name = "stream_fused", title = "fused map-filter-fold, in plain loops", topic = "streams",
    size = 10000000, unit = "x", goal = "under 3x" },
  { name = "stream_async", title = "stream across an async boundary", topic = "streams",
    size = 10000000, unit = "elements/s", goal = "10M on 5.4" },
  { name = "stream_nodes", title = "stream ref between two processes", topic = "streams",
    size = 5000000, unit = "elements/s", on_script = true },
  { name = "stream_flat", title = "growth of an endless stream into a slow sink", topic = "streams", once = true,
    size = 200000, unit = "MB", goal = "flat" },
  { name = "stream_flat_tcp", title = "the same over TCP", topic = "streams", once = true,
    size = 200000, unit = "MB", goal = "flat" },
  { name = "stream_flat_nodes", title = "the same between two processes", topic = "streams", once = true,
    size = 200000, unit = "MB", goal = "flat", on_script = true },

  { name = "topic_publish", title = "publishing to another process", topic = "services", once = true,
    size = 500000, unit = "messages/s", on_script = true },
  { name = "cluster_pool_tell", title = "tells to a pool in another process", topic = "services", once = true,
    size = 500000, unit = "messages/s", on_script = true },
  { name = "topic_subscribe", title = "subscribing, until another process knows", topic = "services", once = true,
    size = 100000, unit = "topics/s", on_script = true },
  { name = "registry_register", title = "registering, until another process knows", topic = "services", once = true,
    size = 100000, unit = "keys/s", on_script = true },
  { name = "topic_many_nodes", title = "topics set up and used on 100 simulated nodes", topic = "services",
    size = 100000, unit = "topics/s", on_script = true, once = true },

  { name = "c_ring", title = "ring of 503", topic = "native", size = 5000000, unit = "hops/s" },
  { name = "c_fanin", title = "fan-in from 8 senders", topic = "native", size = 4000000, unit = "messages/s" },
}

local catalog = { workloads = workloads }

---@param name? string
---@return bench.Workload?
function catalog.find(name)
  for _, workload in ipairs(workloads) do
    if workload.name == name then return workload end
  end
end

---@return string
function catalog.list_names()
  local names = {}
  for i, workload in ipairs(workloads) do names[i] = workload.name end
  return table.concat(names, " ")
end

return catalog
