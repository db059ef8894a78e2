local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local drain, pack = actors.drain, actors.pack

for caller, run in pairs({ ["the script"] = function(f) return f() end, ["an actor"] = actors.run_in_actor }) do
  describe("a timer in " .. caller, function()
    suite.use_fresh_system("virtual")

    it("sends a copy of its values once, after the delay", function()
      local message, elapsed, rest = run(function()
        local start, value = ms.now(), { n = 1 }
        ms.after(2, "ring", value, nil)
        value.n = 2
        collectgarbage()
        return pack(ms.receive()), ms.now() - start, drain(10)
      end)
      assert.same({ pack("ring", { n = 1 }, nil), {} }, { message, rest })
      suite.assert_elapsed(2, elapsed)
    end)

    it("fires in order of time, and equal times in order of creation", function()
      assert.same({ { 1 }, { 2 }, { 3 }, { 4 }, { 5 }, { 6 } }, run(function()
        ms.after(300, 6)
        for i = 3, 5 do ms.after(1, i) end
        ms.after(0.01, 2)
        ms.after(0, 1)
        return drain(300)
      end))
    end)

    it("repeats without drift until it is cancelled", function()
      local elapsed, rest = run(function()
        local start, timer = ms.now(), ms.every(0.1, "tick")
        for _ = 1, 100 do
          ms.receive("tick")
          ms.sleep(0.03)
        end
        timer:cancel()
        return ms.now() - start, drain(1)
      end)
      assert.near(10.03, elapsed, 0.01)
      assert.same({}, rest)
    end)

    it("does not accumulate ticks while its owner is busy", function()
      assert.equal(1, run(function()
        ms.every(1, "tick")
        ms.sleep(10.5)
        return #drain()
      end))
    end)

    it("is never delivered once cancelled, even if it is queued or was skipped", function()
      assert.same({ true, true, true, true, {} }, run(function()
        local passed, periodic = ms.after(1, "passed"), ms.every(1, "periodic")
        ms.receive("nothing", 2)
        local queued, pending = ms.after(1, "queued"), ms.after(100, "pending")
        ms.sleep(2)
        return { passed:cancel(), periodic:cancel(), queued:cancel(), pending:cancel(), drain(200) }
      end))
    end)

    it("returns false from cancel once it is inactive, and does not affect newer timers", function()
      assert.same({ false, false, { { "newer" } } }, run(function()
        local fired, cancelled = ms.after(1, "fired"), ms.after(1, "cancelled")
        cancelled:cancel()
        ms.receive("fired")
        ms.after(1, "newer")
        return { fired:cancel(), cancelled:cancel(), drain(2) }
      end))
    end)

    it("never fires for math.huge", function()
      assert.same({}, run(function()
        ms.after(math.huge, "never")
        ms.after(1e18, "never")
        return drain(100)
      end))
    end)

    it("sleeps for the specified time, and keeps the messages", function()
      local elapsed, mail = run(function()
        local start = ms.now()
        ms.after(1, "mail")
        ms.sleep(0)
        ms.sleep(2.5)
        return ms.now() - start, drain()
      end)
      suite.assert_elapsed(2.5, elapsed)
      assert.same({ { "mail" } }, mail)
    end)
  end)
end

describe("an actor's timers", function()
  suite.use_fresh_system("virtual")

  local function reporter(idle)
    ms.idle(idle)
    local handlers = actors.test_actor()
    function handlers.tick() ms.parent():tell("tick") end
    function handlers.idle() ms.parent():tell("idle at", ms.now()) end
    return handlers
  end

  it("are cancelled by a restart, even if queued", function()
    ms.spawn(reporter):tell("call", function()
      ms.after(1, "tick")
      ms.after(3, "tick")
      ms.every(1, "tick")
      ms.idle(1)
      ms.sleep(2)
      error("boom")
    end)
    assert.same({}, drain(10))
  end)

  it("send 'idle' after each period without messages", function()
    local start, ref = ms.now(), ms.spawn(reporter, 2)
    for _ = 1, 3 do
      ms.sleep(1)
      ref:tell("echo")
    end
    suite.assert_elapsed(5, ms.receive("idle at", 10) - start)
    suite.assert_elapsed(7, ms.receive("idle at", 10) - start)
  end)

  it("send no 'idle' after ms.idle(nil)", function()
    ms.spawn(reporter, 2):tell("call", ms.idle, nil)
    assert.same({}, drain(10))
  end)

  it("send 'idle' in thread style", function()
    assert.equal("idle", actors.run_in_actor(function()
      ms.idle(1)
      return ms.receive(nil, 10)
    end))
  end)
end)

describe("timers on the real clock", function()
  suite.use_fresh_system("real")

  it("are never early, and the clock is monotonic", function()
    assert.equal(0, actors.run_in_actor(function()
      local early = 0
      for i = 1, 300 do ms.after(i % 30 / 1000, "due", ms.now() + i % 30 / 1000) end
      for _ = 1, 300 do
        if ms.receive("due") > ms.now() + 1e-6 then early = early + 1 end
      end
      for _ = 1, 20 do
        local start = ms.now()
        ms.sleep(0.001)
        ms.receive("nothing", 0.001)
        if ms.now() - start < 0.002 - 1e-6 then early = early + 1 end
      end
      return early
    end))
  end)

  it("deliver nothing when a cancel races the tick", function()
    assert.same({}, actors.run_in_actor(function()
      for i = 1, 100 do
        local timer = (i % 2 == 0 and ms.after or ms.every)(0.001, "tick")
        ms.sleep(i % 3 * 0.0007)
        timer:cancel()
      end
      return drain(0.02)
    end))
  end)

  it("fire on a VM that is always busy", function()
    ms.spawn(function()
      ms.after(0.02, "ring")
      ms.self():tell("spin")
      return {
        spin = function() ms.self():tell("spin") end,
        ring = function() ms.stop("rang") end,
      }
    end)
    ms.watch(ms.children()[1])
    assert.equal("rang", select(2, ms.receive("terminated", 30)))
  end)
end)

describe("ms.idle(0)", function()
  suite.use_fresh_system("virtual")

  it("raises, and keeps the previous setting", function()
    local err, message = actors.run_in_actor(function()
      ms.idle(1)
      return actors.capture_error(ms.idle, 0), ms.receive(nil, 2)
    end)
    suite.assert_contains("ms.idle", err)
    assert.equal("idle", message)
  end)
end)
