-- Pools, groups, entities, and proxies such as breakers.
local cases = require "bench.survey.cases"
local measure = require "bench.measure"
local ms = require "moonstage"

local list, case = cases.new()
local echo = cases.echo

---@param name string
---@param size integer
---@param create_spec fun(n: integer): moonstage.Spec
local function add_ask_case(name, size, create_spec)
  case(name, size, function(n) return cases.ask_each(ms.spawn(create_spec(n)), n) end)
end

for _, route in ipairs { "round_robin", "random", "smallest_mailbox", "first_reply" } do
  add_ask_case("ask a pool of 8, " .. route, 20000, function() return ms.pool { echo, size = 8, route = route } end)
end
add_ask_case("ask a pool of 8, consistent_hash", 20000, function()
  return ms.pool { echo, size = 8, route = "consistent_hash", key = 2 }
end)
add_ask_case("ask a pool of 8, route function", 20000, function()
  return ms.pool { echo, size = 8, route = function(routees, _, i) return i % #routees + 1 end }
end)
add_ask_case("ask an elastic pool", 20000, function() return ms.pool { echo, min = 1, max = 8 } end)
add_ask_case("ask a hash group of N / 100", 10000, function(n)
  return ms.group { cases.spawn_many(math.floor(n / 100), echo), route = "consistent_hash", key = 2 }
end)
add_ask_case("ask through a breaker", 20000, function() return ms.breaker { echo } end)
add_ask_case("ask through a throttle", 20000, function() return ms.throttle { echo, max_latency = 1 } end)

case("workers of a pool, started", 2000, function(n)
  local pool = ms.spawn(ms.pool { echo, size = n })
  cases.ask_all(n, function() return pool end)
end)

case("entities, started", 10000, function(n)
  local entities = ms.spawn(ms.entities { echo })
  return cases.ask_all(n, function(i) return entities:ref(i) end)
end)

case("entities, started and passivated", 10000, function(n)
  local entities = ms.spawn(ms.entities { function(_, script)
    ms.on_stop(function() script:tell("stopped", true) end)
    return { visit = function() ms.passivate() end }
  end, ms.self() })
  for i = 1, n do entities:tell(i, "visit") end
  cases.receive(n, "stopped")
end)

case("breaker around a function", 100000, function(n)
  local breaker = ms.breaker {}
  for i = 1, n do measure.check("the result", i, breaker:call(math.abs, -i)) end
end)

case("retry, succeeding", 50000, function(n)
  for i = 1, n do measure.check("the result", i, ms.retry(math.abs, -i)) end
end)

case("gather, requests", 10000, function(n)
  local requests, server = {}, ms.spawn(echo)
  for i = 1, n do requests[i] = { server, "echo", i } end
  measure.check("the last echo", n, ms.gather(requests, cases.TIMEOUT)[n])
end)

return list
