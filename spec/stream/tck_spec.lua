-- Runs the Reactive Streams TCK on every source, operator and sink, and checks that it detects
-- violations.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"
local tck = require "moonstage.stream.tck"
local testing = require "moonstage.testing"

local identity, F = streams.identity, S.flow()

local function spawn_echo()
  return ms.spawn(function() return { echo = identity } end)
end

local function get_second(_, x) return x end
local function always() return true end
local function never() return false end
local function unwrap(list) return list[1] end

local function fill_and_get_source(queue_or_hub, n)
  S.range(1, n):run(queue_or_hub:sink())
  return queue_or_hub:source()
end

local function fail_and_get_source(queue_or_hub)
  queue_or_hub:fail("broken")
  return queue_or_hub:source()
end

local function raise() error("broken") end

-- Each entry is { name, create(n), create_failed }. `applies` is the number of applicable
-- scenarios, if it differs from the default.
local SOURCES = {
  { "from", function(n) return S.from(actors.range(1, n)) end, max_elements = 100 },
  { "range", function(n) return S.range(1, n) end, function() return S.failed("broken") end },
  { "empty", function() return S.empty() end, max_elements = 0, applies = 4 },
  { "iterate", function(n)
    return S.iterate(function() return function(_, i) return i < n and i + 1 or nil end, nil, 0 end)
  end, function() return S.iterate(raise) end },
  { "tick", function(n) return S.tick(0.001):take(n) end },
  { "future", function(n) return S.future(function() return spawn_echo():ask_async("echo", n > 0 and n or nil) end) end,
    function() return S.future(function() return spawn_echo():ask_async("unknown") end) end, max_elements = 1,
      applies = 8 },
  { "from_publisher", function(n) return S.from_publisher(streams.make_publisher(n)) end,
    function() return S.from_publisher(S.failed("broken")) end },
  { "resource", function(n)
    return S.resource { open = function() return { 0 } end, read = function(state)
      state[1] = state[1] + 1
      return state[1] <= n and state[1] or nil
    end }
  end, function() return S.resource { open = raise, read = identity } end },
  { "queue", function(n) return fill_and_get_source(S.queue(), n) end,
    function() return fail_and_get_source(S.queue()) end },
  { "hub", function(n) return fill_and_get_source(S.hub(), n) end, function() return fail_and_get_source(S.hub()) end },
  { "source ref", function(n) return (S.range(1, n):to_ref()) end,
    function() return (S.failed("broken"):to_ref()) end },
  { "fold", function(n) return S.range(1, 5):fold(0, streams.add):take(n) end,
    function() return S.failed("broken"):fold(0, streams.add) end, max_elements = 1, applies = 8 },
  { "merge of two", function(n) return S.range(1, n, 2):merge(S.range(2, n, 2)) end },
  { "concat of two", function(n) return S.range(1, math.min(n, 2)):concat(S.range(3, n)) end },
  { "recover", function(n) return S.failed("broken"):recover(function() return S.range(1, n) end) end },
  { "restart", function(n) return S.range(1, n):restart() end,
    function() return S.failed("broken"):restart { max_restarts = 2 } end },
}

