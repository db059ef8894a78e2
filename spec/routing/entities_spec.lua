local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local capture_ask_error = support.capture_ask_error

describe("entities", function()
  local probe
  before_each(function()
    testing.start()
    probe = testing.probe()
  end)
  after_each(testing.stop)

  local function device(id, out)
    local handlers = support.worker(out, id)
    handlers.rest = function(seconds)
      ms.on_stop(function() ms.sleep(seconds) end)
      ms.passivate()
    end
    handlers.note = function(n) out:tell("note", n) end
    return handlers
  end

  it("start at their first message, one for each id", function()
    local devices = ms.spawn(ms.entities { device, name = "devices" })
    testing.settle()
    assert.same({}, ms.children(devices))
    for _, id in ipairs { "a", 7, "a", "7" } do devices:tell(id, "add") end
    assert.same({ 2, 2, 2 }, { devices:ask("a", "get"), devices:ask(7, "get"), (devices:ask("7", "get")) })
    assert.equal("/user/devices/a", devices:ask("a", "who"):path())
  end)

  it("receive their id and then the arguments, nils included", function()
    local ref = ms.spawn(ms.entities { function(...)
      local count, id, _, last = select("#", ...), ...
      return { get = function() return count, id, last end }
    end, nil, "last" })
    assert.same({ 3, "x", "last" }, { ref:ask("x", "get") })
  end)

  it("are passivated when idle, and start with fresh state", function()
    local devices = ms.spawn(ms.entities { device, probe.ref, idle = 120 })
    for _ = 1, 3 do
      devices:tell("a", "add")
      testing.advance(100)
    end
    assert.equal("+a", support.read_timeline(probe, 1))
    probe:expect_within(30, "stop", "a", "normal")
    assert.equal(0, devices:ask("a", "get"))
  end)

  it("receive, in order, the messages that arrived during their passivation", function()
    local devices = ms.spawn(ms.entities { device, probe.ref })
    devices:ask("a", "rest", 1)
    for n = 1, 3 do devices:tell("a", "note", n) end
    for _, kind in ipairs { "start", "stop", "start" } do probe:expect(kind, "a") end
    for n = 1, 3 do probe:expect("note", n) end
  end)

  it("restart with their id, or follow the options of their own spec", function()
    local restarting = ms.spawn(ms.entities { device, probe.ref })
    restarting:tell("a", "crash")
    assert.equal("+a -a +a", support.read_timeline(probe, 3))
    local resuming = ms.spawn(ms.entities { { device, supervise = "resume" } })
    for _, tag in ipairs { "add", "crash" } do resuming:tell("a", tag) end
    assert.equal(1, resuming:ask("a", "get"))
  end)

  it("start again at the next message after a stop", function()
    local devices = ms.spawn(ms.entities { device })
    local first = devices:ask("a", "who")
    first:kill()
    testing.settle()
    assert.not_equal(first, devices:ask("a", "who"))
  end)

  it("reject a message that does not start with an id", function()
    assert.equal("unhandled", capture_ask_error(ms.spawn(ms.entities { device }), {}, "get").code)
  end)

  it("have refs that are comparable, sendable and valid after a passivation", function()
    local devices = ms.spawn(ms.entities { device, idle = 1 })
    local a = devices:ref("a")
    assert.is_true(a == devices:ref("a") and a ~= devices:ref("b") and a ~= devices)
    assert.is_true(a == ms.spawn(support.worker):ask("echo", a))
    ms.spawn(function(entity) return { go = function() entity:forward("add") end } end, a):ask("go")
    a:tell("add")
    assert.same({ 2, 2, 2 }, { a:ask("get"), a:ask_within(1, "get"), a:ask_async("get"):await() })
    testing.advance(2)
    assert.equal(0, a:ask("get"))
  end)

  it("check their options at the caller's line", function()
    local assert_usage_error = support.assert_usage_error
    assert_usage_error("did you mean 'idle'", function() ms.entities { device, idel = 1 } end)
    assert_usage_error("idle must be more than 0", function() ms.entities { device, idle = 0 } end)
    assert_usage_error("named by its id", function() ms.entities { { device, name = "x" } } end)
    assert_usage_error("must be a function", function() ms.entities {} end)
    assert_usage_error("the id must be", function() ms.spawn(ms.entities { device }):ref(1.5) end)
  end)
end)

describe("entities on real threads", function()
  before_each(function() testing.start { clock = "real", threads = 4 } end)
  after_each(testing.stop)

  it("lose nothing to passivation when their mailboxes are bounded", function()
    local count = 30000
    local function entity(_, out)
      return { job = function(n)
        out:tell("done", n)
        ms.passivate()
      end }
    end
    local ref = ms.spawn(ms.entities { { entity, ms.self(), mailbox = { capacity = count } } })
    for n = 1, count do
      ref:tell("only", "job", n)
      for _ = 1, n % 50 do ms.now() end -- Varies the send time across the entity's short lifetime.
    end
    for n = 1, count do assert.equal(n, ms.receive("done", 10)) end
  end)

  it("lose and reorder nothing across passivations", function()
    local ref = ms.spawn(ms.entities { function(id, out)
      ms.on_stop(function() out:tell("passivated") end)
      return { job = function(n)
        out:ask("done", id, n)
        if n % 7 == 0 then ms.passivate() end
      end }
    end, ms.self(), idle = 0.001 })
    ms.spawn(function()
      for n = 1, 500 do
        for id = 1, 4 do ref:tell(id, "job", n) end
        if n % 10 == 0 then ms.sleep(0.002) end
      end
    end)
    local last = { 0, 0, 0, 0 }
    for _ = 1, 2000 do
      local id, n = ms.receive("done", 10)
      ms.defer():reply()
      assert.equal(last[id] + 1, n)
      last[id] = n
    end
    assert.equal(0, select("#", ms.receive("passivated", 10)))
  end)
end)
