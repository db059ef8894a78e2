local actors = require "spec.support.actors"
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

describe("ms.retry", function()
  local times
  before_each(function()
    testing.start()
    times = {}
  end)
  after_each(testing.stop)

  local function flaky(failures, ...)
    times[#times + 1] = ms.now()
    if #times <= failures then error({ attempt = #times }) end
    return ...
  end

  it("returns the results of the first call that succeeds", function()
    assert.same({ "a", nil, "c" }, { ms.retry(flaky, 2, "a", nil, "c") })
    assert.equal(3, #times)
  end)

  it("raises the last error unchanged, without a final delay", function()
    assert.same({ attempt = 3 }, actors.capture_error(ms.retry, flaky, 99))
    assert.equal(times[3], ms.now())
  end)

  it("doubles the delay up to the maximum", function()
    ms.retry { flaky, 5, attempts = 9, backoff = { min = 600, max = 3600, jitter = 0 } }
    for i, delay in ipairs { 600, 1200, 2400, 3600, 3600 } do assert.near(delay, times[i + 1] - times[i], 0.01) end
  end)

  it("starts no call after its deadline", function()
    actors.capture_error(ms.retry, { flaky, 99, within = 10.5, backoff = { min = 1, max = 1, jitter = 0 } })
    assert.equal(11, #times)
  end)

  it("gives up on an error for which retry_if returns false", function()
    local function retry_if(err) return err.attempt < 2 end
    assert.same({ attempt = 2 }, actors.capture_error(ms.retry, { flaky, 99, attempts = 9, retry_if = retry_if }))
  end)

  it("repeats an ask from inside an actor", function()
    local probe = testing.probe()
    local ref = ms.spawn(function(server)
      return { fetch = function() return ms.retry(server.ask_within, server, 1, "get") end }
    end, probe.ref)
    local future = ref:ask_async("fetch")
    for _ = 1, 2 do probe:expect("get") end
    probe:reply("second time")
    assert.equal("second time", future:await())
  end)

  it("checks its options at the caller's line", function()
    local assert_usage_error = support.assert_usage_error
    assert_usage_error("did you mean 'attempts'", function() ms.retry { flaky, attemps = 1 } end)
    assert_usage_error("attempts must be", function() ms.retry { flaky, attempts = 0 } end)
    assert_usage_error("go inside the table", function() ms.retry({ attempts = 2 }, flaky) end)
    assert_usage_error("must be a function", function() ms.retry {} end)
  end)
end)
