local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local worker = support.worker

describe("ms.gather", function()
  before_each(function() testing.start() end)
  after_each(testing.stop)

  it("asks all at once, and returns when the last has answered", function()
    local start = ms.now()
    local results, errors = ms.gather {
      price = { ms.spawn(worker), "slow", 1, 9.5 }, stock = { ms.spawn(worker), "slow", 2, false, default = true },
    }
    assert.same({ { price = 9.5, stock = false }, {} }, { results, errors })
    assert.near(2, ms.now() - start, 0.01)
  end)

  it("substitutes defaults for late, failed and dead replies, at one deadline", function()
    local dead, start = ms.spawn(function() end), ms.now()
    local results, errors = ms.gather({
      { ms.spawn(worker), "echo", "real", default = "unused" },
      { ms.spawn(worker), "slow", 3, default = "late" },
      { ms.spawn(worker), "slow", 3, default = false },
      { ms.spawn(worker), "crash", default = "failed" },
      { dead, "echo" },
    }, 1)
    assert.same({ "real", "late", false, "failed" }, results)
    assert.is_nil(errors[1])
    assert.same({ "timeout", "failed", "dead" }, { errors[2].code, errors[4].code, errors[5].code })
    assert.near(1, ms.now() - start, 0.05)
    assert.is_nil((ms.receive(nil, 10)))
  end)

  it("asks entities, from inside an actor", function()
    local doubles = ms.spawn(ms.entities { function(id) return { get = function() return 2 * id end } end })
    local ref = ms.spawn(function()
      return { all = function() return (ms.gather { { doubles:ref(1), "get" }, { doubles, 2, "get" } }) end }
    end)
    assert.same({ 2, 4 }, ref:ask("all"))
  end)

  it("returns an empty result for no requests", function()
    assert.same({ {}, {} }, { ms.gather {} })
  end)

  it("sends nothing if a request is malformed", function()
    local probe, assert_usage_error = testing.probe(), support.assert_usage_error
    assert_usage_error("request 2: the first value must be a ref",
      function() ms.gather { { probe.ref, "x" }, { "x" } } end)
    assert_usage_error("did you mean 'default'", function() ms.gather { { probe.ref, defualt = 1 } } end)
    assert_usage_error("a table of a ref and a message", function() ms.gather { probe.ref } end)
    probe:expect_none()
  end)
end)
