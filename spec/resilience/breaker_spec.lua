local actors = require "spec.support.actors"
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local get_state = require("moonstage.breaker").state

local worker, capture_error, capture_ask_error = support.worker, actors.capture_error, support.capture_ask_error

describe("a circuit breaker", function()
  before_each(function() testing.start() end)
  after_each(testing.stop)

  describe("around calls", function()
    local function fail(breaker, times)
      for _ = 1, times do assert.equal("down", capture_error(breaker.call, breaker, error, "down", 0)) end
    end
    local function succeed(breaker) assert.equal("1", breaker:call(tostring, 1)) end

    it("passes arguments and results", function()
      assert.same({ 1, nil, 3 }, { ms.breaker():call(function(...) return ... end, 1, nil, 3) })
    end)

    it("raises a usage error when a method is called with a dot", function()
      local breaker = ms.breaker()
      support.assert_usage_error("breaker:call(...)", function() breaker.call(print) end)
      support.assert_usage_error("breaker:state(...)", function() breaker.state() end)
    end)

    it("opens only after max_failures consecutive failures", function()
      local breaker = ms.breaker { max_failures = 3 }
      fail(breaker, 2)
      succeed(breaker)
      fail(breaker, 2)
      assert.equal("closed", breaker:state())
      fail(breaker, 1)
      assert.equal("open", breaker:state())
    end)

    it("rejects calls while open, and reports the remaining time", function()
      local breaker = ms.breaker { max_failures = 1, reset_timeout = 30, name = "db" }
      fail(breaker, 1)
      testing.advance(10)
      local err = capture_error(breaker.call, breaker, error, "was called")
      assert.equal("open", err.code)
      assert.matches('"db" is open for another 20 s', err.message)
    end)

    it("allows one trial call when half open, and reports each state change", function()
      local changes = {}
      local breaker = ms.breaker { max_failures = 1, on_change = function(state) changes[#changes + 1] = state end }
      fail(breaker, 1)
      testing.advance(15.1)
      fail(breaker, 1)
      testing.advance(15.1)
      breaker:call(function() assert.equal("open", capture_error(breaker.call, breaker, tostring, 1).code) end)
      assert.same({ "open", "half_open", "open", "half_open", "closed" }, changes)
    end)

    it("counts a slow call as a failure, but returns its result", function()
      local breaker = ms.breaker { max_failures = 1, call_timeout = 1 }
      assert.equal("late", breaker:call(worker().slow, 2, "late"))
      assert.equal("open", breaker:state())
    end)

    it("can stay open longer each time, until a success", function()
      local breaker = ms.breaker { max_failures = 1, reset_timeout = { min = 10, max = 30, jitter = 0 } }
      local function assert_open_for(seconds)
        fail(breaker, 1)
        testing.advance(seconds - 0.1)
        assert.equal("open", breaker:state())
        testing.advance(0.2)
        assert.equal("half_open", breaker:state())
      end
      for _, seconds in ipairs { 10, 20, 30, 30 } do assert_open_for(seconds) end
      succeed(breaker)
      assert_open_for(10)
    end)

    it("is copied into an actor with its methods", function()
      local breaker = ms.breaker { max_failures = 1 }
      local ref = ms.spawn(function()
        return { trip = function()
          pcall(breaker.call, breaker, error)
          return breaker:state()
        end }
      end)
      assert.same({ "open", "closed" }, { ref:ask("trip"), breaker:state() })
    end)
  end)

  describe("around an actor", function()
    it("forwards replies and failures, then opens", function()
      local ref = ms.spawn(ms.breaker { worker, max_failures = 2 })
      assert.same({ 1, nil, 3 }, { ref:ask("echo", 1, nil, 3) })
      for _ = 1, 2 do assert.equal("boom", capture_ask_error(ref, "crash").error) end
      assert.equal("open", capture_ask_error(ref, "echo").code)
    end)

    it("counts slow calls, and ignores results from before it opened", function()
      local target = testing.probe()
      local ref = ms.spawn(ms.breaker { target.ref, max_failures = 1, call_timeout = 1 })
      local first = ref:ask_async("first")
      testing.advance(0.5)
      local second = ref:ask_async("second")
      assert.equal("timeout", capture_error(first.await, first).code)
      target:expect("first")
      target:expect("second")
      target:reply("fine")
      assert.equal("fine", second:await())
      assert.equal("open", get_state(ref))
    end)

    it("lets exactly one trial through, and publishes each change when it happens", function()
      ms.subscribe("breaker")
      local ref = ms.spawn(ms.breaker { worker, max_failures = 1, reset_timeout = 10, name = "db" })
      ref:tell("crash")
      assert.same({ ref, "open", "db" }, { ms.receive("breaker", 1) })
      assert.same({ ref, "half_open", "db" }, { ms.receive("breaker", 11) })
      local trial = ref:ask_async("slow", 1, "well")
      assert.equal("open", capture_ask_error(ref, "echo").code)
      assert.equal("well", trial:await())
      assert.same({ ref, "closed", "db" }, { ms.receive("breaker", 1) })
    end)

    it("reports a tell that it rejects", function()
      ms.subscribe("dead_letter")
      local ref = ms.spawn(ms.breaker { worker, max_failures = 1 })
      capture_ask_error(ref, "crash")
      ref:tell("add", 1)
      assert.same({ ref, "open", "add", 1 }, { ms.receive("dead_letter", 1) })
    end)

    it("does not count an unhandled message as a failure of the target", function()
      local ref = ms.spawn(ms.breaker { worker, max_failures = 1 })
      assert.equal("unhandled", capture_ask_error(ref, "nonsense").code)
      assert.equal("closed", get_state(ref))
    end)

    it("starts a stopped child again for the trial", function()
      local ref = ms.spawn(ms.breaker { { worker, supervise = "stop", name = "db" }, max_failures = 1 })
      capture_ask_error(ref, "crash")
      testing.advance(16)
      assert.same({}, ms.children(ref))
      assert.equal(0, ref:ask("get"))
    end)

    it("answers the calls in progress before it stops", function()
      local ref = ms.spawn(ms.breaker { ms.pool { worker, size = 2 } })
      local futures = {}
      for i = 1, 4 do futures[i] = ref:ask_async("slow", 1, i) end
      ref:stop()
      assert.same({ 1, 2, 3, 4 }, (ms.await_all(futures, 5)))
      assert.equal(0, ms.stats().dead_letters)
    end)
  end)

  it("checks its options at the caller's line", function()
    local assert_usage_error = support.assert_usage_error
    assert_usage_error("did you mean 'max_failures'", function() ms.breaker { max_failure = 1 } end)
    assert_usage_error("unknown option 'supervise'", function() ms.breaker { supervise = "stop" } end)
    assert_usage_error("max_failures must be", function() ms.breaker { worker, max_failures = 0 } end)
    assert_usage_error("reset_timeout must be", function() ms.breaker { reset_timeout = "soon" } end)
    assert_usage_error("must be a function", function() ms.breaker():call("f") end)
  end)
end)
