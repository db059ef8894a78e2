-- Across TLS links to other processes on loopback, and through sharding.
local machine = require "bench.machine"
local measure = require "bench.measure"
local ms = require "moonstage"
local processes = require "moonstage.io"
local remote = require "moonstage.cluster.remote"
local stats = require "bench.stats"

---@type table<string, fun(n: integer): number>
local workloads = {}

local SECRET, BATCH_SIZE, WARM_UP, DEVICES = "only for the benchmark", 10000, 1000, 1000

local NODE = [[
  package.path, package.cpath = %q, %q
  local ms = require "moonstage"
  ms.configure { log_level = "off" }
  ms.cluster.join { name = %q, seeds = { %q }, secret = %q, roles = { "host" } }
  print("up")
  io.stdout:flush()
  require("moonstage.io").stdin():read_all()
  os.exit(0, false)
]]

---The node's process ends with the actor that started it.
---@param name string
local function start_node(name)
  local code = NODE:format(package.path, package.cpath, name, ms.cluster.status().address, SECRET)
  local process = processes.spawn { rawget(_G, "jit") and "luajit" or "lua5.4", "-e", code }
  measure.check("the node's word", "up", process.stdout:read_line(30))
  while not ms.lookup(name .. ":/system/remote", 1) do ms.sleep(0.01) end
end

---@param ... string The other nodes.
local function start_cluster(...)
  ms.cluster.join { name = "a", secret = SECRET }
  for _, name in ipairs { ... } do start_node(name) end
end

local function sink()
  local sum = 0
  return {
    add = function(value) sum = sum + value end,
    take = function()
      local taken = sum
      sum = 0
      return taken
    end,
    echo = function(value) return value end,
  }
end

---As the Erlang peer does: a sum is asked for after each batch.
---@param n integer
---@param sinks table[]
---@return number per_second
local function measure_tell_rate(n, sinks)
  local count = #sinks
  local function run_batch(size)
    for i = 1, size do sinks[i % count + 1]:tell("add", i) end
    local futures, sum = {}, 0
    for i = 1, count do futures[i] = sinks[i]:ask_async("take") end
    for i = 1, count do sum = sum + futures[i]:await(60) end
    measure.check("the sum", measure.sum_to(size), sum)
  end
  local size = math.min(n, count == 1 and BATCH_SIZE or 100 * count)
  local batches = measure.divide_work(n, size)
  run_batch(size)
  return measure.rate(batches * size, function()
    for _ = 1, batches do run_batch(size) end
  end)
end

function workloads.remote_tell(n)
  start_cluster("b")
  return measure_tell_rate(n, { ms.spawn { sink, node = "b" } })
end

function workloads.remote_call(n)
  start_cluster("b")
  local server, samples = ms.spawn { sink, node = "b" }, {}
  for i = 1, WARM_UP + n do
    local start = ms.now()
    measure.check("the reply", i, server:ask("echo", i))
    samples[math.max(i - WARM_UP, 1)] = ms.now() - start
  end
  return 1e6 * stats.median(samples)
end

---@param role? string
---@return moonstage.Ref
local function declare(role) return ms.cluster.sharded { sink, name = "sink", role = role } end

---Returns nothing, so that it can be called on another node.
local function host(role) declare(role) end

---@param make fun(i: integer): table
---@return table[]
local function create_many(make)
  local list = {}
  for i = 1, DEVICES do list[i] = make(i) end
  return list
end

---@param n integer
---@param node? string
---@return number
local function measure_entity_cost(n, node)
  local role = node and "host"
  if node then remote.call(node, host, role) end
  local sinks = declare(role)
  local plain = measure_tell_rate(n, create_many(function() return ms.spawn { sink, node = node } end))
  return plain / measure_tell_rate(n, create_many(function(i) return sinks:ref("device-" .. i) end))
end

function workloads.sharded_local(n)
  start_cluster()
  return measure_entity_cost(n)
end

function workloads.sharded_remote(n)
  start_cluster("b")
  return measure_entity_cost(n, "b")
end

---@param nodes string[]
---@param f function
---@return number
local function sum_over(nodes, f)
  local sum = 0
  for _, node in ipairs(nodes) do sum = sum + remote.call(node, f) end
  return sum
end

local function count_entities() return ms.cluster.services()[1].entities end

---@param n integer
---@param nodes string[]
---@return moonstage.Ref
local function populate(n, nodes)
  sum_over(nodes, function() return host() or 0 end)
  local sinks = declare()
  for id = 1, n do sinks:tell(id, "add", 1) end
  for id = math.max(n - DEVICES, 1), n do measure.check("an entity's sum", 1, sinks:ask_within(60, id, "take")) end
  while sum_over(nodes, count_entities) < n do ms.sleep(0.05) end
  return sinks
end

function workloads.sharded_memory(n)
  start_cluster("b", "c")
  local nodes = { "a", "b", "c" }
  local before = sum_over(nodes, machine.get_resident_bytes)
  populate(n, nodes)
  return (sum_over(nodes, machine.get_resident_bytes) - before) / n
end

---The time from a third node's declaration until it owns its shards and messages flow again.
function workloads.sharded_rebalance(n)
  start_cluster("b", "c")
  populate(n, { "a", "b" })
  local seconds = measure.seconds(function()
    remote.call("c", host)
    repeat
      ms.sleep(0.005)
      local service = ms.cluster.services()[1]
    until service.settled and service.owners.c
  end)
  local moved = 1 - sum_over({ "a", "b" }, count_entities) / n
  measure.check("that about a third moved", true, n < 10000 or math.abs(moved - 1 / 3) < 0.05)
  return 1e3 * seconds
end

return workloads
