local actors = require "spec.support.actors"
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local P, worker, capture_ask_error = ms.pattern, support.worker, support.capture_ask_error

describe("supervision", function()
  local probe
  before_each(function()
    testing.start()
    probe = testing.probe()
  end)
  after_each(testing.stop)

  local function start_time_reporter(out)
    out:tell("started", ms.now())
    return worker()
  end

  -- Crashes the actor `count` times, and returns the duration of each restart.
  local function measure_restart_delays(ref, count)
    local delays = {}
    for i = 1, count do
      local before = ms.now()
      ref:tell("crash")
      delays[i] = select(2, probe:expect_within(10000, "started")) - before
    end
    return delays
  end

  describe("by default", function()
    it("restarts an actor with fresh state, and keeps its ref and its messages", function()
      local ref = ms.spawn(worker)
      for _, tag in ipairs { "add", "add", "crash", "add" } do ref:tell(tag) end
      assert.equal(1, ref:ask("get"))
      assert.equal(1, ms.stats(ref).restarts)
    end)

    it("fails the caller immediately, with the error and the user's own line", function()
      local ref = ms.spawn(function() return { go = function() error({ id = 7 }) end } end)
      local before = ms.now()
      local err = capture_ask_error(ref, "go")
      assert.equal("failed", err.code)
      assert.same({ id = 7 }, err.error)
      assert.matches("supervision_spec.lua:%d+", err.traceback)
      assert.equal(before, ms.now())
    end)

    it("stops an actor that fails before it has handlers", function()
      probe:watch(ms.spawn(function(out)
        out:tell("ran")
        ms.sleep(1)
        error("early", 0)
      end, probe.ref))
      probe:expect("ran")
      probe:expect("terminated", P.any, { code = "failed", error = "early" })
      probe:expect_none(60)
    end)

    it("stops an actor in thread style", function()
      local ref = ms.spawn(function() error(ms.receive("fail"), 0) end)
      probe:watch(ref)
      ref:tell("fail", "why")
      probe:expect("terminated", ref, { error = "why" })
    end)

    it("limits restarts to ten a second after ten in ten seconds", function()
      local ref = ms.spawn(start_time_reporter, probe.ref)
      probe:expect("started")
      local delays = measure_restart_delays(ref, 12)
      assert.equal(0, delays[10])
      assert.near(0.1, delays[11], 0.01)
      assert.near(0.1, delays[12], 0.01)
    end)
  end)

  describe("a restart", function()
    it("passes fresh copies of the arguments and the captures", function()
      local captured = { count = 0 }
      local ref = ms.spawn(function(argument)
        return {
          bump = function()
            captured.count, argument.count = captured.count + 1, argument.count + 1
            return captured.count, argument.count
          end,
          crash = error,
        }
      end, { count = 10 })
      ref:tell("bump")
      assert.same({ 2, 12 }, { ref:ask("bump") })
      ref:tell("crash")
      assert.same({ 1, 11 }, { ref:ask("bump") })
    end)

    it("keeps the watchers, which are notified only of the termination", function()
      local ref = ms.spawn(worker)
      probe:watch(ref)
      ref:tell("crash")
      probe:expect_none()
      ref:stop()
      probe:expect("terminated", ref, "normal")
      probe:expect_none()
    end)

    it("keeps the stash", function()
      local ref = ms.spawn(function(out)
        local again = ms.stats(ms.self()).restarts > 0
        return { job = function(n) if again then out:tell("job", n) else ms.stash() end end, crash = error }
      end, probe.ref)
      ref:tell("job", 1)
      ref:tell("job", 2)
      ref:tell("crash")
      ref:tell("job", 3)
      for n = 1, 3 do probe:expect("job", n) end
    end)

    it("stops the children, then runs the stop hook, then starts again", function()
      local ref = ms.spawn(function(out)
        local handlers = worker(out, "parent")
        ms.spawn({ worker, out, "child", name = "child" }):ask("get")
        return handlers
      end, probe.ref)
      assert.equal("+parent +child", support.read_timeline(probe, 2))
      ref:tell("crash")
      assert.equal("-child -parent +parent +child", support.read_timeline(probe, 4))
    end)

    it("cancels timers, watches and futures, even if their messages are queued", function()
      local other, slow = ms.spawn(worker), ms.spawn(worker)
      local ref = ms.spawn(function(out)
        return {
          arm = function()
            ms.after(0.1, "queued tick")
            ms.every(2, "later tick")
            ms.watch(other)
            other:stop()
            slow:ask_async("echo"):pipe("queued reply")
            slow:ask_async("slow", 2):pipe("later reply")
            ms.sleep(1)
            error("boom")
          end,
          ms.otherwise(function(...) out:tell(...) end),
        }
      end, probe.ref)
      ref:tell("arm")
      probe:expect_none(10)
      assert.equal(1, ms.stats(ref).restarts)
    end)

    it("cancels a million live timers", function()
      local ref = ms.spawn(function()
        local handlers = worker()
        handlers.arm = function(count) for i = 1, count do ms.after(10 + i % 100, "add") end end
        return handlers
      end)
      ref:tell("arm", 1000000)
      testing.advance(10.5)
      assert.equal(10000, ref:ask("get"))
      ref:tell("crash")
      testing.advance(200)
      assert.equal(0, ref:ask("get"))
    end)

    it("fails the asks that were deferred, and answers those still queued", function()
      local ref = ms.spawn(function()
        return { hold = function() ms.defer() end, crash = error, ping = function() return "pong" end }
      end)
      local held = ref:ask_async("hold")
      ref:tell("crash")
      local queued = ref:ask_async("ping")
      assert.equal("failed", actors.capture_error(held.await, held).code)
      assert.equal("pong", queued:await())
    end)
  end)

  describe("a directive", function()
    it("resumes with the state as it was", function()
      local ref = ms.spawn { worker, supervise = "resume" }
      ref:tell("add")
      assert.equal("failed", capture_ask_error(ref, "crash").code)
      assert.equal(1, ref:ask("get"))
    end)

    it("restarts even an actor in thread style", function()
      local ref = ms.spawn { function(out)
        out:tell("started")
        error(ms.receive())
      end, probe.ref, supervise = "restart" }
      probe:expect("started")
      ref:tell("go")
      probe:expect("started")
    end)

    it("stops, which fails the queued asks", function()
      local ref = ms.spawn { worker, supervise = "stop" }
      probe:watch(ref)
      ref:tell("crash")
      assert.equal("dead", capture_ask_error(ref, "get").code)
      probe:expect("terminated", ref, { code = "failed", error = "boom" })
    end)

    it("escalates through each parent, and stops at /user", function()
      local function level(depth, behaviour)
        if depth > 0 then ms.spawn { behaviour, depth - 1, behaviour, name = "next", supervise = "escalate" } end
        return worker()
      end
      local top = ms.spawn { level, 2, level, name = "top", supervise = "escalate" }
      probe:watch(top)
      ms.lookup("top/next/next", 1):tell("crash", "deep")
      probe:expect("terminated", top, { code = "failed", error = "deep" })
    end)

    it("lets the parent's own strategy decide about an escalation", function()
      local parent = ms.spawn(function(out)
        ms.spawn { worker, out, "child", supervise = "escalate" }
        return {}
      end, probe.ref)
      local _, _, child = probe:expect("start")
      child:tell("crash")
      assert.equal("-child +child", support.read_timeline(probe, 2))
      assert.equal(1, ms.stats(parent).restarts)
    end)

    it("is checked at the caller's line", function()
      support.assert_usage_error("did you mean 'restart'", function() ms.spawn { worker, supervise = "restrat" } end)
      support.assert_usage_error("did you mean 'within'", function() ms.spawn { worker, supervise = { witin = 1 } } end)
    end)
  end)

  describe("limits", function()
    it("stop the actor when max_restarts is exceeded", function()
      local ref = ms.spawn { worker, supervise = { max_restarts = 2, within = 10 } }
      for _ = 1, 2 do ref:tell("crash") end
      assert.equal(0, ref:ask("get"))
      ref:tell("crash")
      assert.equal("dead", capture_ask_error(ref, "get").code)
    end)

    it("forget the restarts that are outside the window", function()
      local ref = ms.spawn { worker, supervise = { max_restarts = 1, within = 10 } }
      for _ = 1, 5 do
        ref:tell("crash")
        testing.advance(11)
      end
      assert.equal(5, ms.stats(ref).restarts)
    end)

    it("can escalate", function()
      local parent = ms.spawn { function()
        ms.spawn({ worker, supervise = { max_restarts = 0, on_limit = "escalate" } }):tell("crash")
        return {}
      end, supervise = "stop" }
      probe:watch(parent)
      probe:expect("terminated", parent, { error = "boom" })
    end)
  end)

  describe("backoff", function()
    it("doubles up to an hour, and resets after a period without failures", function()
      local ref = ms.spawn { start_time_reporter, probe.ref,
        supervise = { backoff = { min = 600, max = 3600, jitter = 0 } } }
      probe:expect("started")
      local delays = measure_restart_delays(ref, 5)
      for i, expected in ipairs { 600, 1200, 2400, 3600, 3600 } do assert.near(expected, delays[i], 0.01) end
      testing.advance(3601)
      assert.near(600, measure_restart_delays(ref, 1)[1], 0.01)
    end)

    it("adds jitter within its bounds", function()
      local ref = ms.spawn { start_time_reporter, probe.ref,
        supervise = { backoff = { min = 10, max = 10, jitter = 0.5 } } }
      probe:expect("started")
      local delays = measure_restart_delays(ref, 30)
      table.sort(delays)
      assert.is_true(delays[1] >= 10 and delays[1] < 12)
      assert.is_true(delays[30] > 13 and delays[30] <= 15.01)
    end)

    it("keeps the messages", function()
      local ref = ms.spawn { worker, supervise = { backoff = { min = 60 } } }
      ref:tell("crash")
      for _ = 1, 2000 do ref:tell("add") end
      testing.advance(1)
      assert.equal("backoff", ms.stats(ref).waiting)
      assert.equal(2000, ref:ask_within(100, "get"))
    end)
  end)

  describe("a strategy function", function()
    it("sees the failure, and decides", function()
      local out = probe.ref
      local ref = ms.spawn { worker, supervise = function(failure)
        out:tell("asked", failure)
        return failure.error
      end }
      for _, tag in ipairs { "resume", "restart", "stop" } do ref:tell("crash", tag) end
      probe:expect("asked", { error = "resume", child = ref, restarts = 0, traceback = P.match("policy%.lua") })
      probe:expect("asked", { error = "restart", restarts = 0 })
      probe:expect("asked", { error = "stop", restarts = 1 })
      assert.equal("dead", capture_ask_error(ref, "get").code)
    end)

    it("can delay the restart", function()
      local ref = ms.spawn { start_time_reporter, probe.ref, supervise = function() return "restart", 42 end }
      probe:expect("started")
      assert.near(42, measure_restart_delays(ref, 1)[1], 0.01)
    end)

    it("runs while the parent is busy", function()
      ms.spawn(function(out)
        ms.spawn({ worker, out, "child", supervise = function() return "restart" end }):tell("crash")
        ms.sleep(4)
      end, probe.ref)
      for _, kind in ipairs { "start", "stop", "start" } do probe:expect_within(1, kind) end
    end)

    for name, strategy in pairs {
      raises = function() error("bad strategy") end,
      waits = function()
        ms.sleep(1)
        return "resume"
      end,
      ["answers nonsense"] = function() return "retry" end,
    } do
      it("stops the actor if it " .. name, function()
        local ref = ms.spawn { worker, supervise = strategy }
        probe:watch(ref)
        ref:tell("crash")
        probe:expect("terminated", ref, { code = "failed" })
      end)
    end
  end)
end)

