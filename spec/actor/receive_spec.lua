local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local P, pack = ms.pattern, actors.pack

local callers = {
  { "the script", function(f) return f() end },
  { "an actor", actors.run_in_actor },
}

for _, caller in ipairs(callers) do
  local run = caller[2]

  describe("receive in " .. caller[1], function()
    suite.use_fresh_system("virtual")

    it("returns all the values when it has no pattern", function()
      assert.same(pack("a", nil, 3, nil), run(function()
        ms.self():tell("a", nil, 3, nil)
        return pack(ms.receive())
      end))
    end)

    it("receives an empty message, and one with no tag", function()
      assert.same({ pack(), pack(1, 2) }, run(function()
        ms.self():tell()
        ms.self():tell(1, 2)
        return { pack(ms.receive()), pack(ms.receive()) }
      end))
    end)

    it("receives the oldest message with a tag, returns the values after it and keeps the rest in order", function()
      assert.same({ pack(2, nil), { { "a", 1 }, { "c", 3 }, { "b", 4 } } }, run(function()
        local self = ms.self()
        self:tell("a", 1)
        self:tell("b", 2, nil)
        self:tell("c", 3)
        self:tell("b", 4)
        return { pack(ms.receive("b")), actors.drain() }
      end))
    end)

    it("returns the results of the handler for the oldest match", function()
      assert.same({ pack("big", 20, nil), { { "n", 1 }, { "other" }, { "n", 30 } } }, run(function()
        local self = ms.self()
        self:tell("n", 1)
        self:tell("n", 20)
        self:tell("other")
        self:tell("n", 30)
        local results = pack(ms.receive({
          other = function() return "too young" end,
          ms.case("n", P.gt(10), function(n) return "big", n, nil end),
        }))
        return { results, actors.drain() }
      end))
    end)

    it("receives the oldest match across tags from previously skipped messages", function()
      assert.same({ 1, 2, 3, 4 }, run(function()
        for i, tag in ipairs({ "b", "a", "b", "a", "last" }) do ms.self():tell(tag, i) end
        ms.receive("last")
        local function same(i) return i end
        local received = {}
        for i = 1, 4 do received[i] = ms.receive({ a = same, b = same }) end
        return received
      end))
    end)

    it("returns nil, 'timeout' in each form", function()
      local outcomes, elapsed = run(function()
        local start = ms.now()
        return {
          pack(ms.receive(nil, 1)), pack(ms.receive("a", 1)), pack(ms.receive({}, 1)), pack(ms.receive("a", 0)),
        }, ms.now() - start
      end)
      for i = 1, 4 do assert.same(pack(nil, "timeout"), outcomes[i]) end
      suite.assert_elapsed(3, elapsed)
    end)

    it("keeps its deadline while other messages arrive", function()
      suite.assert_elapsed(2, run(function()
        local timer, start = ms.every(0.3, "noise"), ms.now()
        ms.receive("never", 2)
        timer:cancel()
        return ms.now() - start
      end))
    end)

    it("does not apply the timeout to the handler", function()
      assert.equal("done", run(function()
        ms.self():tell("job")
        return ms.receive({
          job = function()
            ms.sleep(3)
            return "done"
          end,
        }, 1)
      end))
    end)

    it("raises its handler's error, and consumes the message", function()
      assert.same({ { code = "mine" }, {} }, run(function()
        ms.self():tell("job")
        return { actors.capture_error(ms.receive, { job = function() error({ code = "mine" }) end }), actors.drain() }
      end))
    end)

    it("sees a change to a plain table of handlers", function()
      assert.same({ "old", "new" }, run(function()
        local handlers = { job = function() return "old" end }
        ms.self():tell("job")
        ms.self():tell("job")
        local first = ms.receive(handlers)
        handlers.job = function() return "new" end
        return { first, ms.receive(handlers) }
      end))
    end)

    it("does not test saved messages with other tags", function()
      assert.same({ 500, 5000 }, run(function()
        local self, tests = ms.self(), 0
        local handlers = ms.handlers({
          ms.case("selected", P.where(function()
            tests = tests + 1
            return true
          end), function() end),
        })
        for i = 1, 5000 do self:tell("noise", i) end
        for i = 1, 500 do
          self:tell("selected", i)
          ms.receive(handlers)
        end
        return { tests, #actors.drain() }
      end))
    end)

    it("answers an ask with its handler's results", function()
      assert.equal(42, run(function()
        local self = ms.self()
        ms.spawn(function() self:tell("answer", self:ask("double", 21)) end)
        ms.receive({ double = function(n) return n * 2 end })
        return ms.receive("answer", 1)
      end))
    end)

    it("lets ms.defer reply to the message just received", function()
      assert.same({ "by tag", "by nothing" }, run(function()
        local self = ms.self()
        ms.spawn(function() self:tell("answers", self:ask("first"), self:ask("second")) end)
        ms.receive("first")
        ms.defer():reply("by tag")
        ms.receive()
        ms.defer():reply("by nothing")
        return { ms.receive("answers", 1) }
      end))
    end)

    it("stashes from a handler", function()
      assert.same({ { { "b" } }, { { "a" }, { "c" } } }, run(function()
        ms.self():tell("a")
        ms.self():tell("b")
        ms.receive({ a = function() ms.stash() end })
        local before = actors.drain()
        ms.self():tell("c")
        ms.unstash()
        return { before, actors.drain() }
      end))
    end)
  end)
end

for _, clock in ipairs(suite.CLOCKS) do
  describe("receive, on the " .. clock .. " clock,", function()
    suite.use_fresh_system(clock)

    it("answers its own ask when nested, and restores the outer one", function()
      local ref = ms.spawn(function()
        return {
          outer = function()
            local inner = ms.receive({ inner = function() return "inner answer" end })
            ms.defer():reply("outer answer", inner)
          end,
        }
      end)
      local outer = ref:ask_async("outer")
      assert.equal("inner answer", ref:ask("inner"))
      assert.same({ "outer answer", "inner answer" }, { outer:await() })
    end)

    it("leaves skipped messages to the actor's handlers, in order", function()
      local ref = ms.spawn(function()
        local handlers = actors.sleeper(0)
        function handlers.pause() ms.receive("resume") end
        return handlers
      end)
      ref:tell("pause")
      for i = 1, 200 do ref:tell("put", i) end
      ref:tell("resume")
      ref:tell("put", 201)
      assert.same(actors.range(1, 201), ref:ask("list"))
    end)

    it("works, and so does ask, with a long save queue", function()
      assert.same({ 20000, 1 }, actors.run_in_actor(function(peer)
        local self, sum = ms.self(), 0
        for i = 1, 20000 do self:tell("noise", i) end
        for _ = 1, 10000 do
          self:tell("selected", 1)
          sum = sum + ms.receive("selected") + peer:ask("echo", 1)
        end
        return { sum, ms.receive("noise") }
      end, ms.spawn(actors.test_actor)))
    end)

    it("loses no message that races its timeout", function()
      assert.same(actors.range(1, 100), actors.run_in_actor(function()
        ms.spawn(function()
          for i = 1, 100 do
            ms.sleep(0.001)
            ms.parent():tell("n", i)
          end
          ms.receive("never")
        end)
        local received = {}
        while #received < 100 do received[#received + 1] = ms.receive("n", 0.001) end
        return received
      end))
    end)

    for _, placement in ipairs(suite.PLACEMENTS) do
      it("exchanges many messages with a peer on " .. placement, function()
        local function ping_pong_actor()
          while true do
            local from, n = ms.receive("ball")
            from:tell("ball", n + 1)
          end
        end
        assert.equal(5000, actors.run_with_peer(placement, { ping_pong_actor }, function(peer)
          local n = 0
          for _ = 1, 5000 do
            peer:tell("ball", ms.self(), n)
            n = ms.receive("ball")
          end
          return n
        end))
      end)
    end
  end)
end

describe("a yield out of a handler of ms.receive", function()
  suite.use_fresh_system("virtual")

  it("is rejected, and each caller receives the result of its own ask", function()
    local generator = ms.spawn(function()
      return {
        next = function()
          return "next", pcall(coroutine.wrap(function() ms.receive({ item = coroutine.yield }) end))
        end,
      }
    end)
    local outer, inner = generator:ask_async("next"), generator:ask_async("item", 1)
    local label, ok, err = outer:await()
    assert.same({ "next", false }, { label, ok })
    suite.assert_contains("cannot yield out of a handler of ms.receive", err)
    assert.equal("failed", actors.capture_error(inner.await, inner).code)
  end)

  it("is not confused with a yield after it, or in a coroutine of the handler's own", function()
    assert.same({ 2, 4 }, actors.run_in_actor(function()
      local function double(n) return coroutine.wrap(function() coroutine.yield(2 * n) end)() end
      local items = coroutine.wrap(function()
        while true do coroutine.yield(ms.receive({ item = double })) end
      end)
      ms.self():tell("item", 1)
      ms.self():tell("item", 2)
      return { items(), (items()) }
    end))
  end)
end)
