local actors = require "spec.support.actors"
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local P, worker, read_timeline, capture_ask_error = ms.pattern, support.worker, support.read_timeline,
  support.capture_ask_error

describe("a supervisor", function()
  local probe
  before_each(function()
    testing.start()
    probe = testing.probe()
  end)
  after_each(testing.stop)

  local function child(name, options)
    local spec = { worker, probe.ref, name, name = name }
    for key, value in pairs(options or {}) do spec[key] = value end
    return spec
  end

  local function slow_starter(out, name, seconds)
    ms.sleep(seconds)
    return worker(out, name)
  end

  local function start(options, starts)
    options.name = "sup"
    local ref = ms.spawn(ms.supervisor(options))
    for _ = 1, starts or #options do probe:expect("start") end
    return ref
  end

  local function find(name) return ms.lookup("/user/sup/" .. name) end

  local function names(ref)
    local list = {}
    for i, entry in ipairs(ref:ask("children")) do list[i] = entry.name end
    return table.concat(list, " ")
  end

  describe("starting and stopping", function()
    it("starts each child only when the one before is up, across levels", function()
      ms.spawn(ms.supervisor {
        { slow_starter, probe.ref, "a", 2 },
        ms.supervisor { { slow_starter, probe.ref, "b", 1 }, { slow_starter, probe.ref, "c", 0.5 } },
        child("d"),
      })
      assert.equal("+a +b +c +d", read_timeline(probe, 4))
    end)

    it("counts a child in thread style as up at its first receive", function()
      local ref = start({ { function() ms.receive("never") end, name = "a" }, child("b") }, 1)
      assert.equal("a b", names(ref))
    end)

    it("does not wait for a child with await_start = false", function()
      local function poller() while true do ms.sleep(1) end end
      local ref = start({ { poller, name = "a", await_start = false }, child("b") }, 1)
      assert.equal("a b", names(ref))
    end)

    it("names a child that delays the start", function()
      ms.configure { log_level = "warn" }
      ms.subscribe("log")
      ms.spawn(ms.supervisor { { slow_starter, probe.ref, "a", 7, name = "slow" }, name = "sup" })
      assert.matches("still waiting for%s+/user/sup/slow", (select(3, ms.receive("log", 6))))
    end)

    it("stops them in reverse, one at a time, with the reason shutdown", function()
      local function slow_stopper(out, name, seconds)
        local handlers = worker(out, name)
        ms.on_stop(function() ms.sleep(seconds) end)
        return handlers
      end
      local ref = start({
        child("a"), ms.supervisor { child("b"), { slow_stopper, probe.ref, "c", 1 } },
          { slow_stopper, probe.ref, "d", 2 },
      }, 4)
      probe:watch(ref)
      ref:stop()
      for _, name in ipairs { "d", "c", "b", "a" } do probe:expect("stop", name, "shutdown") end
      probe:expect("terminated", ref, "normal")
      assert.equal(0, ms.stats().dead_letters)
    end)

    it("lets a child handle its messages, and kills one that exceeds its stop_timeout", function()
      local ref = start { child("a", { stop_timeout = 100 }), child("b", { stop_timeout = 20 }) }
      local finished = find("a"):ask_async("slow", 50, "done")
      find("b"):tell("slow", 1000)
      local before = ms.now()
      ref:stop()
      probe:expect_within(100, "stop", "b", "killed")
      assert.near(20, ms.now() - before, 0.1)
      assert.equal("done", finished:await(100))
      probe:expect("stop", "a", "shutdown")
    end)

    it("stops those that it has started if it is stopped while starting", function()
      local ref = start({ child("a"), { slow_starter, probe.ref, "b", 60 }, child("c") }, 1)
      probe:watch(ref)
      ref:stop()
      probe:expect_within(10, "stop", "a")
      probe:expect("terminated", ref)
    end)

    it("kills its children when it is killed", function()
      local ref = start { child("a"), child("b") }
      probe:watch(ref)
      ref:kill()
      for _ = 1, 2 do probe:expect("stop", P.string, "killed") end
      probe:expect_within(0.1, "terminated", ref, "killed")
    end)
  end)

  describe("restart types", function()
    local exits = {
      { "a failure", function(ref) ref:tell("crash") end, transient = true },
      { "a kill", function(ref) ref:kill() end, transient = true },
      { "a stop with a reason", function(ref) ref:tell("exit", "broken") end, transient = true },
      { "a normal stop", function(ref) ref:tell("exit") end },
      { "a stop from outside", function(ref) ref:stop() end },
      { "a shutdown", function(ref) ref:tell("exit", "shutdown") end },
    }
    for _, restart in ipairs { "permanent", "transient", "temporary" } do
      for _, exit in ipairs(exits) do
        local back = restart == "permanent" or exit[restart]
        it(("%s a %s child after %s"):format(back and "restarts" or "forgets", restart, exit[1]), function()
          local ref = start { child("a"), child("b", { restart = restart }), strategy = "one_for_all" }
          exit[2](find("b"))
          assert.equal(back and "-b -a +a +b" or "-b", read_timeline(probe, back and 4 or 1))
          assert.equal(back and "a b" or "a", names(ref))
          assert.equal(back or false, find("b") ~= nil)
        end)
      end
    end

    it("continues after a transient job that finishes immediately", function()
      local ref = start({ { function() end, restart = "transient" }, child("b") }, 1)
      assert.equal("b", names(ref))
    end)

    it("restarts a child in thread style, with its messages", function()
      start({ { function(out)
        while true do
          local job = ms.receive("job")
          if job == 2 then error("bad job") end
          out:tell("did", job)
        end
      end, probe.ref, name = "a" }, child("b") }, 1)
      for job = 1, 3 do find("a"):tell("job", job) end
      probe:expect("did", 1)
      probe:expect("did", 3)
    end)

    it("leaves a failure to the child's own strategy, if it has one", function()
      start { child("a"), child("b", { supervise = "resume" }), strategy = "one_for_all" }
      find("b"):tell("crash")
      probe:expect_none()
    end)
  end)

  for strategy, expected in pairs {
    one_for_one = "-b +b", one_for_all = "-b -d -c -a +a +b +c +d", rest_for_one = "-b -d -c +b +c +d",
  } do
    describe(strategy, function()
      local steps = select(2, expected:gsub("%a", ""))
      local function start_four_children(options)
        for i, name in ipairs { "a", "b", "c", "d" } do options[i] = child(name) end
        options.strategy = strategy
        return options
      end

      it("restarts the right children in order, and keeps their refs and messages", function()
        start(start_four_children {})
        local b, d = find("b"), find("d")
        b:tell("crash")
        b:tell("add")
        assert.equal(expected, read_timeline(probe, steps))
        assert.equal(1, b:ask("get"))
        assert.equal(d, find("d"))
      end)

      it("does the same for a child that was killed, which gets a new ref", function()
        start(start_four_children {})
        local b = find("b")
        b:kill()
        assert.equal(expected, read_timeline(probe, steps))
        assert.not_equal(b, find("b"):ask("who"))
      end)

      it("gives up above its restart limit, stops the rest in reverse, and stays stopped", function()
        local ref = start(start_four_children { max_restarts = 1 })
        probe:watch(ref)
        find("b"):tell("crash")
        read_timeline(probe, steps)
        find("b"):tell("crash", "the last straw")
        for _, name in ipairs { "b", "d", "c", "a" } do probe:expect("stop", name) end
        local _, _, reason = probe:expect("terminated", ref, { code = "failed" })
        assert.matches("gave up.*/user/sup/b.*the last straw", reason.message)
        probe:expect_none(60)
      end)

      it("escalates to its own supervisor, which restarts it in place", function()
        start({ ms.supervisor(start_four_children { max_restarts = 0, name = "inner" }) }, 4)
        local inner = find("inner")
        find("inner/b"):tell("crash")
        assert.equal("-b -d -c -a +a +b +c +d", read_timeline(probe, 8))
        assert.equal("a b c d", names(inner))
      end)
    end)
  end

  describe("during a restart", function()
    it("drops a temporary sibling", function()
      local ref = start { child("a"), child("b", { restart = "temporary" }), strategy = "rest_for_one" }
      find("a"):tell("crash")
      assert.equal("-a -b +a", read_timeline(probe, 3))
      assert.equal("a", names(ref))
    end)

    it("restarts each child once if a sibling fails while they stop", function()
      start { child("a"), child("b"), child("c"), strategy = "one_for_all", max_restarts = 1 }
      find("c"):tell("slow", 2)
      find("a"):tell("crash")
      testing.advance(1)
      find("b"):tell("crash")
      assert.equal("-a -b -c +a +b +c", read_timeline(probe, 6))
    end)

    it("starts over if an earlier sibling fails while they start", function()
      start { child("a"), child("b"), { slow_starter, probe.ref, "c", 2 }, strategy = "rest_for_one" }
      find("b"):tell("crash")
      assert.equal("-b -c +b", read_timeline(probe, 3))
      find("a"):tell("crash")
      assert.equal("-a -b +a +b +c", read_timeline(probe, 5))
    end)

    it("replaces a sibling that is killed while it is suspended", function()
      start { child("a"), child("b"), strategy = "one_for_all", backoff = { min = 1 } }
      find("a"):tell("crash")
      assert.equal("-a -b", read_timeline(probe, 2))
      find("b"):kill()
      assert.equal("+a +b", read_timeline(probe, 2))
    end)

    it("aborts a sibling's handler that exceeds its stop_timeout", function()
      start { child("a"), child("b", { stop_timeout = 2 }), strategy = "one_for_all" }
      local b = find("b")
      local stuck = b:ask_async("slow", 1000)
      find("a"):tell("crash")
      assert.equal("-a -b +a +b", read_timeline(probe, 4))
      assert.equal("failed", actors.capture_error(stuck.await, stuck).code)
      assert.equal(0, b:ask("get"))
    end)
  end)

  describe("limits and backoff", function()
    for _, case in ipairs { { "a string", "no database", "no database" }, { "a table", { errno = 61 }, "61" },
      { "nil", nil, "nil" } } do
      it("ends the restarts of a child that raises " .. case[1] .. " at every start", function()
        local failing_child = { function(out, what)
          out:tell("attempt")
          error(what)
        end, probe.ref, case[2], n = 3 }
        local ref = ms.spawn(ms.supervisor { ms.supervisor { failing_child, max_restarts = 2 }, max_restarts = 1 })
        ms.watch(ref)
        for _ = 1, 6 do probe:expect("attempt") end
        probe:expect_none(3600)
        assert.matches(case[3], select(2, ms.receive("terminated", 0)).message)
        assert.equal(1, ms.stats().actors)
      end)
    end

    it("forgets restarts outside the window", function()
      local ref = start { child("a"), max_restarts = 1, within = 5 }
      for _ = 1, 4 do
        find("a"):tell("crash")
        testing.advance(6)
      end
      assert.equal(4, ref:ask("children")[1].restarts)
    end)

    it("backs off without giving up, keeps the messages, and does not delay siblings", function()
      local ref = start { child("a"), child("b"), backoff = { min = 10, max = 40, jitter = 0 } }
      local a, before = find("a"), ms.now()
      for _ = 1, 12 do a:tell("crash") end
      a:tell("add")
      testing.advance(100)
      assert.equal("restarting", ref:ask("children")[1].state)
      find("b"):tell("crash")
      assert.equal(0, find("b"):ask_within(11, "get"))
      assert.equal(1, a:ask_within(3600, "get"))
      assert.near(10 + 20 + 10 * 40, ms.now() - before, 0.1)
    end)

    it("stops immediately while a child with messages backs off", function()
      local ref = start { child("a"), backoff = { min = 60 } }
      find("a"):tell("crash")
      find("a"):tell("add")
      probe:expect("stop")
      probe:watch(ref)
      ref:stop()
      probe:expect_within(0.1, "terminated", ref)
      assert.equal(1, ms.stats().dead_letters)
    end)

    it("obeys its own supervise option when it gives up", function()
      start { child("a"), max_restarts = 0, supervise = "restart" }
      find("a"):tell("crash")
      assert.equal("-a +a", read_timeline(probe, 2))
    end)
  end)

  describe("at run time", function()
    it("adds a child, answers when it is up, and supervises it", function()
      local ref = start { child("a"), strategy = "rest_for_one" }
      local before = ms.now()
      local b = ref:ask("start_child", { slow_starter, probe.ref, "b", 1, name = "b" })
      assert.near(1, ms.now() - before, 0.01)
      find("a"):tell("crash")
      assert.equal("+b -a -b +a +b", read_timeline(probe, 5))
      assert.same({ name = "b", ref = b, restart = "permanent", restarts = 1, state = "running" },
        ref:ask("children")[2])
    end)

    it("removes a child by name or by ref, without touching the others", function()
      local ref = start { child("a"), child("b"), child("c"), strategy = "one_for_all" }
      assert.is_true(ref:ask("stop_child", "a"))
      assert.is_nil(find("a"))
      assert.is_true(ref:ask("stop_child", find("c")))
      assert.is_false(ref:ask("stop_child", "c"))
      ref:ask("start_child", child("a"))
      assert.equal("-a -c +a", read_timeline(probe, 3))
      assert.equal("b a", names(ref))
    end)

    it("removes a child that is backing off", function()
      local ref = start { child("a"), backoff = { min = 10 } }
      find("a"):tell("crash")
      probe:expect("stop")
      assert.is_true(ref:ask_within(0.1, "stop_child", "a"))
      probe:expect_none(60)
      assert.equal("", names(ref))
    end)

    it("fails an invalid request, and continues", function()
      local ref = start { child("a"), strategy = "one_for_all", max_restarts = 0 }
      assert.matches("already a child named", capture_ask_error(ref, "start_child", child("a")).message)
      assert.matches("did you mean 'restart'", capture_ask_error(ref, "start_child", { worker, restrat = "" }).message)
      assert.matches("nowhere", capture_ask_error(ref, "start_child", { worker, dispatcher = "nowhere" }).message)
      assert.equal("no", capture_ask_error(ref, "start_child", function() error("no", 0) end).error)
      probe:expect_none()
      assert.equal(1, #ref:ask("children"))
    end)

    it("forgets added children when it is restarted itself", function()
      local ref = start { child("a"), max_restarts = 0, supervise = "restart" }
      ref:ask("start_child", child("b")):tell("crash")
      assert.equal("+b -b -a +a", read_timeline(probe, 4))
      assert.equal("a", names(ref))
    end)
  end)

  it("starts and restarts thousands of children in order", function()
    local count = 3000
    local function numbered(out, n)
      out:tell("up", n)
      return worker()
    end
    local options = { strategy = "rest_for_one" }
    for n = 1, count do options[n] = { numbered, ms.self(), n } end
    local children = ms.spawn(ms.supervisor(options)):ask("children")
    children[2].ref:tell("crash")
    for first = 1, 2 do
      for n = first, count do assert.equal(n, ms.receive("up", 1)) end
    end
  end)

  it("takes the options of a child from a pool or a supervisor", function()
    local ref = start({
      ms.pool { worker, size = 1, name = "pool", restart = "temporary" },
      ms.supervisor { worker, name = "inner", restart = "transient", await_start = false },
    }, 0)
    assert.equal("pool inner", names(ref))
    find("pool"):kill()
    find("inner"):stop()
    testing.settle()
    assert.equal("", names(ref))
  end)

  for when, pause in pairs { before = false, during = 0.5 } do
    it("delays a shutdown for messages that arrived " .. when .. " a child's backoff", function()
      local function flaky(out)
        return { crash = error, job = function() out:tell("done", true) end }
      end
      local ref = start({ { flaky, ms.self() }, backoff = { min = 20 } }, 0):ask("children")[1].ref
      ref:tell("crash")
      if pause then testing.advance(pause) end
      ref:tell("job")
      assert.is_true(ms.shutdown(60))
      assert.is_true((ms.receive("done", 0)))
    end)
  end

  it("does not delay a shutdown for a backoff with no messages", function()
    local ref = start { child("a"), backoff = { min = 20 } }
    capture_ask_error(ref:ask("children")[1].ref, "crash")
    assert.is_true(ms.shutdown(1))
  end)

  it("logs its decisions", function()
    local ref = start { child("a"), child("b", { restart = "temporary" }), backoff = { min = 2, jitter = 0 } }
    ms.configure { log_level = "info" }
    ms.subscribe("log")
    local records = { a = "restarting /user/sup/a in 2 s (one_for_one)", b = "not restarting /user/sup/b" }
    for name, expected in pairs(records) do
      find(name):kill()
      assert.same({ "info", ref:path(), expected }, { ms.receive("log", 1) })
    end
  end)

  it("checks its options at the caller's line", function()
    local assert_usage_error = support.assert_usage_error
    assert_usage_error("did you mean 'one_for_all'", function() ms.supervisor { strategy = "one_for_al" } end)
    assert_usage_error("did you mean 'max_restarts'", function() ms.supervisor { max_restart = 1 } end)
    assert_usage_error("child 2: restart cannot be",
      function() ms.supervisor { worker, { worker, restart = "always" } } end)
    assert_usage_error("child 1: the spec must be a table", function() ms.supervisor { [2] = worker } end)
    assert_usage_error('both named "a"', function() ms.supervisor { child("a"), child("a") } end)
    assert_usage_error("within must be", function() ms.supervisor { within = -1 } end)
    assert_usage_error("name must be a string", function() ms.supervisor { name = 1 } end)
  end)
end)

describe("a supervisor on real threads", function()
  before_each(function() testing.start { clock = "real", threads = 4 } end)
  after_each(testing.stop)

  for _, strategy in ipairs { "one_for_one", "one_for_all", "rest_for_one" } do
    it("loses no message to " .. strategy .. " restarts", function()
      local ref = ms.spawn(ms.supervisor { worker, worker, worker, worker, strategy = strategy, max_restarts = 10000 })
      local children, futures = ref:ask("children"), {}
      for i = 1, 2000 do futures[i] = children[i % 4 + 1].ref:ask_async(i % 13 == 0 and "crash" or "echo", i) end
      local results, errors = ms.await_all(futures, 60)
      for i = 1, 2000 do assert.equal(i, i % 13 == 0 and errors[i].error or results[i]) end
    end)
  end
end)