local FLOWS = {
  { "flow", F },
  { "map", F:map(identity) },
  { "filter", F:filter(always) },
  { "take", F:take(math.huge) },
  { "drop", F:drop(0) },
  { "take_while", F:take_while(always) },
  { "drop_while", F:drop_while(never) },
  { "scan", F:scan(0, get_second):drop(1) },
  { "grouped", F:grouped(1):map(unwrap) },
  { "grouped_within", F:grouped_within(1, 10):map(unwrap) },
  { "sliding", F:sliding(1):map(unwrap) },
  { "flat_map of lists", F:flat_map(function(x) return { x } end) },
  { "flat_map of sources", F:flat_map(function(x) return S.from { x } end) },
  { "group_by", F:group_by(streams.is_even, F) },
  { "map_async", F:map_async(3, identity) },
  { "unordered map_async", F:map_async(3, identity, { ordered = false }) },
  { "ask", function() return F:ask(spawn_echo(), "echo", { parallelism = 2 }) end },
  { "throttle", F:throttle(1000) },
  { "conflate", F:conflate(function(list, x)
    list[#list + 1] = x
    return list
  end, function(x) return { x } end):flat_map(identity) },
  { "recover", F:recover(error) },
  { "restart", F:restart { max_restarts = 0 } },
  { "lines", F:map(function(x) return x .. "\n" end):lines():map(tonumber) },
  { "async", F:map(identity):async() },
  { "merge", F:merge(S.empty()) },
  { "concat", F:concat(S.empty()) },
  { "zip", F:zip(S.range(1, math.huge), identity) },
  { "broadcast", F:also_to(S.ignore()) },
  { "balance", F:balance(F:map(identity), 2) },
  { "a diamond", S.graph { S.inlet, S.broadcast(), { F, F:async() }, S.zip { with = identity }, S.outlet } },
  { "buffer", F:buffer(2) },
}
for _, overflow in ipairs { "drop_old", "drop_new", "drop_tail", "drop_all", "fail" } do
  FLOWS[#FLOWS + 1] = { "buffer with " .. overflow, F:take(100):buffer(100, overflow) }
end

local SINKS = {
  { "foreach", function() return S.foreach(identity) end },
  { "fold", function() return S.fold(0, streams.add) end },
  { "to_list", S.to_list },
  { "first", S.first },
  { "ignore", S.ignore },
  { "to_actor", function() return S.to_actor(spawn_echo(), "echo") end },
  { "to_resource", function() return S.to_resource { open = always, write = identity } end },
  { "to_subscriber", function() return S.to_subscriber(streams.make_subscriber(ms.self(), 5)) end },
  { "a sink ref", function() return (S.ignore():to_ref()) end },
  { "a hub's sink", function() return S.hub():sink() end },
  { "a queue's sink", function() return S.queue():sink() end },
}

describe("the TCK", function()
  -- Each scenario runs in its own actor, so all of them can share one system.
  setup(function() testing.start { threads = 2 } end)
  teardown(testing.stop)

  for _, case in ipairs(SOURCES) do
    it("passes the source " .. case[1], function()
      local passed = tck.verify(tck.publisher { create = case[2], failed = case[3], max_elements = case.max_elements })
      assert.equal(case.applies or case[3] and 22 or 21, passed)
    end)
  end

  for _, case in ipairs(FLOWS) do
    it("passes the operator " .. case[1], function()
      local flow = case[2]
      local function create() return (type(flow) == "function" and flow() or flow):processor() end
      assert.equal(36, (tck.verify(tck.processor { create = create })))
    end)
  end

  for _, case in ipairs(SINKS) do
    it("passes the sink " .. case[1], function()
      local make_sink = case[2]
      assert.equal(11, (tck.verify(tck.subscriber { create = function() return make_sink():subscriber() end })))
    end)
  end

  it("passes a hub in all 38 scenarios", function()
    local function create() return S.hub { ends_with_consumers = true }:processor() end
    local scenarios = tck.processor { create = create, multicast = true }
    assert.same({ 38, 0 }, { tck.verify(scenarios) })
  end)

  it("passes a publisher in plain Lua", function()
    assert.same({ 21, 1 }, { tck.verify(tck.publisher { create = streams.make_publisher }) })
  end)

  for defect, rule in pairs {
    ["exceeds demand"] = "1.1", ["never completes"] = "1.5", ["completes twice"] = "1.7", ["accepts nil"] = "1.9",
    recursive = "3.3", ["ignores cancel"] = "3.6", ["accepts 0"] = "3.9", ["retains subscriber"] = "3.13",
  } do
    it(("detects that a publisher violates rule %s"):format(rule), function()
      local scenarios = tck.publisher { create = function(n) return streams.make_publisher(n, defect) end }
      suite.assert_contains(("publisher %s: "):format(rule), actors.capture_error(tck.verify, scenarios))
    end)
  end

  it("detects each violation of a non-conforming subscriber", function()
    local function create()
      return {
        on_subscribe = function(self, subscription) self.subscription = subscription end,
        on_next = function() end,
        on_error = function() error("unexpected") end,
        on_complete = function(self) self.subscription:cancel() end,
      }
    end
    local report = actors.capture_error(tck.verify, tck.subscriber { create = create })
    for _, rule in ipairs { "2.1", "2.3", "2.5", "2.10", "2.13" } do
      suite.assert_contains("subscriber " .. rule .. ": ", report)
    end
    suite.assert_contains("cancel was called from within on_complete", report)
  end)

  it("reports why a scenario does not apply", function()
    local reasons = {}
    for _, scenario in ipairs(tck.publisher { create = S.empty, max_elements = 10 }) do
      if scenario.skipped then reasons[scenario.skipped] = true end
    end
    assert.same({ ["it needs the option 'failed'"] = true, ["it needs a stream of 20 elements"] = true }, reasons)
  end)
end)
