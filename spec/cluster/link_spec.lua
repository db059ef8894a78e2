local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local shapes = require "spec.fixtures.shapes"
local suite = require "spec.support.suite"

local drain, find, capture_error = actors.drain, nodes.find, actors.capture_error

describe("a link", function()
  local lab
  labs.close_after_each()
  before_each(function() lab = labs.new { setup = nodes.spawn_test_actors } end)

  it("transmits tells, asks, futures, forwards and deferred replies", function()
    assert.same({ "b", 2, "c", "late" }, lab:on("a", function()
      local b, c = find("b:/user/test_actor"), find("c:/user/test_actor")
      local where = function() return ms.cluster.node() end
      return {
        b:ask("call", where), b:ask_async("echo", 2):await(),
        b:ask("call", function() ms.forward(c, "call", where) end),
        b:ask("call", function() c:tell("call", function(handle) handle:reply("late") end, ms.defer()) end),
      }
    end))
  end)

  it("keeps refs equal across nodes, and names their nodes and paths", function()
    assert.same({ true, true, "b", "b:/user/test_actor", "a", "a:/user" }, lab:on("a", function()
      local b, c = find("b:/user/test_actor"), find("c:/user/test_actor")
      local keyed = b:ask("call", function(...) return c:ask("echo", ...) end, { [b] = true, [ms.self()] = true })
      return { keyed[b], keyed[ms.self()], b:node(), b:path(), ms.self():node(),
        c:ask("call", function(ref) return ref:path() end, ms.self()) }
    end))
  end)

  it("copies values as between actors", function()
    local numbers = { 1, 1.0, -0.0, 0 / 0, math.huge, 2 ^ 53, math.maxinteger or 1, math.mininteger or -1 }
    local same = lab:on("a", function()
      local cycle = { text = "\0\255" }
      cycle.self = cycle
      local back, hole, copy, area = find("b:/user/test_actor"):ask("call", function(square, ...)
        local list, _, t = ...
        return list, nil, t, square:describe()
      end, shapes.square(3), numbers, nil, cycle)
      return { back = back, hole = hole, cyclic = copy.self == copy, text = copy.text, area = area }
    end)
    local kind = math.type or type
    for i, number in ipairs(numbers) do
      assert.equal(tostring(number) .. kind(number), tostring(same.back[i]) .. kind(same.back[i]))
    end
    assert.same({ back = same.back, cyclic = true, text = "\0\255", area = "area 9" }, same)
  end)

  it("keeps the methods of a plain class, two levels up", function()
    local Base = {}
    Base.__index = Base
    function Base:greet() return self:name() .. " on " .. ms.cluster.node() end
    local Derived = setmetatable({}, Base)
    Derived.__index = Derived
    function Derived:name() return "number " .. self.n end
    local object = setmetatable({ n = 1 }, Derived)
    local function greet(copy) return copy:greet() end
    assert.equal("number 1 on b", lab:on("a", nodes.ask, "b:/user/test_actor", "call", greet, object))
  end)

  it("fails an ask as a local actor would", function()
    local failed, unhandled, late, dead = lab:on("a", function()
      local b = find("b:/user/test_actor")
      local first, second = capture_error(b.ask, b, "raise", { why = 1 }), capture_error(b.ask, b, "unknown")
      local third = capture_error(b.ask_within, b, 0.1, "sleep", 1)
      b:tell("exit")
      return first, second, third, capture_error(b.ask, b, "echo")
    end)
    assert.same({ "failed", { why = 1 } }, { failed.code, failed.error })
    assert.same({ "unhandled", "timeout", "dead" }, { unhandled.code, late.code, dead.code })
    assert.same({}, lab:on("a", drain, 2))
  end)

  it("looks up a path, and waits for it if a timeout is specified", function()
    lab:on("b", function()
      ms.spawn { function()
        ms.sleep(2)
        ms.spawn { actors.echo, name = "late" }
        return {}
      end, name = "slow" }
    end)
    assert.same({ false, false, true, true }, lab:on("a", function()
      return {
        ms.lookup("b:/user/slow/late") ~= nil, ms.lookup("nowhere:/user/test_actor", 0.5) ~= nil,
        ms.lookup("b:/user/slow/late", 5) ~= nil, ms.lookup("a:/user/test_actor") == ms.lookup("/user/test_actor"),
      }
    end))
  end)

  it("keeps each sender's order under delay, jitter and loss", function()
    local collector = lab:on("a", find, "b:/user/collector")
    lab:link("a", "b", { delay = 0.02, jitter = 0.1, loss = 0.2 })
    for first = 1, 2000, 100 do
      lab:on("a", nodes.put, collector, first, first + 99)
      lab:run(0.03)
    end
    assert.same(actors.range(1, 2000), lab:on("a", function() return collector:ask_within(30, "list") end))
  end)

  it("loses nothing in an outage that removes no member", function()
    local collector = lab:on("a", find, "b:/user/collector")
    lab:on("a", nodes.put, collector, 1, 10)
    lab:partition({ "a" }, { "b" })
    lab:on("a", nodes.put, collector, 11, 20)
    lab:run(2.5)
    lab:heal()
    lab:on("a", nodes.put, collector, 21, 30)
    assert.same(actors.range(1, 30), lab:on("a", nodes.ask, collector, "list"))
  end)

  it("counts what it cannot deliver, before and after the removal", function()
    local test_actor = lab:on("a", find, "c:/user/test_actor")
    lab:run(1) -- Unacknowledged messages would be counted too.
    lab:partition({ "c" })
    for round = 1, 2 do
      lab:on("a", nodes.put, test_actor, 1, 50)
      lab:run(8)
      assert.equal(50 * round, lab:on("a", nodes.count_dead_letters))
    end
  end)

  it("fails asks with unreachable: a pending one within 8 s, and later ones immediately", function()
    local test_actor = lab:on("a", find, "c:/user/test_actor")
    lab:partition({ "c" })
    for _, limit in ipairs { 8, 0.01 } do
      local start = lab:now()
      assert.equal("unreachable", capture_error(lab.on, lab, "a",
        function() test_actor:ask_within(60, "echo") end).code)
      assert.is_true(lab:now() - start < limit)
      lab:run(8)
    end
  end)

  it("never lets a stale ref reach an actor of a node's next incarnation", function()
    local old = lab:on("a", nodes.watch, "b:/user/collector")
    lab:restart("b")
    lab:on("a", nodes.put, old, 1, 1)
    assert.equal("unreachable", capture_error(lab.on, lab, "a", nodes.ask, old, "list").code)
    assert.same({ { "terminated", old, "unreachable" } }, lab:on("a", drain, 1))
    assert.same({}, lab:on("a", nodes.ask, "b:/user/collector", "list"))
    assert.is_false(old == lab:on("a", find, "b:/user/collector"))
  end)

  it("forgets the paths of a node's previous incarnations after a delay", function()
    local function get_path(ref) return ref:path() end
    local old = lab:on("a", find, "b:/user/test_actor")
    lab:restart("b")
    assert.equal("b:/user/test_actor", lab:on("a", get_path, old))
    lab:run(61)
    lab:restart("b")
    assert.matches("^b:/%$", lab:on("a", get_path, old))
  end)

  it("delivers one notification for each watch of an actor that is terminated, stopping or running", function()
    assert.same({ 1, 1, 1, 0 }, lab:on("a", function()
      local counts = {}
      for i = 1, 4 do
        local ref = ms.spawn { actors.test_actor, node = "b" }
        if i <= 2 then ref:tell("exit") end
        if i == 1 then ms.sleep(1) end
        ms.watch(ref)
        if i == 4 then ms.unwatch(ref) end
        ref:stop()
        counts[i] = #drain(1)
      end
      return counts
    end))
  end)

  it("delivers the notification after the actor's last message, with its reason", function()
    lab:link("a", "b", { jitter = 0.2 })
    local messages = lab:on("a", function()
      local test_actor, me = nodes.watch("b:/user/test_actor"), ms.self()
      test_actor:tell("call", function()
        me:tell("last", ("x"):rep(2 ^ 20))
        ms.stop({ why = "done" })
      end)
      return drain(20)
    end)
    assert.same({ 2, "last", "terminated", { why = "done" } },
      { #messages, messages[1][1], messages[2][1], messages[2][3] })
  end)

  it("stops an actor after what was sent before, or kills it immediately", function()
    assert.same({ "terminated", "handled", "terminated" }, lab:on("a", function()
      local me, tags = ms.self(), {}
      for _, order in ipairs { "kill", "stop" } do
        local ref = ms.spawn { actors.test_actor, node = "b" }
        ms.watch(ref)
        ref:tell("sleep", 1)
        ref:tell("call", function() me:tell("handled") end)
        ref[order](ref)
        for _, message in ipairs(drain(2)) do tags[#tags + 1] = message[1] end
      end
      return tags
    end))
  end)

  it("rejects only the message that is too large #slow", function()
    local rejection, size = lab:on("a", function()
      local test_actor = find("b:/user/test_actor")
      return capture_error(test_actor.tell, test_actor, "echo", ("x"):rep(65 * 2 ^ 20)),
        test_actor:ask_within(60, "call", string.len, ("x"):rep(63 * 2 ^ 20))
    end)
    assert.equal("full", rejection.code)
    assert.equal(63 * 2 ^ 20, size)
    labs.assert_undisturbed(lab)
  end)

  it("limits a sender to the rate of a slow link, in bounded memory", function()
    lab:link("a", "b", { delay = 0.05 })
    local max_size, count = lab:on("a", function()
      local counter, payload, peak = ms.spawn { actors.counter, 0, node = "b" }, ("x"):rep(2 ^ 16), 0
      for _ = 1, 2000 do
        counter:tell("add", 1, payload)
        for _, link in ipairs(ms.cluster.links()) do peak = math.max(peak, link.backlog) end
      end
      return peak, counter:ask_within(60, "get")
    end)
    assert.equal(2000, count)
    assert.is_true(max_size < 32 * 2 ^ 20, "the backlog reached " .. max_size)
  end)

  it("reports its traffic and its round-trip time", function()
    lab:link("a", "b", { delay = 0.05 })
    lab:on("a", nodes.put, lab:on("a", find, "b:/user/collector"), 1, 50)
    lab:run(20)
    local link = lab:on("a", function()
      for _, each in ipairs(ms.cluster.links()) do
        if each.name == "b" then return each end
      end
    end)
    assert.same({ true, lab:address("b") }, { link.connected, link.address })
    assert.is_true(link.sent >= 50 and link.sent_bytes > 50)
    assert.near(0.1, link.round_trip, 0.02)
  end)
end)

describe("an actor spawned on another node", function()
  local lab
  labs.close_after_each()
  before_each(function() lab = labs.new() end)

  local function where()
    return ms.cluster.node()
  end

  it("runs there with its captures, as a child of the caller", function()
    assert.same({ "b", 12, true, true, true }, lab:on("a", function()
      local captured = 5
      local child = ms.spawn { function(n)
        return { facts = function() return where(), captured + n, ms.parent() end }
      end, 7, node = "b", name = "far" }
      local node, sum, parent = child:ask("facts")
      return { node, sum, parent == ms.self(), ms.children()[1] == child, ms.lookup("far") == child }
    end))
  end)

  it("is rejected for an unknown node, or a name in use", function()
    suite.assert_contains("nowhere", capture_error(lab.on, lab, "a",
      function() ms.spawn { actors.echo, node = "nowhere" } end))
    suite.assert_contains("already has a child named 'twin'", capture_error(lab.on, lab, "a", function()
      for _, node in ipairs { "b", "c" } do ms.spawn { actors.echo, node = node, name = "twin" } end
    end))
  end)

  it("is restarted, resumed or stopped as its parent specified", function()
    assert.same({ restart = 0, resume = 1, stop = "dead" }, lab:on("a", function()
      local outcomes = {}
      for _, directive in ipairs { "restart", "resume", "stop" } do
        local child = ms.spawn { actors.counter, 0, node = "b", supervise = function() return directive end }
        child:tell("add", 1)
        child:tell("add", {})
        local ok, result = pcall(child.ask, child, "get")
        outcomes[directive] = ok and result or result.code
      end
      return outcomes
    end))
  end)

  it("escalates to its parent", function()
    suite.assert_contains("from afar", lab:on("a", function()
      local parent = ms.spawn { function()
        ms.spawn({ actors.test_actor, node = "b", supervise = "escalate" }):tell("raise", "from afar")
        return {}
      end, supervise = "stop" }
      ms.watch(parent)
      return tostring(select(2, ms.receive("terminated", 5)))
    end))
  end)

  it("stops before its parent does", function()
    assert.same({ "child", "parent" }, lab:on("a", function()
      local me = ms.self()
      local parent = ms.spawn(function()
        local child = ms.spawn { function()
          ms.on_stop(function() me:ask("child") end)
          return {}
        end, node = "b" }
        ms.on_stop(function() me:tell("parent", child) end)
        return { ready = function() end }
      end)
      parent:ask("ready")
      parent:stop()
      local first = ms.receive(nil, 5)
      ms.defer():reply()
      return { first, (ms.receive(nil, 5)) }
    end))
  end)

  it("stops when its parent's node is removed", function()
    local child = lab:on("c", function() return ms.spawn { actors.echo, node = "a" } end)
    lab:on("a", ms.watch, child)
    lab:kill("c")
    assert.equal(child, lab:on("a", ms.receive, "terminated", 8))
  end)

  it("does not delay its parent's stop once its own node is removed", function()
    local parent = lab:on("a", function()
      local ref = ms.spawn(actors.test_actor)
      ref:ask("call", function() ms.spawn { actors.echo, node = "c" } end)
      ms.watch(ref)
      return ref
    end)
    lab:kill("c")
    lab:run(8)
    assert.same({}, lab:on("a", ms.children, parent))
    lab:on("a", function() parent:stop() end)
    assert.equal(parent, lab:on("a", ms.receive, "terminated", 0.1))
  end)

  for strategy, expected in pairs { one_for_one = { 1, 0, 1 }, one_for_all = { 0, 0, 0 },
    rest_for_one = { 1, 0, 0 } } do
    it("is restarted with its siblings under " .. strategy, function()
      assert.same(expected, lab:on("a", function()
        ms.spawn(ms.supervisor {
          name = "top", strategy = strategy, { actors.counter, 0, name = "1", node = "b" },
          { actors.counter, 0, name = "2", node = "c" }, { actors.counter, 0, name = "3" },
        })
        local children, counts = {}, {}
        for i = 1, 3 do
          children[i] = find("top/" .. i)
          children[i]:ask("add", 1)
        end
        children[2]:tell("add", {})
        ms.sleep(1)
        for i, child in ipairs(children) do counts[i] = child:ask("get") end
        return counts
      end))
    end)
  end

  it("is started again by a supervisor with backoff when its node is back", function()
    lab:on("a", function()
      ms.spawn(ms.supervisor { name = "top", backoff = { max = 2 }, { actors.test_actor, name = "far", node = "c" } })
    end)
    local old = lab:on("a", find, "top/far")
    lab:kill("c")
    lab:run(20)
    lab:start("c")
    lab:run(10)
    local new = lab:on("a", find, "top/far")
    assert.is_false(old == new)
    assert.equal("c", lab:on("a", nodes.ask, new, "call", where))
  end)
end)
