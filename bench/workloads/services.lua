-- Topics, the registry and clustered pools: on two real processes, and on a hundred simulated nodes.
local Lab = require "moonstage.lab"
local measure = require "bench.measure"
local ms = require "moonstage"

local MANY_NODES = 100

---@type table<string, fun(n: integer): number>
local workloads = {}

---@param options table
---@param work fun(lab: table): number
---@return number
local function run_in_lab(options, work)
  options.sample = false
  local lab = Lab.new(options)
  local result = work(lab)
  lab:close()
  return result
end

local function run_on_two_processes(work)
  return run_in_lab({ nodes = 2, real = true, timeout = 600 }, work)
end

local function adder(last)
  local sum = 0
  return {
    add = function(i, report_to)
      sum = sum + i
      if i == last then report_to:tell("sum", sum) end
    end,
  }
end

---@param n integer
---@param send fun(...: any)
local function measure_send_rate(n, send)
  return measure.rate(n, function()
    for i = 1, n - 1 do send("add", i) end
    send("add", n, ms.self())
    measure.check("the sum", measure.sum_to(n), ms.receive("sum", 600))
  end)
end

function workloads.topic_publish(n)
  return run_on_two_processes(function(lab)
    lab:on("b", function()
      ms.spawn(function()
        ms.cluster.subscribe("add")
        ms.parent():tell("ready")
        return adder(n)
      end)
      ms.receive("ready")
      ms.cluster.sync()
    end)
    return lab:on("a", function()
      ms.cluster.publish("first")
      return measure_send_rate(n, ms.cluster.publish)
    end)
  end)
end

function workloads.cluster_pool_tell(n)
  return run_on_two_processes(function(lab)
    return lab:on("a", function()
      local pool = ms.spawn(ms.cluster.pool { adder, n, here = false })
      pool:ask("add", 0)
      return measure_send_rate(n, function(...) pool:tell(...) end)
    end)
  end)
end

---@param announce string
local function announce_many(announce, prefix, n)
  for i = 1, n do ms.cluster[announce](prefix .. i) end
  ms.cluster.sync(600)
end

function workloads.topic_subscribe(n)
  return run_on_two_processes(function(lab)
    lab:on("a", ms.cluster.publish, "first")
    local rate = measure.rate(n, function() lab:on("b", announce_many, "subscribe", "topic ", n) end)
    lab:on("a", ms.cluster.publish, "topic " .. n, "last")
    measure.check("the message", "last", lab:on("b", ms.receive, "topic " .. n, 5))
    return rate
  end)
end

function workloads.registry_register(n)
  return run_on_two_processes(function(lab)
    lab:on("a", ms.cluster.find, "first")
    local rate = measure.rate(n, function() lab:on("b", announce_many, "register", "key ", n) end)
    measure.check("the services", 1, #lab:on("a", ms.cluster.find, "key " .. n))
    return rate
  end)
end

---N topics in all, and one publisher for them. The time is this process's, for all the nodes.
function workloads.topic_many_nodes(n)
  local each = measure.divide_work(n, MANY_NODES)
  return run_in_lab({ nodes = MANY_NODES }, function(lab)
    local nodes, start = lab:nodes(), os.clock()
    for _, node in ipairs(nodes) do lab:on(node.name, announce_many, "subscribe", node.name .. " ", each) end
    lab:on(nodes[1].name, function()
      for _, node in ipairs(nodes) do
        for i = 1, each do ms.cluster.publish(node.name .. " " .. i, i) end
      end
    end)
    for _, node in ipairs(nodes) do
      measure.check("the last message", each, lab:on(node.name, ms.receive, node.name .. " " .. each, 5))
    end
    return each * MANY_NODES / (os.clock() - start)
  end)
end

return workloads
