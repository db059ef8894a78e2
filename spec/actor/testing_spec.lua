local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local P = ms.pattern

for _, clock in ipairs { "virtual", "real" } do
  describe("a probe on the " .. clock .. " clock", function()
    local probe
    before_each(function()
      testing.start { clock = clock }
      probe = testing.probe()
    end)
    after_each(testing.stop)

    it("returns the messages in order, with all their values", function()
      probe.ref:tell("a", 1, nil, 3)
      probe.ref:tell("b", { size = 9 })
      assert.same({ "a", 1, nil, 3 }, { probe:expect("a", P.number) })
      assert.same({ "b", { size = 9 } }, { probe:expect("b", { size = P.gt(5) }) })
    end)

    it("waits for a message that arrives later", function()
      ms.spawn(function(out)
        ms.sleep(0.02)
        out:tell("late")
      end, probe.ref)
      assert.equal("late", probe:expect())
    end)

    it("shows both sides of a mismatch, at the test's line", function()
      probe.ref:tell("reading", { temp = 21, tags = { "x" } })
      support.assert_usage_error('value 2\nexpected: ("reading", { temp = 30 })\n' ..
        '     got: ("reading", { tags = { "x" }, temp = 21 })', function() probe:expect("reading", { temp = 30 }) end)
    end)

    it("reports the missing message, and loses nothing on a timeout", function()
      support.assert_usage_error('expected ("x"), but nothing came within 0.01 s', function()
        probe:expect_within(0.01, "x")
      end)
      probe.ref:tell("x")
      assert.equal("x", probe:expect())
    end)

    it("fails expect_none with the message that arrived", function()
      probe:expect_none(0.01)
      probe.ref:tell("surprise", 1)
      support.assert_usage_error('but got ("surprise", 1)', function() probe:expect_none() end)
    end)

    it("answers an ask once", function()
      local future = probe.ref:ask_async("question")
      probe:expect("question")
      probe:reply(42)
      assert.equal(42, future:await())
      support.assert_usage_error("not an ask", function() probe:reply(43) end)
    end)

    it("watches an actor", function()
      local ref = ms.spawn(support.worker)
      probe:watch(ref)
      ref:tell("exit", "done")
      probe:expect("terminated", ref, "done")
    end)

    it("does not touch the script's mailbox", function()
      ms.self():tell("mine")
      probe.ref:tell("theirs")
      probe:expect("theirs")
      assert.equal("mine", ms.receive(nil, 0))
    end)
  end)
end

describe("a test system", function()
  after_each(testing.stop)

  it("is fresh each time", function()
    testing.start()
    ms.spawn { support.worker, name = "only" }
    ms.self():tell("left over")
    testing.start()
    assert.is_nil(ms.lookup("/user/only"))
    assert.same({ nil, "timeout" }, { ms.receive(nil, 0) })
  end)

  it("advances the clock by a day of timers on request", function()
    testing.start()
    local ref = ms.spawn(function()
      ms.every(3600, "add")
      return support.worker()
    end)
    testing.advance(24 * 3600 + 1)
    assert.equal(24, ref:ask("get"))
  end)

  it("settles without moving the clock", function()
    testing.start()
    local ref, before = ms.spawn(support.worker), ms.now()
    for _ = 1, 500 do ref:tell("add") end
    testing.settle()
    assert.equal(500, ms.stats(ref).handled)
    assert.equal(before, ms.now())
  end)

  it("replays an interleaving from its seed", function()
    local function order(seed)
      testing.start { seed = seed, threads = 2 }
      local probe, seen = testing.probe(), {}
      for i = 1, 8 do ms.spawn(function(out, n) out:tell(n) end, probe.ref, i) end
      for i = 1, 8 do seen[i] = probe:expect() end
      return table.concat(seen, " ")
    end
    assert.equal(order(5), order(5))
    assert.not_equal(order(5), order(6))
  end)

  it("rejects operations that need the virtual clock, and unknown options", function()
    support.assert_usage_error("did you mean 'virtual'", function() testing.start { clock = "virtal" } end)
    support.assert_usage_error("a seed needs", function() testing.start { clock = "real", seed = 1 } end)
    support.assert_usage_error("did you mean 'threads'", function() testing.start { thraeds = 1 } end)
    testing.start { clock = "real" }
    support.assert_usage_error("needs the virtual clock", function() testing.advance(1) end)
  end)
end)
