-- Two real processes over TLS, and the simulator.
local cases = require "bench.survey.cases"
local Lab = require "moonstage.lab"
local measure = require "bench.measure"
local ms = require "moonstage"

local list, case = cases.new()
local echo = cases.echo

---@param name string
---@param size integer
---@param on_a fun(n: integer, prepared: any): number
---@param on_b? fun(n: integer): any Runs first.
local function add_two_node_case(name, size, on_a, on_b)
  case(name, size, function(n)
    local lab = Lab.new { nodes = 2, real = true, sample = false, timeout = cases.TIMEOUT }
    local seconds = lab:on("a", on_a, n, on_b and lab:on("b", on_b, n))
    lab:close()
    return seconds
  end)
end

add_two_node_case("remote spawn", 1000, function(n)
  return measure.seconds(function() cases.ask_each(cases.spawn_many(n, { echo, node = "b" })[n], 1) end)
end)

add_two_node_case("remote lookup", 1000, function(n)
  return measure.seconds(function()
    for _ = 1, n do assert(ms.lookup("b:/user/echo")) end
  end)
end, function() ms.spawn { echo, name = "echo" } end)

add_two_node_case("remote watch and stop", 5000, function(n, refs)
  return measure.seconds(function()
    for _, ref in ipairs(refs) do
      ms.watch(ref)
      ref:stop()
    end
    cases.receive(n, "terminated")
  end)
end, function(n) return cases.spawn_many(n, echo) end)

local function singleton() return ms.cluster.singleton { echo, name = "echo" } end
add_two_node_case("ask a remote singleton", 2000, function(n) return cases.ask_each(singleton(), n) end, singleton)

local function sharded() return ms.cluster.sharded { echo, name = "echo" } end
add_two_node_case("sharded entities, started", 10000, function(n)
  local entities = sharded()
  return cases.ask_all(n, function(i) return entities:ref(i) end)
end, sharded)

add_two_node_case("publish to a remote subscriber", 50000, function(n, subscriber)
  return measure.seconds(function()
    for i = 1, n do ms.cluster.publish("count", i, i == n and ms.self() or nil) end
    measure.check("the subscriber", subscriber, ms.receive("all", cases.TIMEOUT))
  end)
end, function()
  local subscriber = ms.spawn(function()
    ms.cluster.subscribe("count")
    return { echo = function() end, count = function(_, last) if last then last:tell("all", ms.self()) end end }
  end)
  subscriber:ask("echo")
  ms.cluster.sync()
  return subscriber
end)

case("simulated lab, nodes started", 10, function(n)
  Lab.new { nodes = n }:close()
end)

case("simulated lab of 5 nodes, virtual seconds", 600, function(n)
  local lab = Lab.new { nodes = 5 }
  local seconds = measure.seconds(function() lab:run(n) end)
  lab:close()
  return seconds
end)

return list
