-- Each source, operator, sink and junction of moonstage.stream, for bench/survey.lua. A unit is an element, unless the
-- name says what else grows.
local S = require "moonstage.stream"
local measure = require "bench.measure"
local ms = require "moonstage"

local F, sum_to = S.flow(), measure.sum_to

local function same(x) return x end
local function always() return true end
local function never() return false end
local function add(a, b) return a + b end
local function second(_, x) return x end
local function length(list) return #list end
local function echo() return { echo = same } end

local SUM = S.fold(0, add)

local function numbers(n)
  local list = {}
  for i = 1, n do list[i] = i end
  return list
end

local cases = {}

---@param name string
---@param size integer
---@param total fun(n: integer): number Does the work, and gives a sum that `expected` predicts.
---@param expected? fun(n: integer): number The sum of 1 to n by default.
local function case(name, size, total, expected)
  cases[#cases + 1] = {
    name = name, size = size, run = function(n) measure.check("the sum", (expected or sum_to)(n), total(n)) end,
  }
end

local function source(name, size, make, expected)
  case(name, size, function(n) return make(n):run(SUM):await() end, expected)
end

local function flow(name, size, blueprint, expected)
  source(name, size, function(n) return S.range(1, n):via(blueprint) end, expected)
end

local function with_actor(behaviour, use)
  local ref = ms.spawn(behaviour)
  local result = use(ref)
  ref:stop()
  return result
end

-- Sources

source("S.range", 500000, function(n) return S.range(1, n) end)
source("S.from", 100000, function(n) return S.from(numbers(n)) end)

local function iterated(n)
  return S.iterate(function() return function(_, i) return i < n and i + 1 or nil end, nil, 0 end)
end

source("S.iterate", 300000, iterated)
source("S.iterate into a buffer", 20000, function(n) return iterated(n):buffer(64) end)
source("S.resource", 5000, function(n)
  return S.resource { open = function() return { 0 } end, read = function(state)
    state[1] = state[1] + 1
    return state[1] <= n and state[1] or nil
  end }
end)
source("S.from_publisher", 10000, function(n) return S.from_publisher(S.range(1, n)) end)
source("source:to_ref", 300000, function(n) return (S.range(1, n):to_ref()) end)
case("S.future, each in a stream", 700, function(n)
  return with_actor(echo, function(ref)
    local function asking(x) return S.future(function() return ref:ask_async("echo", x) end) end
    return S.range(1, n):flat_map(asking):run(SUM):await()
  end)
end)
case("a stream, started and finished", 300, function(n)
  local sum = 0
  for i = 1, n do sum = sum + S.range(i, i):map(same):run(SUM):await() end
  return sum
end)

-- Operators

flow("map", 300000, F:map(same))
flow("filter", 300000, F:filter(always))
flow("take and drop", 300000, F:take(math.huge):drop(0))
flow("take_while and drop_while", 200000, F:take_while(always):drop_while(never))
flow("scan", 300000, F:scan(0, second))
flow("grouped(100)", 300000, F:grouped(100):map(length), same)
flow("grouped_within(100)", 100000, F:grouped_within(100, 60):map(length), same)
flow("sliding(4)", 50000, F:sliding(4):map(length), function(n) return 4 * (n - 3) end)
flow("flat_map to a list", 20000, F:flat_map(function(x) return { x } end))
flow("flat_map to lists of 100", 200000, F:grouped(100):flat_map(same))
flow("flat_map to a source", 1000, F:flat_map(function(x) return S.range(x, x) end))
source("flat_map, n sources at once", 1000, function(n)
  return S.range(1, n):flat_map(function(x) return S.range(x, x) end, { parallelism = n })
end)
flow("group_by, 16 keys", 30000, F:group_by(function(x) return x % 16 end, F:map(same)))
source("group_by, n keys", 1000, function(n)
  return S.range(1, n):group_by(same, F:fold(0, add), { max_groups = n })
end)
flow("map_async(4)", 5000, F:map_async(4, same))
flow("map_async(4), unordered", 5000, F:map_async(4, same, { ordered = false }))
source("map_async(n)", 2000, function(n) return S.range(1, n):map_async(n, same) end)
case("ask, 16 at once", 5000, function(n)
  return with_actor(echo, function(ref)
    return S.range(1, n):ask(ref, "echo", { parallelism = 16 }):run(SUM):await()
  end)
end)
flow("buffer(64)", 100000, F:buffer(64))
source("buffer(n), full", 100000, function(n) return S.range(1, n):buffer(n):async { buffer = 256 } end)
flow("buffer(64, drop_old)", 100000, F:buffer(64, "drop_old"))
flow("throttle", 50000, F:throttle(1e12))
flow("conflate", 50000, F:conflate(add))
flow("recover", 100000, F:recover(error))
flow("restart", 30000, F:restart())
source("lines", 50000, function(n)
  local chunk = (("x"):rep(39) .. "\n"):rep(1000)
  return S.range(1, n / 1000):map(function() return chunk end):lines():map(length)
end, function(n) return 39 * n end)
source("lines, one of n chunks", 20000, function(n)
  return S.range(1, n):map(function() return "0123456789" end):lines { limit = 10 * n }:map(length)
end, function(n) return 10 * n end)
source("async", 200000, function(n) return S.range(1, n):async() end)
source("async, records", 20000, function(n)
  return S.range(1, n):map(function(i) return { id = i, name = "sensor" } end):async():map(function(r) return r.id end)
end)
source("n steps in a row, 5,000 elements", 90, function(n)
  local chain = S.range(1, 5000)
  for _ = 1, n do chain = chain:map(same) end
  return chain
end, function() return sum_to(5000) end)

