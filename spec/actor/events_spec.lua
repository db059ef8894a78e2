local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local worker = support.worker

describe("the event stream", function()
  before_each(function() testing.start() end)
  after_each(testing.stop)

  local function assert_silent() assert.is_nil((ms.receive(nil, 1))) end

  it("delivers one copy to each subscriber of a topic, in order", function()
    local probe = testing.probe()
    ms.spawn(function(out)
      ms.subscribe("news")
      return { news = function(...) out:tell("heard", ...) end }
    end, probe.ref)
    testing.settle()
    ms.subscribe("news")
    ms.subscribe("news")
    ms.publish("sport", 0)
    for n = 1, 3 do ms.publish("news", n, { n }) end
    for n = 1, 3 do
      assert.same({ "news", n, { n } }, { ms.receive(nil, 1) })
      probe:expect("heard", n, { n })
    end
    assert_silent()
  end)

  it("stops at unsubscribe", function()
    ms.subscribe("news")
    ms.unsubscribe("news")
    ms.publish("news")
    assert_silent()
  end)

  it("removes a subscriber that restarts or stops", function()
    local function listener() return { listen = function() ms.subscribe("news") end, crash = error } end
    local restarted, stopped = ms.spawn(listener), ms.spawn(listener)
    restarted:tell("listen")
    stopped:tell("listen")
    restarted:tell("crash")
    stopped:stop()
    testing.settle()
    ms.publish("news")
    testing.settle()
    assert.equal(0, ms.stats().dead_letters)
  end)

  it("publishes dead letters, with the cause and the message", function()
    ms.subscribe("dead_letter")
    local ref = ms.spawn { worker, mailbox = { capacity = 1, overflow = "drop_new" } }
    ref:tell("nonsense", 1)
    ref:tell("add", 2)
    assert.same({ ref, "full", "add", 2 }, { ms.receive("dead_letter", 1) })
    assert.same({ ref, "unhandled", "nonsense", 1 }, { ms.receive("dead_letter", 1) })
    ref:stop()
    testing.settle()
    ref:tell("add", 3)
    assert.same({ ref, "dead", "add", 3 }, { ms.receive("dead_letter", 1) })
  end)

  it("publishes failures, with the directive", function()
    ms.subscribe("failure")
    for _, directive in ipairs { "resume", "restart", "stop", "escalate" } do
      local ref = ms.spawn { worker, supervise = directive }
      ref:tell("crash", { id = 1 })
      local failed, err, decision = ms.receive("failure", 1)
      assert.same({ ref, { id = 1 }, directive }, { failed, err.error, decision })
    end
  end)

  it("publishes log records at or above the level", function()
    ms.configure { log_level = "info" }
    ms.subscribe("log")
    ms.spawn { function()
      ms.log.debug("hidden")
      ms.log.info("a record from the events spec")
    end, name = "talker" }
    assert.same({ "info", "/user/talker", "a record from the events spec" }, { ms.receive("log", 1) })
    assert_silent()
  end)

  it("publishes a crash report with the path, the error, the message, the line and the directive", function()
    ms.configure { log_level = "error" }
    ms.subscribe("log")
    local ref = ms.spawn { function() return { pay = function() error({ planned = true }) end } end, name = "till" }
    ref:tell("pay", 12, ("x"):rep(10000))
    local level, path, text = ms.receive("log", 1)
    assert.same({ "error", "/user/till" }, { level, path })
    assert.matches('planned = true.*while handling: .*"pay", 12.*events_spec.lua:%d+.*decision: restart', text)
    assert.is_true(#text < 1000)
  end)

  it("does not loop when a subscriber fails or ignores its events", function()
    ms.spawn(function()
      ms.subscribe("failure")
      ms.subscribe("dead_letter")
      return { failure = function() error("again") end }
    end)
    local ref = ms.spawn(worker)
    testing.settle()
    ref:tell("crash")
    ref:tell("nonsense")
    testing.advance(10)
    assert.same({ 2, 1 }, { ms.stats().failures, ms.stats().dead_letters })
  end)
end)
