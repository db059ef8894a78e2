local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local worker, capture_ask_error = support.worker, support.capture_ask_error

describe("a throttle", function()
  before_each(function() testing.start() end)
  after_each(testing.stop)

  describe("by rate", function()
    it("makes a dead letter of a tell that its target's full mailbox rejects, and keeps the target", function()
      local ref = ms.spawn(ms.throttle { { worker, mailbox = { capacity = 1 } }, rate = 10 })
      ms.subscribe("dead_letter")
      ref:tell("slow", 1)
      for _ = 1, 2 do ref:tell("add") end
      assert.same({ ref, "full", "add" }, { ms.receive("dead_letter", 1) })
      testing.advance(1)
      assert.equal(1, ref:ask("get"))
    end)

    it("spaces messages out in order, after a burst", function()
      local probe = testing.probe()
      local ref = ms.spawn(ms.throttle { probe.ref, rate = 6, per = 60, burst = 3 })
      for _ = 1, 2 do
        local start = ms.now()
        for n = 1, 6 do ref:tell("job", n) end
        for n, due in ipairs { 0, 0, 0, 10, 20, 30 } do
          probe:expect_within(11, "job", n)
          assert.near(due, ms.now() - start, 0.01)
        end
        testing.advance(3600)
      end
    end)

    it("keeps a rate that is finer than the timers", function()
      local ref, start = ms.spawn(ms.throttle { worker, rate = 5000 }), ms.now()
      for _ = 1, 5000 do ref:tell("add") end
      assert.equal(5000, ref:ask("get"))
      assert.near(1, ms.now() - start, 0.02)
    end)

    it("forwards its queued messages before it stops", function()
      local ref = ms.spawn(ms.throttle { worker, rate = 2 })
      for _ = 1, 4 do ref:tell("add") end
      local total = ref:ask_async("get")
      ref:stop()
      assert.equal(4, total:await())
    end)

    it("answers the excess with the fallback, which may be false", function()
      local ref = ms.spawn(ms.throttle { worker, rate = 1, burst = 2, fallback = false })
      assert.same({ 1, 2, false }, { ref:ask("echo", 1), ref:ask("echo", 2), ref:ask("echo", 3) })
      testing.advance(1)
      assert.same({ 4, false }, { ref:ask("echo", 4), ref:ask("echo", 5) })
    end)

    it("passes the message to a fallback function, and survives its failure", function()
      local ref = ms.spawn(ms.throttle { worker, rate = 1, fallback = function(_, n) return "busy", n + 1 end })
      ref:tell("add")
      assert.equal("failed", capture_ask_error(ref, "echo").code)
      assert.same({ "busy", 2 }, { ref:ask("echo", 1) })
    end)

    it("reports a tell that it rejects", function()
      ms.subscribe("dead_letter")
      local ref = ms.spawn(ms.throttle { worker, rate = 1, fallback = "busy" })
      for n = 1, 2 do ref:tell("add", n) end
      assert.same({ ref, "full", "add", 2 }, { ms.receive("dead_letter", 1) })
    end)
  end)

  describe("by response time", function()
    local function overloaded(options)
      local ref = ms.spawn(ms.throttle(options))
      assert.equal("slow", ref:ask("slow", 4, "slow"))
      return ref
    end

    it("tolerates one slightly slow call, but not many", function()
      local ref = ms.spawn(ms.throttle { worker, max_latency = 1, fallback = "busy" })
      local answers = {}
      for i = 1, 5 do answers[i] = ref:ask("slow", 1.5, "ok") end
      assert.same({ "ok", "ok", "ok", "ok", "busy" }, answers)
    end)

    it("answers with the fallback while overloaded, and recovers by itself", function()
      ms.subscribe("throttle")
      local ref = overloaded { worker, max_latency = 0.5, cooldown = 10, fallback = "busy" }
      assert.equal("busy", ref:ask("echo", "real"))
      testing.advance(10.1)
      for _ = 1, 3 do assert.equal("real", ref:ask("echo", "real")) end
      assert.same({ ref, "overloaded" }, { ms.receive("throttle", 0) })
      assert.same({ ref, "recovered" }, { ms.receive("throttle", 0) })
    end)

    it("tries one call at a time, and stays overloaded if that is slow", function()
      local ref = overloaded { worker, max_latency = 0.5, fallback = "busy" }
      testing.advance(1.1)
      local trial = ref:ask_async("slow", 0.6, "trial")
      assert.equal("busy", ref:ask("echo", "real"))
      assert.equal("trial", trial:await())
      assert.equal("busy", ref:ask("echo", "real"))
    end)

    it("detects a target that never replies", function()
      local ref = ms.spawn(ms.throttle { testing.probe().ref, max_latency = 0.5, fallback = "busy" })
      ref:tell("never answered")
      testing.advance(2)
      assert.equal("busy", ref:ask("echo"))
    end)

    it("fails with full if it has no fallback", function()
      assert.equal("full", capture_ask_error(overloaded { worker, max_latency = 0.5 }, "echo").code)
    end)
  end)

  it("checks its options at the caller's line", function()
    local assert_usage_error = support.assert_usage_error
    assert_usage_error("needs 'rate' or 'max_latency'", function() ms.throttle { worker } end)
    assert_usage_error("rate must be", function() ms.throttle { worker, rate = 0 } end)
    assert_usage_error("'burst' requires 'rate'", function() ms.throttle { worker, max_latency = 1, burst = 2 } end)
    assert_usage_error("longer than max_latency",
      function() ms.throttle { worker, max_latency = 2, call_timeout = 1 } end)
    assert_usage_error("must be a function", function() ms.throttle { rate = 1 } end)
  end)
end)