-- Junctions

source("merge", 100000, function(n) return S.range(1, n, 2):merge(S.range(2, n, 2)) end)
source("concat", 100000, function(n) return S.range(1, n / 2):concat(S.range(n / 2 + 1, n)) end)
source("zip", 30000, function(n) return S.range(1, n):zip(S.range(1, n), second) end)
flow("also_to", 100000, F:also_to(S.ignore()))
flow("broadcast and merge", 50000, S.graph { S.inlet, S.broadcast(), { F, F }, S.merge(), S.outlet },
  function(n) return 2 * sum_to(n) end)
flow("balance(4)", 30000, F:balance(F:map(same), 4))
source("balance(n), 100 elements each", 50, function(n) return S.range(1, 100 * n):balance(F:map(same), n) end,
  function(n) return sum_to(100 * n) end)
source("broadcast to n actors, 100 elements", 50, function(n)
  local branches = {}
  for i = 1, n do branches[i] = F:fold(0, add):async() end
  return S.graph { S.range(1, 100), S.broadcast(), branches, S.merge(), S.outlet }
end, function(n) return n * sum_to(100) end)

-- Sinks

case("S.to_list", 200000, function(n) return #S.range(1, n):run(S.to_list()):await() end, same)
case("S.to_actor", 5000, function(n)
  local function summing()
    local sum = 0
    return { add = function(x) sum = sum + x end, sum = function() return sum end }
  end
  return with_actor(summing, function(ref)
    S.range(1, n):run(S.to_actor(ref, "add")):await()
    return ref:ask("sum")
  end)
end)
case("S.to_resource", 100000, function(n)
  return S.range(1, n):run(S.to_resource {
    open = function() return { 0 } end,
    write = function(state, x) state[1] = state[1] + x end,
    close = function(state) return state[1] end,
  }):await()
end)
case("S.to_subscriber", 50000, function(n)
  local script, sum = ms.self(), 0
  S.range(1, n):subscribe {
    on_subscribe = function(_, subscription) subscription:request(math.huge) end,
    on_next = function(_, x) sum = sum + x end,
    on_error = error,
    on_complete = function() script:tell("sum", sum) end,
  }:await()
  return (ms.receive("sum"))
end)

-- Queues and hubs

---Attaches the consumers, lets `feed` fill the queue or hub, and returns the sum of all that they got.
local function exchange(make, consumers, feed)
  local hot, futures, sum = make { wait_for = consumers }, {}, 0
  for i = 1, consumers do futures[i] = hot:source():run(SUM) end
  feed(hot)
  for _, future in ipairs(futures) do sum = sum + future:await() end
  hot:stop()
  return sum
end

local function create_offer_feed(n)
  return function(hot)
    ms.spawn(function()
      for i = 1, n do hot:offer(i) end
      hot:complete()
    end)
  end
end

local function create_stream_feed(n)
  return function(hot) S.range(1, n):run(hot:sink()) end
end

case("queue:offer", 2000, function(n) return exchange(S.queue, 1, create_offer_feed(n)) end)
case("queue:sink", 30000, function(n) return exchange(S.queue, 1, create_stream_feed(n)) end)
case("hub, 4 consumers", 30000, function(n) return exchange(S.hub, 4, create_stream_feed(n)) / 4 end)
case("hub, n consumers of 100 elements", 100, function(n) return exchange(S.hub, n, create_stream_feed(100)) end,
  function(n) return n * sum_to(100) end)
case("queue, n consumers of 10 offers", 100, function(n) return exchange(S.queue, n, create_offer_feed(10 * n)) end,
  function(n) return sum_to(10 * n) end)
case("queue, n producers of 10 elements", 100, function(n)
  local queue = S.queue { ends_with_producers = false }
  for _ = 1, n do S.range(1, 10):run(queue:sink()) end
  return queue:source():take(10 * n):run(SUM):await()
end, function(n) return n * sum_to(10) end)

return cases
