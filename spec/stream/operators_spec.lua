-- The sources, operators and sinks of moonstage.stream.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local collect, get_failure, range = streams.collect, streams.get_failure, actors.range
local identity, double, is_even, add = streams.identity, streams.double, streams.is_even, streams.add
local ENDLESS = S.range(1, math.huge)

-- Runs `source` and returns its elements as "value@seconds since the start".
local function collect_with_times(source)
  local started_at = ms.now()
  return collect(source:map(function(x)
    return ("%s@%.2f"):format(type(x) == "table" and table.concat(x) or x, ms.now() - started_at)
  end))
end

---Returns the elements that a subscriber receives if it requests nothing until the source is idle.
local function collect_after_stall(source)
  local probe, actual = testing.probe(), {}
  source:subscribe(probe.ref)
  local _, subscription = probe:expect("on_subscribe")
  testing.settle()
  subscription:request(math.huge)
  while true do
    local signal, value = probe:expect()
    if signal ~= "on_next" then return actual, value end
    actual[#actual + 1] = value
  end
end

describe("a stream", function()
  setup(function() testing.start { threads = 2 } end)
  teardown(testing.stop)
  after_each(function()
    testing.advance(100)
    for _, child in ipairs(ms.children()) do child:kill() end
    assert.same({}, actors.drain())
  end)

  describe("source", function()
    it("from emits a list as it was, false included", function()
      local items = { "a", false, { 1 } }
      local source = S.from(items)
      items[1] = "changed"
      assert.same({ "a", false, { 1 } }, collect(source))
    end)

    it("range counts as a for loop does", function()
      assert.same({ 5, 3, 1 }, collect(S.range(5, 0, -2)))
      assert.same({}, collect(S.range(2, 1)))
      assert.same({ 0, 0.25, 0.5 }, collect(S.range(0, 0.6, 0.25)))
      assert.same(range(1, 5000), collect(S.range(1, 5000)))
      if actors.is_luajit then return end
      assert.equal("integer", math.type(collect(ENDLESS:take(1))[1]))
      assert.same({ math.maxinteger - 1, math.maxinteger }, collect(S.range(math.maxinteger - 1, math.maxinteger)))
      assert.same({ math.mininteger }, collect(S.range(math.mininteger, math.maxinteger):take(1)))
    end)

    it("iterate calls its factory at each run, and closes what that opened", function()
      local words, probe = S.iterate(function() return ("a b c"):gmatch("%a") end), testing.probe().ref
      assert.same({ { "a", "b", "c" }, { "a", "b" } }, { collect(words), collect(words:take(2)) })
      local test_actor = ms.self()
      collect(S.iterate(function()
        return function() return probe end, nil, nil,
          setmetatable({}, { __close = function() test_actor:tell("closed") end })
      end):take(1))
      assert.same({ { "closed" } }, actors.drain())
    end)

    it("iterate takes a coroutine that waits", function()
      assert.same({ "1@1.00", "2@2.00" }, collect_with_times(S.iterate(function()
        return coroutine.wrap(function()
          for i = 1, 2 do coroutine.yield(streams.delay(1)(i)) end
        end)
      end)))
    end)

    it("tick does not drift, and drops ticks for which there is no demand", function()
      assert.same({ "x@2.00", "x@4.00" }, collect_with_times(S.tick(2, "x"):take(2)))
      assert.same({ 1, 4, 7 }, collect(S.tick(1):map_async(1, streams.delay(2.5)):take(3)))
    end)

    it("future emits an answer, or fails as the ask does", function()
      local responder = ms.spawn(actors.test_actor)
      assert.same({ 7 }, collect(S.future(function() return responder:ask_async("sleep", 1, 7) end)))
      assert.equal("timeout", get_failure(S.future(function() return responder:ask_async("sleep", 2, 7) end, 1)).code)
      suite.assert_contains("pass a function that returns one",
        actors.capture_error(S.future, responder:ask_async("echo")))
    end)

    it("resource is closed once, however the stream ends", function()
      local test_actor = ms.self()
      local function resource(read)
        return S.resource { open = function() return { 3, 2, 1 } end, read = read,
          close = function(_, completed) test_actor:tell(completed) end }
      end
      assert.same({ 1, 2, 3 }, collect(resource(table.remove)))
      assert.same({ { true } }, actors.drain(1))
      assert.equal("failed", get_failure(resource(error)).code)
      assert.same({ { false } }, actors.drain(1))
      assert.same({ 1 }, collect(resource(function() ms.sleep(math.huge) end):merge(S.tick(1)):take(1)))
      assert.same({ { false } }, actors.drain(1))
    end)
  end)

  describe("operator", function()
    local function is_below(n) return function(x) return x < n end end
    local digits = S.range(1, 7)
    for name, case in pairs {
      map = { digits:map(double), { 2, 4, 6, 8, 10, 12, 14 } },
      filter = { digits:filter(is_even), { 2, 4, 6 } },
      take = { ENDLESS:take(3), { 1, 2, 3 } },
      ["take(0)"] = { S.iterate(error):take(0), {} },
      drop = { digits:drop(5), { 6, 7 } },
      take_while = { ENDLESS:take_while(is_below(3)), { 1, 2 } },
      drop_while = { S.from { 1, 5, 1 }:drop_while(is_below(3)), { 5, 1 } },
      scan = { digits:take(3):scan(0, add), { 0, 1, 3, 6 } },
      ["scan of nothing"] = { S.empty():scan(9, add), { 9 } },
      fold = { digits:fold(0, add), { 28 } },
      grouped = { digits:grouped(3), { { 1, 2, 3 }, { 4, 5, 6 }, { 7 } } },
      ["grouped after take"] = { ENDLESS:take(3):grouped(2):grouped(5), { { { 1, 2 }, { 3 } } } },
      sliding = { digits:take(4):sliding(3), { { 1, 2, 3 }, { 2, 3, 4 } } },
      ["sliding with a remainder"] = { digits:take(6):sliding(3, 2), { { 1, 2, 3 }, { 3, 4, 5 }, { 5, 6 } } },
      ["sliding with gaps"] = { digits:sliding(2, 3), { { 1, 2 }, { 4, 5 }, { 7 } } },
      ["sliding over too few"] = { digits:take(2):sliding(3), { { 1, 2 } } },
      ["flat_map of lists"] = { digits:take(3):flat_map(function(x) return range(2, x) end), { 2, 2, 3 } },
      ["flat_map of sources"] =
        { digits:take(3):flat_map(function(x) return S.range(x, 3):async() end), { 1, 2, 3, 2, 3, 3 } },
      ["flat_map of endless sources"] = { ENDLESS:flat_map(function() return ENDLESS end):take(2), { 1, 2 } },
      concat = { S.from { 1 }:concat(S.from { 2, 3 }), { 1, 2, 3 } },
      zip = { ENDLESS:zip(S.from { "a", "b" }), { { 1, "a" }, { 2, "b" } } },
      ["zip with a function"] = { digits:take(2):zip(ENDLESS, add), { 2, 4 } },
      via = { digits:via(S.flow():filter(is_even):via(S.flow():map(double))), { 4, 8, 12 } },
      lines = { S.from { "a\r", "\nb", "", "c\n\n", "d" }:lines(), { "a", "bc", "", "d" } },
    } do
      it(name .. " emits the expected elements, also for a late subscriber", function()
        assert.same(case[2], collect(case[1]))
        assert.same({ case[2] }, { collect_after_stall(case[1]) })
      end)
    end

    it("take does not let an upstream operator read ahead", function()
      local counter = streams.spawn_counter()
      collect(streams.count_emitted(counter):filter(is_even):take(1500))
      assert.equal(3000, counter:ask("get"))
    end)

    it("flat_map merges up to `parallelism` sources", function()
      local function ticks(x) return S.tick(x, x):take(2) end
      assert.same({ "2@2.00", "3@3.00", "2@4.00", "3@6.00", "5@9.00", "5@14.00" },
        collect_with_times(S.from { 2, 3, 5 }:flat_map(ticks, { parallelism = 2 })))
    end)

    it("grouped_within emits a group when it is full or its time expires, and never an empty one", function()
      assert.same({ "12@2.00", "34@4.00", "5@5.00" }, collect_with_times(S.tick(1):take(5):grouped_within(2, 60)))
      assert.same({ "123@3.50", "456@6.50", "7@7.00" }, collect_with_times(S.tick(1):take(7):grouped_within(9, 2.5)))
      assert.same({ "1@11.00", "2@20.00" }, collect_with_times(S.tick(10):take(2):grouped_within(9, 1)))
    end)

    it("group_by gives each key a flow and a state of its own", function()
      local function append(items, x)
        items[#items + 1] = x
        return items
      end
      assert.same({ { 1, 3, 5, 7 }, { 2, 4, 6 } }, collect(digits:group_by(is_even, S.flow():fold({}, append))))
      assert.same({ "false1", "true2" }, collect(digits:group_by(is_even, function(key)
        return S.flow():take(1):map(function(x) return tostring(key) .. x end)
      end)))
      assert.equal(2001000, S.range(1, 2000):group_by(function(x) return x % 5 end, S.flow():buffer(1):async())
        :run(S.fold(0, add)):await())
      assert.equal("limit", get_failure(ENDLESS:group_by(identity, S.flow(), { max_groups = 50 })).code)
    end)

    it("group_by lets one group recover without affecting the others", function()
      local flow = S.flow():map(streams.fail_at(3)):recover(function() return 30 end)
      assert.equal(1 + 30 + 2 + 4 + 6, S.range(1, 6):group_by(is_even, flow):run(S.fold(0, add)):await())
    end)

    it("map_async keeps the order, and counts finished results against its limit", function()
      local function sleep_and_return(x) return streams.delay(x)(x) end
      assert.same({ "3@3.00", "1@3.00", "2@5.00" },
        collect_with_times(S.from { 3, 1, 2 }:map_async(2, sleep_and_return)))
      assert.same({ "1@1.00", "2@3.00", "4@4.00" },
        collect_with_times(S.from { 4, 1, 2 }:map_async(2, sleep_and_return, { ordered = false })))
    end)

    it("map_async awaits a future, and skips nil", function()
      local responder = ms.spawn(actors.test_actor)
      assert.same({ 2, 4, 6 }, collect(digits:map_async(3, function(x)
        return responder:ask_async("echo", is_even(x) and x or nil)
      end)))
    end)

    it("map_async fails at once, ahead of earlier results", function()
      local started_at = ms.now()
      assert.equal("bad 2", get_failure(digits:map_async(2, function(x)
        return streams.delay(10)(streams.fail_at(2)(x))
      end)).error)
      suite.assert_elapsed(0, ms.now() - started_at)
      assert.equal("timeout", get_failure(digits:map_async(1, streams.delay(2), { timeout = 1 })).code)
    end)

    it("ask distributes over a pool, in order", function()
      local pool = ms.spawn(ms.pool { function() return { work = streams.delay(1) } end, size = 3 })
      assert.same({ "1@1.00", "2@1.00", "3@1.00", "4@2.00" },
        collect_with_times(digits:take(4):ask(pool, "work", { parallelism = 3 })))
      assert.equal("unhandled", get_failure(digits:ask(pool, "other")).code)
    end)

    for overflow, expected_elements in pairs {
      backpressure = range(1, 7), drop_old = { 5, 6, 7 }, drop_new = { 1, 2, 3 }, drop_tail = { 1, 2, 7 },
      drop_all = { 7 },
    } do
      it(("buffer with %s keeps the right elements"):format(overflow), function()
        assert.same({ expected_elements }, { collect_after_stall(digits:buffer(3, overflow)) })
        assert.same(range(1, 3000), collect(S.range(1, 3000):buffer(3, overflow)))
      end)
    end

    it("buffer with fail signals the failure ahead of its buffered elements", function()
      local probe = testing.probe()
      digits:buffer(6, "fail"):subscribe(probe.ref)
      probe:expect("on_subscribe")
      probe:expect("on_error", { code = "full" })
      assert.same({ range(1, 7) }, { collect_after_stall(digits:buffer(7, "fail")) })
    end)

    it("buffer fills without demand, and no further", function()
      local counter = streams.spawn_counter()
      streams.count_emitted(counter):buffer(10):subscribe(testing.probe().ref)
      testing.settle()
      assert.equal(10, counter:ask("get"))
    end)

    it("conflate combines elements only while downstream has no demand", function()
      assert.same({ { 28 } }, { collect_after_stall(digits:conflate(add)) })
      assert.same({ { 29 } }, { collect_after_stall(digits:conflate(add, double)) })
      assert.same(range(1, 7), collect(digits:conflate(add)))
    end)

    it("throttle starts with a full bucket, and then keeps its rate", function()
      assert.same({ "1@0.00", "2@0.50", "3@1.00" }, collect_with_times(digits:take(3):throttle(2)))
      assert.same({ "1@0.00", "2@0.00", "3@5.00" }, collect_with_times(digits:take(3):throttle(2, 10, { burst = 2 })))
      assert.same({ "1@0.00", "5@5.00" }, collect_with_times(S.from { 1, 5 }:throttle(1, 1, { cost = identity })))
      local started_at = ms.now()
      collect(S.range(1, 3000):throttle(1000))
      suite.assert_elapsed(2.9, ms.now() - started_at)
    end)

    it("throttle can fail instead of waiting, and rejects a negative cost", function()
      assert.equal("full", get_failure(digits:throttle(1, 1, { enforce = true })).code)
      suite.assert_contains("the cost must be", get_failure(S.from { -1 }:throttle(1, 1, { cost = identity })))
    end)

    it("recover emits after all elements that preceded the failure, across actors too", function()
      local failing = ENDLESS:map(streams.fail_at(3000))
      for _, source in ipairs { failing, failing:async(), S.range(1, 2999):concat(S.failed("bad 3000")) } do
        local actual = collect(source:recover(function(err) return err.error end))
        assert.equal("bad 3000", table.remove(actual))
        assert.same(range(1, 2999), actual)
      end
    end)

    it("recover can complete, continue with a source, or fail, and sees no downstream failure", function()
      assert.same({}, collect(S.failed("x"):recover(function() end)))
      assert.same(range(1, 7), collect(S.failed("x"):recover(function() return digits end)))
      assert.equal("y", get_failure(S.failed("x"):recover(function() return S.failed("y") end)).error)
      assert.equal("bad 2", get_failure(digits:recover(identity):map(streams.fail_at(2))).error)
    end)

    it("restart runs a source again with growing delays, up to its limit", function()
      local flaky = digits:map(streams.fail_at(2))
      local backoff = { min = 1, max = 3, jitter = 0 }
      assert.same({ "1@0.00", "1@1.00", "1@3.00", "1@6.00" },
        collect_with_times(flaky:restart { backoff = backoff }:take(4)))
      assert.same({ 1, 1, 1, "bad 2" },
        collect(flaky:restart { max_restarts = 2 }:recover(function(e) return e.error end)))
      assert.same({ 1, 1, 1 }, collect(S.from { 1 }:restart { on_complete = true, max_restarts = 2 }))
      assert.equal("bad 2", get_failure(flaky:restart { retry_if = function(e) return e.code == "timeout" end }).error)
    end)

    it("restart of a flow loses only the element that failed, and propagates an upstream failure", function()
      local flow = S.flow():map(streams.fail_at(3)):restart()
      assert.same({ 1, 2, 4, 5, 6, 7 }, collect(digits:via(flow)))
      assert.same({ 1, 2 }, collect(digits:take(3):via(flow)))
      assert.equal("bad 5", get_failure(digits:map(streams.fail_at(5)):via(flow)).error)
    end)

    it("lines drops a byte order mark at the start only, and keeps a last \\r", function()
      local bom = "\239\187\191"
      assert.same({ "ab", bom, "c\r" }, collect(S.from { "\239", "\187\191ab\r\n", bom .. "\nc\r" }:lines()))
      assert.same({ "a" }, collect(S.from { bom, "a\r", "\n" }:lines { limit = 1 }))
      assert.same({}, collect(S.from { bom }:lines()))
    end)

    it("lines rejects an endless line immediately, and accepts one at the limit", function()
      assert.equal("limit", get_failure(ENDLESS:map(tostring):lines { limit = 1000 }).code)
      assert.same({ "abc" }, collect(S.from { "abc\r", "\n" }:lines { limit = 3 }))
      assert.equal("limit", get_failure(S.from { "abcd\n" }:lines { limit = 3 }).code)
    end)
  end)

  describe("sink", function()
    it("first takes one element and cancels, and returns nil for an empty stream", function()
      assert.equal(1, ENDLESS:async():run(S.first()):await())
      assert.is_nil(S.empty():run(S.first()):await())
    end)

    it("foreach and fold see every element in order", function()
      local test_actor = ms.self()
      assert.is_nil(S.range(1, 2):run(S.foreach(function(x) test_actor:tell(x) end)):await())
      assert.same({ { 1 }, { 2 } }, actors.drain())
      assert.equal("123", S.range(1, 3):run(S.fold(nil, function(text, x) return (text or "") .. x end)):await())
    end)

    it("to_actor waits for each reply, and signals completion and failure", function()
      local probe = testing.probe()
      local sink = S.to_actor(probe.ref, "put", { on_complete = "done", on_failure = "broken" })
      local future = S.range(1, 2):run(sink)
      for _, message in ipairs { { "put", 1 }, { "put", 2 }, { "done" } } do
        probe:expect(actors.unpack(message))
        probe:expect_none()
        probe:reply()
      end
      future:await()
      S.failed("x"):run(sink)
      probe:expect("broken", { error = "x" })
    end)

    it("to_actor fails when its actor stops, though no element comes", function()
      local responder = ms.spawn(actors.test_actor)
      local future = S.tick(1000):run(S.to_actor(responder, "echo"))
      responder:stop()
      assert.equal("dead", actors.capture_error(future.await, future, 1).code)
    end)

    it("to_actor completes if its actor stops on the last message, also among many stages", function()
      for seed = 1, 5 do
        testing.start { seed = seed }
        local receiver = ms.spawn(function() return { put = identity, done = function() ms.stop() end } end)
        local rows = {}
        for i = 1, 40 do rows[i] = { S.tick(5), S.first() } end
        rows[41] = { S.range(1, 2), S.to_actor(receiver, "put", { on_complete = "done" }) }
        assert.equal(1, S.graph(actors.unpack(rows)):run():await()[1])
      end
    end)

    it("to_resource writes what came before a wait, and nothing after a write that failed", function()
      local test_actor = ms.self()
      local function write(_, x) test_actor:tell("wrote", streams.fail_at(11)(streams.delay(0.01)(x))) end
      local function pause(x) return x >= 10 and streams.delay(x == 10 and 1 or 0.001)(x) or x end
      ENDLESS:map(pause):run(S.to_resource { open = function() end, write = write })
      testing.advance(0.5)
      assert.equal(9, #actors.drain())
      testing.advance(60)
      assert.equal(1, #actors.drain())
    end)

    it("to_resource writes the elements received before a failure, within a time limit", function()
      local counter = streams.spawn_counter()
      for _, seconds in ipairs { 0.01, 1e6 } do
        local function write() counter:tell("add", streams.delay(seconds)(1)) end
        local source = seconds < 1 and ENDLESS:map(streams.fail_at(50)) or S.from { 1 }:concat(S.failed("bad 50"))
        local future = source:run(S.to_resource { open = function() end, write = write })
        assert.same({ "bad 50", 49 }, { actors.capture_error(future.await, future, 3).error, counter:ask("get") })
      end
    end)

    it("to_resource returns the result of close, and fails if close raises", function()
      local function sink(close)
        return S.to_resource { open = function() return {} end, write = table.insert, close = close }
      end
      assert.same(range(1, 500), S.range(1, 500):run(sink(identity)):await())
      local future = S.empty():run(sink(function() error("disk full", 0) end))
      assert.equal("disk full", actors.capture_error(future.await, future).error)
    end)
  end)

  describe("blueprint", function()
    it("is not changed by what is built on it, and can be sent", function()
      local base = S.range(1, 3)
      local doubled = base:map(double)
      assert.same({ 1, 2, 3 }, collect(base))
      assert.same({ 4, 8, 12 }, actors.run_in_actor(function(source) return collect(source:map(double)) end, doubled))
      suite.assert_contains("cannot be changed", actors.capture_error(function() base.extra = 1 end))
    end)

    local source = S.range(1, 3)
    for expected, invalid_call in pairs {
      ["map: the argument must be a function, got nil"] = function() source:map() end,
      ["take: the count must be a whole number"] = function() source:take(-1) end,
      ["did you mean 'drop_old'?"] = function() source:buffer(1, "drop_odl") end,
      ["did you mean 'ordered'?"] = function() source:map_async(1, identity, { orderd = true }) end,
      ["the parallelism, which comes first,"] = function() source:map_async(identity) end,
      ["must be a sink, got a flow"] = function() source:run(S.flow()) end,
      ["must be a flow, got a source"] = function() source:via(source) end,
      ["with a colon"] = function() source.run(S.ignore()) end,
      ["has a hole"] = function() S.from { 1, nil, 3 } end,
      ['has the key "name"'] = function() S.from { name = 1 } end,
      ["the step must be"] = function() S.range(1, 2, 0) end,
      ["the interval must be a finite number above 0"] = function() S.tick(0) end,
      ["the method on_next"] = function() source:subscribe { on_subscribe = identity } end,
      ["at most 1000 operators"] = function()
        local long = source
        for _ = 1, 1000 do long = long:map(identity) end
      end,
      ["upvalue 'thread' is a coroutine"] = function()
        local thread = coroutine.create(identity)
        source:map(function() return thread end):run(S.ignore())
      end,
    } do
      it("rejects a usage error at the caller's line: " .. expected, function()
        local message = actors.capture_error(invalid_call)
        suite.assert_contains(expected, message)
        suite.assert_contains("operators_spec.lua:", message)
      end)
    end

    for expected, failing_source in pairs {
      ["map: the function returned nil"] = source:map(function() end),
      ["must return a source or a list, got 1"] = source:flat_map(identity),
      ["must return an iterator, got a nil"] = S.iterate(function() end),
      ["a key cannot be nil"] = source:group_by(function() end, S.flow()),
      ["lines: an element must be a string"] = source:lines(),
      ["is a coroutine, which cannot be sent"] = source:map(function() return coroutine.create(identity) end),
    } do
      it("fails when it runs: " .. expected, function()
        suite.assert_contains(expected, get_failure(failing_source))
        suite.assert_contains(expected, get_failure(failing_source:async()))
      end)
    end
  end)
end)
