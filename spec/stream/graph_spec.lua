-- Stream graphs and their junctions.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local collect, get_failure, range = streams.collect, streams.get_failure, actors.range
local F, ENDLESS, SUM = S.flow(), S.range(1, math.huge), S.fold(0, streams.add)

local function plus(n)
  return F:map(function(x) return x + n end):named("plus " .. n)
end

local function sorted(values)
  table.sort(values)
  return values
end

describe("a graph", function()
  setup(function() testing.start { threads = 2 } end)
  teardown(testing.stop)
  after_each(function()
    for _, child in ipairs(ms.children()) do child:kill() end
  end)

  it("can be written in one row or in several", function()
    local source, f1, f2, f3, f4, sink = S.range(1, 2), plus(10), plus(100), plus(1000), plus(200), S.to_list()
    local split, join = S.broadcast(2), S.merge(2)
    for _, graph in ipairs {
      S.graph { source, f1, S.broadcast(), { f2, f4 }, S.merge(), f3, sink },
      S.graph({ source, f1, split, f2, join, f3, sink },
              {             split, f4, join           }),
    } do
      assert.same({ 1111, 1112, 1211, 1212 }, sorted(graph:run():await()))
    end
  end)

  it("returns the results of several sinks by name or index, from any actor", function()
    local sinks = { SUM:named("sum"):async(), { plus(1), S.to_list() }, S.first() }
    local graph = S.graph { S.range(1, 3), S.broadcast(), sinks }
    assert.same({ sum = 6, [2] = { 2, 3, 4 }, [3] = 1 }, graph:run():await())
    assert.equal(6, S.graph { S.range(1, 3), SUM:named("alone") }:run():await())
  end)

  it("is a source, a flow or a sink if it has an inlet or an outlet", function()
    local source = S.graph { { S.from { 1 }, S.from { 2 }, S.from { 3 } }, S.concat(), S.outlet }
    local flow = S.graph { S.inlet, S.broadcast(), { F, plus(10) }, S.zip { with = streams.add }, S.outlet }
    local sink = S.graph { S.inlet, S.broadcast(), { SUM, S.to_list() } }
    assert.same({ 42, { 12, 14, 16 } }, source:via(flow):run(sink):await())
  end)

  it("may have a cycle", function()
    local join, split = S.merge(), S.broadcast { eager_cancel = true }
    local powers = S.graph({ S.from { 1 }, join, split, S.outlet },
                           { split, F:map(streams.double):buffer(1, "drop_old"), join })
    assert.same({ 1, 2, 4, 8, 16 }, collect(powers:take(5)))
  end)

  local split = S.broadcast(3, { name = "split" })
  for expected, rows in pairs {
    ["output 3 of the junction 'split' at row 1, item 2 is not connected"] = { { ENDLESS, split, { SUM, SUM } } },
    ["input 2 of the junction 'zip' at row 1, item 2 is not connected"] = { { ENDLESS, S.zip(2), SUM } },
    ["the output of the flow 'plus 1' at row 2, item 2 is not connected"] =
      { { ENDLESS, split, { SUM, SUM } }, { split, plus(1) } },
    ["the input of the sink 'fold' at row 2, item 1 is not connected"] = { { ENDLESS, SUM }, { SUM } },
    ["the source 'empty' at row 1, item 1 has 1 output, but 2 are connected"] = { { S.empty(), { SUM, SUM } } },
    ["the sink 'fold' at row 1, item 2 has 0 outputs, but 1 is connected"] = { { ENDLESS, SUM, SUM } },
    ["2 branches lead into 3 at row 1, item 2"] = { { { ENDLESS, ENDLESS }, { SUM, SUM, SUM } } },
    ["row 1, item 2 must be a source, a flow, a sink, a junction or a list of branches, got a function"] =
      { { ENDLESS, S.merge, SUM } },
    ["two sinks are named 'x'"] = { { ENDLESS, S.balance(), { SUM:named("x"), SUM:named("x") } } },
    ["row 1 has a hole"] = { { ENDLESS, nil, SUM } },
  } do
    it("is rejected before it runs: " .. expected, function()
      suite.assert_contains(expected, actors.capture_error(S.graph, actors.unpack(rows)))
    end)
  end

  it("prints as Mermaid, with its actors", function()
    local graph = S.graph { S.range(1, 9), S.broadcast(), { plus(1):async { node = "b" }, F }, S.merge(), S.outlet }
    assert.equal(table.concat({
      "flowchart LR", '  n1(["range(1, 9)"])', '  n2{{"broadcast"}}', '  n4{{"merge"}}', '  n5(("out"))',
      '  subgraph a1 ["async on b"]', '    n3["plus 1"]', "  end",
      "  n1 --> n2", "  n2 -.-> n3", "  n2 --> n4", "  n3 -.-> n4", "  n4 --> n5",
    }, "\n"), tostring(graph))
  end)

  it("keeps a name as text in Mermaid", function()
    suite.assert_contains('["#34;]#10;#60;b#62;#35;#37;#37;"]', plus(1):named('"]\n<b>#%%'):mermaid())
  end)

  describe("with broadcast", function()
    it("runs at the rate of the slowest branch", function()
      local counter = streams.spawn_counter()
      local slow = S.to_subscriber(streams.make_subscriber(testing.probe().ref, 3))
      S.graph { streams.count_emitted(counter), S.broadcast(), { S.ignore(), slow } }:run()
      testing.settle()
      assert.equal(3, counter:ask("get"))
    end)

    it("continues when one branch cancels, unless eager_cancel is set", function()
      local function run(options)
        return S.graph { S.range(1, 5000), S.broadcast(options), { F:take(0):to(SUM), SUM } }:run():await()
      end
      assert.same({ 0, 12502500 }, run())
      assert.same({ 0, 0 }, run { eager_cancel = true })
    end)

    it("fails as a whole, and ends, when one sink fails", function()
      local failing = F:map(streams.fail_at(9)):to(SUM)
      local future, ref = S.graph({ ENDLESS, S.broadcast(), { failing:async(), SUM } },
                                  { S.tick(1):async(), SUM:async() }):start()
      ms.watch(ref)
      assert.equal("bad 9", actors.capture_error(future.await, future).error)
      assert.equal(ref, (ms.receive("terminated", 1)))
      assert.equal("bad 9", get_failure(ENDLESS:also_to(failing)).error)
    end)

    it("lets a branch recover without affecting the others", function()
      local recovering = F:map(streams.fail_at(2)):recover(function() return 100 end):to(SUM)
      assert.same({ 101, 6 }, S.graph { S.range(1, 3), S.broadcast(), { recovering, SUM } }:run():await())
    end)

    it("has a result only once a side sink has finished", function()
      local started_at = ms.now()
      assert.same({ 1, 2 }, collect(S.range(1, 2):also_to(S.foreach(streams.delay(3)):async())))
      suite.assert_elapsed(6, ms.now() - started_at)
    end)

    it("waits for a side sink of an inner stream too, and fails with it", function()
      local function inner(f)
        return S.range(1, 2):flat_map(function(x) return S.from { x }:also_to(S.foreach(f):async()) end)
      end
      local started_at = ms.now()
      assert.same({ 1, 2 }, collect(inner(streams.delay(40))))
      suite.assert_elapsed(80, ms.now() - started_at)
      assert.equal("bad 2", get_failure(inner(function(x) streams.fail_at(2)(streams.delay(1)(x)) end)).error)
    end)
  end)

  describe("with merge", function()
    it("keeps each input's order, and starves none", function()
      local actual, evens = collect(S.range(1, math.huge, 2):merge(S.range(2, math.huge, 2)):take(4000)), {}
      for _, x in ipairs(actual) do evens[#evens + 1] = x % 2 == 0 and x / 2 or nil end
      assert.same(range(1, #evens), evens)
      assert.is_true(#evens > 1000 and #evens < 3000)
    end)

    it("completes with its first input if eager_complete is set, and fails with any input", function()
      assert.same({ 1, 2 }, collect(S.tick(1):take(2):merge(S.tick(60), { eager_complete = true })))
      assert.equal("x", get_failure(S.tick(60):merge(S.failed("x"))).error)
    end)
  end)

  it("with zip completes immediately when an input is exhausted", function()
    assert.same({}, collect(S.tick(1e6):zip(S.empty())))
  end)

  describe("with balance", function()
    it("sends each element to one branch, and loses none to a branch that cancels", function()
      local results = S.graph { S.range(1, 100), S.balance(), { F:take(3):to(S.to_list()), S.to_list() } }:run():await()
      assert.equal(3, #results[1])
      for _, x in ipairs(results[1]) do table.insert(results[2], x) end
      assert.same(range(1, 100), sorted(results[2]))
    end)

    it("loses and repeats nothing over many branches, nor does broadcast", function()
      local branches = {}
      for i = 1, 20 do branches[i] = i % 2 == 0 and F:take(i * 20):async() or F:map(streams.identity) end
      local copies = collect(S.graph { S.range(1, 500), S.broadcast(), branches, S.merge(), S.outlet })
      assert.equal(10 * 500 + 110 * 20, #copies)
      assert.same(range(1, 3000), sorted(collect(S.range(1, 3000):balance(F:map(streams.identity), 20))))
    end)

    it("can wait until every branch has demand", function()
      local late, early = testing.probe(), testing.probe()
      S.graph { ENDLESS, S.balance { wait_for_all = true },
        { S.to_subscriber(streams.make_subscriber(early.ref, 1)), S.to_subscriber(late.ref) } }:run()
      early:expect("on_subscribe")
      early:expect_none()
      select(2, late:expect("on_subscribe")):request(1)
      early:expect("on_next")
    end)

    it("distributes slow work evenly over actors", function()
      local started_at = ms.now()
      assert.same(range(1, 40), sorted(collect(S.range(1, 40):balance(F:map(streams.delay(1)), 4))))
      suite.assert_elapsed(10, ms.now() - started_at)
    end)

    it("sends fewer elements to a slow branch", function()
      local function worker(seconds) return F:map(streams.delay(seconds)):to(S.to_list()):async() end
      local results = S.graph { S.range(1, 110), S.balance(), { worker(1), worker(10) } }:run():await()
      assert.is_true(#results[2] <= 12)
    end)
  end)
end)