describe("supervision on real threads", function()
  before_each(function() testing.start { clock = "real", threads = 4 } end)
  after_each(testing.stop)

  it("answers every ask across hundreds of restarts", function()
    local ref = ms.spawn { worker, supervise = { max_restarts = 1000 } }
    local futures = {}
    for i = 1, 1000 do futures[i] = ref:ask_async(i % 4 == 0 and "crash" or "echo", i) end
    local results, errors = ms.await_all(futures, 60)
    for i = 1, 1000 do assert.equal(i, i % 4 == 0 and errors[i].error or results[i]) end
  end)

  it("delivers one notification for each watch of a stopping actor", function()
    for _ = 1, 300 do
      local ref = ms.spawn { worker, supervise = "stop" }
      ref:tell("crash")
      ms.watch(ref)
      assert.equal(ref, (ms.receive("terminated", 10)))
    end
    assert.is_nil((ms.receive("terminated", 0.05)))
  end)
end)

describe("an error too large for a message", function()
  before_each(function() testing.start({ max_mailbox_bytes = 65536 }) end)
  after_each(function() testing.stop() end)

  for _, size in ipairs({ 40000, 100000 }) do
    local function raise_large_error() error(("x"):rep(size)) end

    it(("reaches the caller as `failed` at %d bytes"):format(size), function()
      assert.equal("failed", actors.capture_error(actors.run_in_actor, raise_large_error).code)
    end)

    it(("reaches the caller through a reply handle at %d bytes"):format(size), function()
      assert.equal("failed", actors.capture_error(actors.run_in_actor,
        function() ms.defer():fail(("x"):rep(size)) end).code)
    end)

    it(("returns watchers a reason at %d bytes"):format(size), function()
      ms.watch(ms.spawn(raise_large_error))
      assert.equal("failed", select(2, ms.receive("terminated")).code)
    end)
  end
end)
