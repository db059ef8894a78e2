local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local run_in_actor, pack, capture_error = actors.run_in_actor, actors.pack, actors.capture_error

for _, clock in ipairs(suite.CLOCKS) do
  describe("a behaviour, on the " .. clock .. " clock,", function()
    suite.use_fresh_system(clock)

    it("reacts with the handlers that it returns", function()
      local counter = ms.spawn(actors.counter, 1)
      counter:tell("add", 5)
      assert.equal(6, counter:ask("get"))
    end)

    it("passes each actor's own state to shared handlers", function()
      local handlers = ms.handlers({
        add = function(state, k) state.n = state.n + k end,
        ms.case("get", function(state) return state.n end),
        ms.otherwise(function(state, tag) return state.n, tag end),
      })
      local function counter(n) return handlers, { n = n } end
      local first = ms.spawn(counter, 1)
      local second = ms.spawn({ counter, 10, near = first })
      first:tell("add", 1)
      second:tell("add", 2)
      assert.same({ 2, 12 }, { first:ask("get"), (second:ask("get")) })
      assert.same({ 2, "other" }, { first:ask("other") })
    end)

    it("passes a state of false", function()
      local ref = ms.spawn(function() return { get = function(...) return ... end }, false end)
      assert.same(pack(false, 1), pack(ref:ask("get", 1)))
    end)

    it("runs as a sequential program, and ends as normal when it returns nothing", function()
      local ref = ms.spawn(function() ms.parent():tell("sum", ms.receive("a") + ms.receive("b")) end)
      ms.watch(ref)
      ref:tell("b", 2)
      ref:tell("a", 1)
      assert.same({ "sum", 3 }, { ms.receive(nil, 5) })
      assert.same({ "terminated", ref, "normal" }, { ms.receive(nil, 5) })
    end)

    it("may receive first and return handlers later", function()
      local ref = ms.spawn(function() return actors.counter(ms.receive("start")) end)
      ref:tell("add", 1)
      ref:tell("start", 10)
      assert.equal(11, ref:ask("get"))
    end)

    it("receives nil arguments", function()
      local function report(...) ms.parent():tell("arguments", pack(...)) end
      ms.spawn(report, nil, 2, nil)
      assert.same(pack(nil, 2, nil), ms.receive("arguments", 5))
      ms.spawn({ report, nil, nil, 3, name = "spec" })
      assert.same(pack(nil, nil, 3), ms.receive("arguments", 5))
    end)

    it("handles no other message while a handler waits", function()
      local ref = ms.spawn(function()
        local steps = {}
        return {
          slow = function()
            steps[#steps + 1] = "begin"
            ms.sleep(0.01)
            steps[#steps + 1] = "end"
          end,
          quick = function() steps[#steps + 1] = "quick" end,
          steps = function() return steps end,
        }
      end)
      ref:tell("slow")
      ref:tell("quick")
      assert.same({ "begin", "end", "quick" }, ref:ask("steps"))
    end)

    it("lets its VM's other actors run while it waits", function()
      local waiter = ms.spawn(actors.test_actor)
      local answer = waiter:ask_async("call", ms.receive, "go")
      ms.spawn({ function() waiter:tell("go", 7) end, near = waiter })
      assert.equal(7, answer:await())
    end)

    it("switches handlers with become, and keeps the state unless a new one is passed", function()
      local ref = ms.spawn(function()
        local last = { get = function(...) return "kept", ... end }
        local stateful = { get = function(state) return state end, next = function() ms.become(last) end }
        return {
          get = function() return "first" end,
          next = function()
            ms.become(stateful, "state")
            return "switched"
          end,
        }
      end)
      assert.equal("first", ref:ask("get"))
      assert.equal("switched", ref:ask("next"))
      assert.equal("state", ref:ask("get"))
      ref:tell("next")
      assert.same({ "kept", "state" }, { ref:ask("get") })
    end)

    it("unstashes messages to the front of the mailbox, in order, and then replies to their asks", function()
      local ref = ms.spawn(function()
        return {
          open = function()
            ms.become(actors.sleeper(0))
            ms.unstash()
          end,
          ms.otherwise(function()
            ms.stash()
            return "not the answer"
          end),
        }
      end)
      ref:tell("put", 1)
      ref:tell("put", 2)
      local early = ref:ask_async("list")
      ref:tell("open")
      ref:tell("put", 3)
      assert.same({ 1, 2 }, early:await())
      assert.same({ 1, 2, 3 }, ref:ask("list"))
    end)

    it("stops after the handler that calls ms.stop, which still answers", function()
      local ref = ms.spawn(function()
        return {
          quit = function()
            ms.stop({ why = "done" })
            return "bye"
          end,
        }
      end)
      ms.watch(ref)
      local first, second = ref:ask_async("quit"), ref:ask_async("quit")
      assert.equal("bye", first:await())
      assert.equal("dead", capture_error(second.await, second).code)
      assert.same({ ref, { why = "done" } }, { ms.receive("terminated", 5) })
    end)

    it("handles what was sent before ref:stop", function()
      local ref = ms.spawn(actors.sleeper, 0.01)
      ms.watch(ref)
      for i = 1, 100 do ref:tell("put", i) end
      local list = ref:ask_async("list")
      ref:stop()
      assert.same(actors.range(1, 100), list:await())
      assert.same({ ref, "normal" }, { ms.receive("terminated", 5) })
    end)

    it("stops its children first", function()
      local function node(script, depth)
        ms.on_stop(function(reason) script:tell("stopped", depth, reason) end)
        if depth < 3 then ms.spawn(node, script, depth + 1) else script:tell("ready") end
        return {}
      end
      local root = ms.spawn(node, ms.self(), 1)
      ms.receive("ready", 5)
      root:stop()
      for _, expected in ipairs({ { 3, "shutdown" }, { 2, "shutdown" }, { 1, "normal" } }) do
        assert.same(expected, { ms.receive("stopped", 5) })
      end
    end)

    it("runs stop hooks once, newest first, and lets them wait", function()
      local ref = ms.spawn(function(peer)
        ms.on_stop(function(reason) ms.parent():tell("older", reason) end)
        ms.on_stop(function() ms.parent():tell("newer", peer:ask("sleep", 0.01, "rested")) end)
        return {}
      end, ms.spawn(actors.test_actor))
      ms.watch(ref)
      ref:stop()
      ref:stop()
      assert.same({ "newer", "rested" }, { ms.receive(nil, 5) })
      assert.same({ "older", "normal" }, { ms.receive(nil, 5) })
      assert.same({ "terminated", ref, "normal" }, { ms.receive(nil, 5) })
    end)

    for _, placement in ipairs(suite.PLACEMENTS) do
      it("gets each sender's messages in order from " .. placement, function()
        local list = actors.run_with_peer(placement, { actors.sleeper, 0 }, function(peer)
          for i = 1, 5000 do peer:tell("put", i % 100 == 0 and { i } or i) end
          return peer:ask("list")
        end)
        assert.equal(5000, #list)
        for i, value in ipairs(list) do assert((i % 100 == 0 and value[1] or value) == i) end
      end)
    end

    it("keeps the order of many senders at once", function()
      local sink = ms.spawn(function()
        local last, mismatch_count = {}, 0
        return {
          put = function(from, i)
            if i ~= (last[from] or 0) + 1 then mismatch_count = mismatch_count + 1 end
            last[from] = i
          end,
          result = function(from) return last[from], mismatch_count end,
        }
      end)
      for _ = 1, 8 do
        ms.spawn(function()
          local self = ms.self()
          for i = 1, 5000 do sink:tell("put", self, i) end
          ms.parent():tell("result", sink:ask_within(60, "result", self))
        end)
      end
      for _ = 1, 8 do assert.same({ 5000, 0 }, { ms.receive("result", 60) }) end
    end)

    it("passes a token around a ring of 503 actors", function()
      local function link(id, script)
        local next_actor
        return {
          link = function(ref) next_actor = ref end,
          token = function(hops)
            if hops == 0 then script:tell("holder", id) else next_actor:tell("token", hops - 1) end
          end,
        }
      end
      local ring = {}
      for id = 1, 503 do ring[id] = ms.spawn(link, id, ms.self()) end
      for id = 1, 503 do ring[id]:ask("link", ring[id % 503 + 1]) end
      ring[1]:tell("token", 100000)
      assert.equal(100000 % 503 + 1, ms.receive("holder", 60))
    end)

    it("builds a tree of actors that each wait for their children", function()
      local function node(depth)
        local total = 1
        if depth > 0 then
          for _ = 1, 5 do ms.spawn(node, depth - 1) end
          for _ = 1, 5 do total = total + ms.receive("total") end
        end
        ms.parent():tell("total", total)
      end
      ms.spawn(node, 5)
      assert.equal(3906, ms.receive("total", 60))
    end)
  end)
end

describe("stopping", function()
  suite.use_fresh_system("virtual")

  it("stops an actor that waits for a message that was never sent", function()
    local ref = ms.spawn(function() ms.receive("never") end)
    ms.watch(ref)
    ref:tell("other")
    local start = ms.now()
    ref:stop()
    assert.same({ ref, "normal" }, { ms.receive("terminated", 60) })
    suite.assert_elapsed(0, ms.now() - start)
  end)

  it("kills an actor after the deadline", function()
    local ref = ms.spawn(actors.sleeper, 1000)
    ms.watch(ref)
    local start = ms.now()
    ref:stop(2)
    assert.same({ ref, "killed" }, { ms.receive("terminated", 60) })
    suite.assert_elapsed(2, ms.now() - start)
  end)

  it("kills immediately, despite queued messages and a pending pcall, and runs the hooks", function()
    local ref = ms.spawn(function()
      ms.on_stop(function(reason) ms.parent():tell("hook", reason) end)
      return {
        work = function()
          pcall(ms.sleep, 100)
          ms.parent():tell("went on")
        end,
      }
    end)
    ms.watch(ref)
    ref:tell("work")
    ref:tell("work")
    ms.sleep(1)
    ref:kill()
    assert.same({ { "hook", "killed" }, { "terminated", ref, "killed" } }, actors.drain(0.1))
    assert.same({}, actors.drain(1000))
  end)

  it("aborts a stop hook that never returns", function()
    local ref = ms.spawn({ function() ms.on_stop(function() ms.sleep(math.huge) end) end, stop_timeout = 1 })
    ms.watch(ref)
    assert.equal(ref, (ms.receive("terminated", 3)))
  end)

  it("runs the other hooks when one raises", function()
    ms.spawn(function()
      ms.on_stop(function() ms.parent():tell("ran") end)
      ms.on_stop(function() error("broken hook") end)
    end)
    assert.same({ { "ran" } }, actors.drain(1))
  end)

  it("runs the hooks before a restart too", function()
    local ref = ms.spawn(function()
      ms.on_stop(function(reason) ms.parent():tell("hook", reason.code or reason) end)
      return actors.test_actor()
    end)
    ref:tell("raise", "boom")
    ref:stop()
    assert.same({ { "hook", "failed" }, { "hook", "normal" } }, actors.drain(1))
  end)

  it("is harmless on a dead actor, and so is tell", function()
    local ref = ms.spawn(function() end)
    ms.sleep(1)
    ref:stop()
    ref:kill()
    ref:tell("anyone")
    assert.equal("dead", capture_error(ref.ask, ref, "anyone").code)
  end)

  for _, stop_method in ipairs({ "stop", "kill" }) do
    suite.it_if(not jit)("closes pending <close> variables on " .. stop_method, function()
      local ref = ms.spawn(load([[
        local ms = require "moonstage"
        local guard <close> = setmetatable({}, { __close = function() ms.parent():tell("closed") end })
        ms.receive("never")
      ]]))
      ms.watch(ref)
      ms.sleep(1)
      ref[stop_method](ref)
      assert.equal("closed", ms.receive(nil, 1))
      assert.equal("terminated", (ms.receive(nil, 1)))
    end)
  end

  suite.it_if(not jit)("closes pending <close> variables on failure", function()
    ms.spawn(load([[
      local ms = require "moonstage"
      local guard <close> = setmetatable({}, { __close = function() ms.parent():tell("closed") end })
      error("boom")
    ]]))
    assert.same({ { "closed" } }, actors.drain(1))
  end)

  it("stops the children of a behaviour that has returned", function()
    local child = run_in_actor(function()
      ms.spawn(function() ms.parent():tell("child", ms.spawn(actors.test_actor)) end)
      return ms.receive("child")
    end)
    ms.watch(child)
    assert.same({ child, "shutdown" }, { ms.receive("terminated", 1) })
  end)
end)
