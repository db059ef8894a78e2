-- Running streams: life cycle, async boundaries, queues, hubs and stream refs.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local collect, get_failure, range = streams.collect, streams.get_failure, actors.range
local F, ENDLESS, SUM = S.flow(), S.range(1, math.huge), S.fold(0, streams.add)

local function await_error(future)
  return actors.capture_error(future.await, future, 600)
end

local function record_actor(visited)
  visited[#visited + 1] = ms.self()
  return visited
end

describe("a running stream", function()
  suite.use_fresh_system("virtual")

  it("has a real future, with no default timeout", function()
    local future = S.tick(100):take(2):run(SUM)
    assert.equal("timeout", actors.capture_error(future.await, future, 1).code)
    assert.equal(3, future:await())
    S.tick(100):run(S.first()):pipe("first")
    assert.same({ true, 1 }, { ms.receive("first") })
    assert.same({ 1, 3 }, (ms.await_all { S.range(1, 1):run(SUM), S.range(1, 2):run(SUM) }))
  end)

  it("runs in one actor, unless it has an async boundary", function()
    local upstream = S.from { {} }:map(record_actor):buffer(1):map(record_actor):async()
    local visited = collect(upstream:map(record_actor):via(F:map(record_actor):async()):map(record_actor))[1]
    assert.same({ true, false, false, true },
      { visited[1] == visited[2], visited[2] == visited[3], visited[3] == visited[4], visited[3] == visited[5] })
  end)

  it("leaves no actor and no dead letter, however it ends", function()
    ms.subscribe("dead_letter")
    local long = F:async():map_async(2, streams.identity):balance(F:map(streams.identity), 2):async()
    assert.equal(5000, #collect(S.range(1, 5000):via(long)))
    assert.equal(9, #collect(ENDLESS:via(long):take(9)))
    assert.equal("bad 99", get_failure(ENDLESS:map(streams.fail_at(99)):via(long)).error)
    assert.equal("bad 99", get_failure(ENDLESS:via(long):map(streams.fail_at(99))).error)
    testing.settle()
    assert.same({ {}, {} }, { ms.children(), actors.drain() })
  end)

  it("stops a segment that is waiting in a user function and cannot see the cancellation", function()
    local stuck = S.iterate(function()
      return function(_, i) return i < 1 and 1 or ms.sleep(1e6) end, nil, 0
    end):async()
    for _, source in ipairs { stuck, S.from { 1 }:flat_map(function() return stuck end) } do
      assert.equal(1, source:run(S.first()):await(1))
      testing.advance(40)
      assert.same({}, ms.children())
    end
  end)

  it("fails with the raised value and its traceback", function()
    local err = get_failure(ENDLESS:map(function(x) return x + {} end):async())
    assert.equal("failed", err.code)
    suite.assert_contains("run_spec.lua", err.traceback)
    assert.same({ id = 7 }, get_failure(ENDLESS:map(function() error { id = 7 } end):async()).error)
    assert.equal("failed", get_failure(ENDLESS:map(function() error { coroutine.create(print) } end):async()).code)
    assert.equal("failed", get_failure(ENDLESS:map(function() error() end):async()).code)
  end)

  it("ends with the actor that ran it, and notifies its subscriber", function()
    local probe = testing.probe()
    local owner = ms.spawn(function()
      S.tick(1):async():subscribe(streams.make_subscriber(probe.ref, 1))
      return {}
    end)
    probe:expect("on_subscribe")
    probe:expect("on_next", 1)
    owner:stop()
    probe:expect("on_error", { code = "dead" })
    testing.settle()
    assert.same({ probe.ref }, ms.children())
  end)

  for _, method in ipairs { "stop", "kill" } do
    it(("fails after ref:%s(), though it never waits"):format(method), function()
      local test_actor = ms.self()
      local future, ref = ENDLESS:async():start(S.foreach(function(x)
        if x == 5000 then test_actor:tell("running") end
      end), { name = "busy" })
      ms.receive("running")
      assert.equal("/user/busy", ref:path())
      ref[method](ref)
      assert.equal("dead", await_error(future).code)
    end)
  end

  it("fails if one of its actors is killed", function()
    for _, graph in ipairs { S.tick(1):async { name = "part" }:to(SUM), S.tick(1):to(SUM:async { name = "part" }) } do
      local future, ref = graph:start()
      ms.lookup(ref:path() .. "/part", 1):kill()
      assert.equal("dead", await_error(future).code)
    end
  end)

  it("fails if one of its actors cannot start", function()
    suite.assert_contains("nowhere",
      get_failure(ENDLESS:async():async():map(streams.identity):async { dispatcher = "nowhere" }))
    testing.settle()
    assert.same({}, ms.children())
  end)

  describe("across an async boundary", function()
    local function measure_read_ahead(element, options)
      local counter, probe = streams.spawn_counter(), testing.probe()
      streams.count_emitted(counter):map(element):async(options):subscribe(streams.make_subscriber(probe.ref, 300))
      testing.settle()
      return counter:ask("get") - 300
    end

    it("limits its read-ahead by count, by bytes, and by the buffer option", function()
      assert.is_true(measure_read_ahead(streams.identity) <= 4096)
      assert.is_true(measure_read_ahead(function() return { text = ("x"):rep(2 ^ 16) } end) <= 32)
      assert.is_true(measure_read_ahead(streams.identity, { buffer = 5 }) <= 5)
    end)

    it("keeps to its bound in bytes when the elements grow", function()
      local function make_growing_element(x) return x < 20000 and "" or ("x"):rep(2 ^ 17) end
      local function hang(page) return #page > 0 and ms.sleep(1e6) end
      for _, sink in ipairs { S.foreach(hang):async(), S.to_resource { open = function() end, write = function(_, page)
        hang(page)
      end } } do
        local counter = streams.spawn_counter()
        local _, ref = streams.count_emitted(counter):map(make_growing_element):start(sink)
        testing.advance(1)
        assert.is_true(counter:ask("get") - 20000 < 100)
        ref:kill()
      end
    end)

    it("reads little ahead of a slow sink", function()
      local counter = streams.spawn_counter()
      streams.count_emitted(counter):async():run(S.foreach(streams.delay(1)))
      testing.advance(99.5)
      assert.is_true(counter:ask("get") <= 102)
    end)

    it("sends elements and demand in batches", function()
      local handled = S.range(1, 1e5):async():fold(0, streams.add):map(function()
        return ms.stats(ms.self()).handled
      end):run(S.first()):await()
      assert.is_true(handled < 500)
    end)

    it("overlaps two slow stages", function()
      local started_at = ms.now()
      collect(S.range(1, 10):map(streams.delay(1)):async():map(streams.delay(1)))
      suite.assert_elapsed(11, ms.now() - started_at)
    end)

    it("splits a batch that is too large for one message", function()
      testing.start { threads = 2, max_mailbox_bytes = 2 ^ 20 }
      -- The large field is nested deeper than the sender inspects when it estimates an element's
      -- size.
      local function page(x) return { { { { x > 3000 and x < 3012 and ("x"):rep(100000) or "" } } } } end
      local total = S.fold(0, function(n, element) return n + #element[1][1][1][1] end)
      assert.equal(1100000, S.range(1, 3400):map(page):async():run(total):await())
    end)
  end)

  for _, name in ipairs { "an async boundary", "other stages" } do
    it("holds no element back from " .. name .. " while its iterator waits", function()
      local source = S.iterate(function()
        return function(_, i) return i < 3000 and i + 1 or ms.receive("never") end, nil, 0
      end)
      local test_actor = ms.self()
      source = name == "other stages" and source:recover(error):buffer(4):merge(S.empty()) or source:async()
      source:run(S.foreach(function(x)
        if x == 3000 then test_actor:tell("last", x) end
      end))
      assert.equal(3000, (ms.receive("last", 1)))
    end)
  end

  describe("with a user-defined publisher or subscriber", function()
    it("takes a publisher and a subscriber in plain Lua", function()
      local probe = testing.probe()
      S.from_publisher(streams.make_publisher(2)):map(streams.double):subscribe(streams.make_subscriber(probe.ref, 9))
      probe:expect("on_subscribe")
      probe:expect("on_next", 2)
      probe:expect("on_next", 4)
      probe:expect("on_complete")
    end)

    it("fails if a publisher sends more than was requested", function()
      suite.assert_contains("rule 1.1", get_failure(S.from_publisher(streams.make_publisher(100, "exceeds demand"))))
    end)

    it("cancels a subscriber that raises, and sends it no further signal", function()
      local probe = testing.probe()
      local subscriber = streams.make_subscriber(probe.ref, 9)
      subscriber.on_next = function() error("subscriber error", 0) end
      assert.equal("subscriber error", await_error(ENDLESS:subscribe(subscriber)).error)
      probe:expect("on_subscribe")
      probe:expect_none()
    end)

    it("cancels for a subscribing actor that stops", function()
      local probe = testing.probe()
      local future = ENDLESS:subscribe(probe.ref)
      probe:expect("on_subscribe")
      probe.ref:stop()
      future:await(1)
    end)
  end)
end)

describe("a queue", function()
  suite.use_fresh_system("virtual")

  it("accepts elements from any actor, and makes the actor wait for capacity", function()
    local queue = S.queue { capacity = 2 }
    assert.same({ true, true }, { queue:offer(1), (queue:offer(2)) })
    assert.same({ false, "timeout" }, { queue:offer("late", 1) })
    ms.spawn(function()
      for i = 3, 50 do assert(queue:offer(i)) end
      queue:complete()
    end)
    assert.same(range(1, 50), collect(queue:source()))
    assert.same({ false, "closed" }, { queue:offer(1) })
    testing.settle()
    assert.same({}, ms.children())
  end)

  for overflow, case in pairs {
    drop_old = { { 4, 5 } }, drop_new = { { 1, 2 }, "dropped" }, drop_tail = { { 1, 5 } }, drop_all = { { 5 } },
  } do
    it("overflows by " .. overflow, function()
      local queue = S.queue { capacity = 2, overflow = overflow }
      for i = 1, 4 do queue:offer(i) end
      assert.equal(case[2], (select(2, queue:offer(5))))
      queue:complete()
      assert.same(case[1], collect(queue:source()))
    end)
  end

  it("can fail when it overflows", function()
    local queue = S.queue { capacity = 1, overflow = "fail" }
    assert.same({ true, false }, { queue:offer(1), (queue:offer(2)) })
    assert.equal("full", get_failure(queue:source()).code)
  end)

  it("rejects a waiting producer when its consumer leaves", function()
    local queue, accepted_count = S.queue { capacity = 1 }, 0
    local future = queue:source():take(3):run(SUM)
    while queue:offer(1) do accepted_count = accepted_count + 1 end
    assert.equal(3, future:await())
    assert.is_true(accepted_count <= 6)
  end)

  it("shares its elements among consumers, and merges producers", function()
    local queue = S.queue { wait_for = 2, capacity = 4 }
    for _ = 1, 2 do S.range(1, 100):run(queue:sink()) end
    testing.settle()
    local sums = ms.await_all { queue:source():run(SUM), queue:source():run(SUM) }
    assert.equal(10100, sums[1] + sums[2])
    assert.is_true(sums[1] > 0 and sums[2] > 0)
  end)
end)

describe("a hub", function()
  for _, clock in ipairs(suite.CLOCKS) do
    it(("with a buffer of one is not stalled by a consumer that cancels at once (%s clock)"):format(clock), function()
      testing.start { clock = clock, threads = 2 }
      for _, cancelling_sink in ipairs { F:take(0):to(SUM), S.first() } do
        local hub = S.hub { capacity = 1, wait_for = 2 }
        local producer = S.range(1, 200):run(hub:sink())
        hub:source():run(cancelling_sink)
        assert.same(range(1, 200), collect(hub:source()))
        producer:await(60)
      end
    end)
  end

  suite.use_fresh_system("virtual")

  it("lets consumers attach and leave, and signals completion to a late consumer", function()
    local hub = S.hub()
    S.tick(1):take(6):run(hub:sink())
    local all = hub:source():run(S.to_list())
    testing.advance(2.5)
    assert.same({ 3, 4 }, collect(hub:source():take(2)))
    testing.settle()
    assert.equal(1, hub:consumers())
    assert.same({ range(1, 6), {} }, { all:await(), collect(hub:source()) })
  end)

  it("serves hundreds of consumers", function()
    local hub, futures = S.hub { wait_for = 200 }, {}
    for i = 1, 200 do futures[i] = hub:source():run(SUM) end
    for i = 1, 20 do assert.is_true(hub:offer(i, 0)) end
    hub:complete()
    for _, future in ipairs(futures) do assert.equal(210, future:await()) end
  end)

  it("limits its producer to the rate of the slowest consumer", function()
    local hub, counter = S.hub { capacity = 4, wait_for = 2 }, streams.spawn_counter()
    streams.count_emitted(counter):run(hub:sink())
    hub:source():run(S.ignore())
    hub:source():run(S.foreach(streams.delay(1)))
    testing.advance(10)
    assert.is_true(counter:ask("get") <= 11 + 4 * 4)
  end)

  it("can drop the elements of a slow consumer, or fail it, without affecting others", function()
    for _, overflow in ipairs { "drop_old", "fail" } do
      local hub = S.hub { capacity = 2, overflow = overflow }
      local fast, slow = hub:source():run(S.to_list()), hub:source():map(streams.delay(100)):run(S.to_list())
      S.tick(1):take(20):run(hub:sink())
      assert.same(range(1, 20), fast:await(21))
      if overflow == "fail" then
        assert.equal("full", await_error(slow).code)
      else
        assert.same({ 1, 2, 19, 20 }, slow:await())
      end
    end
  end)

  it("fails with a producer, unless ends_with_producers is false", function()
    local hub, persistent_hub = S.hub(), S.hub { ends_with_producers = false }
    S.failed("x"):run(hub:sink())
    assert.equal("x", get_failure(hub:source()).error)
    assert.equal("closed", await_error(ENDLESS:run(hub:sink())).code)
    await_error(S.failed("x"):run(persistent_hub:sink()))
    S.from { 1 }:run(persistent_hub:sink()):await()
    persistent_hub:offer(2)
    persistent_hub:complete()
    assert.same({ 1, 2 }, collect(persistent_hub:source()))
  end)

  it("fails its consumers when it is stopped", function()
    local hub = S.hub()
    local future = hub:source():run(SUM)
    testing.settle()
    hub:stop()
    assert.equal("dead", await_error(future).code)
  end)
end)

describe("a stream ref", function()
  suite.use_fresh_system("virtual")

  it("can be run once", function()
    local source = S.tick(1):take(2):to_ref()
    local first = source:run(SUM)
    testing.settle()
    suite.assert_contains("only once", get_failure(source))
    assert.equal(3, first:await())
    assert.equal("dead", get_failure(source).code)
  end)

  it("fails its origin if it is not run within the timeout", function()
    local started_at = ms.now()
    assert.equal("timeout", await_error(select(2, ENDLESS:to_ref())).code)
    suite.assert_elapsed(30, ms.now() - started_at)
    assert.equal("timeout", await_error(select(2, SUM:to_ref { timeout = 1 })).code)
  end)

  it("keeps the result of a fold until the other end is run", function()
    local source = S.empty():fold(7, streams.add):to_ref()
    testing.advance(1)
    assert.same({ 7 }, collect(source))
  end)

  it("keeps a completion or failure until the other end is run", function()
    local empty, failed = S.empty():to_ref(), S.failed("x"):to_ref()
    testing.advance(20)
    assert.same({ {}, "x" }, { collect(empty), get_failure(failed).error })
  end)

  it("tells its origin whether the reader cancelled or failed", function()
    local source, done = ENDLESS:to_ref()
    collect(source:take(1))
    done:await(1)
    source, done = ENDLESS:to_ref()
    get_failure(source:map(streams.fail_at(2)))
    assert.equal("bad 2", await_error(done).error)
  end)
end)

describe("on real threads, a stream", function()
  suite.use_fresh_system("real")

  it("keeps every element in order through many actors", function()
    local function in_order(last, x) return x == last + 1 and x or error("out of order at " .. x) end
    local branches = { F:async(), F:async { isolated = true } }
    local diamond = S.graph { S.inlet, S.broadcast(), branches, S.zip { with = math.max }, S.outlet }
    assert.equal(30000, S.range(1, 30000):async():via(diamond):async():run(S.fold(0, in_order)):await(60))
  end)

  it("logs nothing for a request, a cancel or an element that arrives after termination #slow", function()
    assert.equal("", suite.run_script([[
      local S = require "moonstage.stream"
      S.range(1, 1):subscribe(ms.self()):pipe("ended")
      local subscription = ms.receive("on_subscribe")
      subscription:request(1)
      ms.receive("ended")
      S.from_publisher(S.range(1, math.huge)):take(100):run(S.ignore()):await()
      while #ms.children() > 0 do ms.sleep(0.001) end
      subscription:request(1)
      subscription:cancel()
    ]]).stderr)
  end)

  it("logs an unawaited failure once, and finishes its work before the process ends", function()
    local result = suite.run_script [[
      local S = require "moonstage.stream"
      S.range(1, 3):map(function() error("unseen") end):async():run(S.ignore())
      S.range(1, 20000):async():fold(0, function(a, b) return a + b end):run(S.foreach(print))
      S.tick(1):async():run(S.ignore())]]
    assert.equal("200010000\n", result.stdout)
    assert.equal(1, select(2, result.stderr:gsub("unseen", "")))
    suite.assert_not_contains("dead letter", result.stderr)
  end)
end)
