local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local drain, test_actor = actors.drain, actors.test_actor

for _, placement in ipairs(suite.PLACEMENTS) do
  local function with_peer(f) return actors.run_with_peer(placement, { test_actor, name = "peer" }, f) end

  describe("a watcher on " .. placement, function()
    suite.use_fresh_system("virtual")

    it("gets one notification with the reason, however often it watches", function()
      local peer, messages = with_peer(function(peer)
        ms.watch(peer)
        ms.watch(peer)
        peer:tell("exit", { why = "done" })
        return peer, drain(1)
      end)
      assert.same({ { "terminated", peer, { why = "done" } } }, messages)
      assert.equal(peer, messages[1][2])
    end)

    it("is notified immediately about a terminated actor, at each watch", function()
      local peer, messages = with_peer(function(peer)
        peer:tell("exit", "gone")
        ms.sleep(1)
        ms.watch(peer)
        local first = { ms.receive(nil, 0.001) }
        ms.watch(peer)
        return peer, { first, drain(1)[1] }
      end)
      assert.same({ { "terminated", peer, "gone" }, { "terminated", peer, "gone" } }, messages)
    end)

    it("gets no notification after unwatch, even one that is queued", function()
      assert.same({}, with_peer(function(peer)
        local other = ms.spawn(test_actor)
        ms.watch(peer)
        ms.watch(other)
        ms.unwatch(other)
        peer:kill()
        other:kill()
        ms.receive("nothing", 1)
        ms.unwatch(peer)
        return drain(1)
      end))
    end)

    it("gets one notification when it watches again with the first still queued", function()
      assert.equal(1, with_peer(function(peer)
        ms.watch(peer)
        peer:kill()
        ms.sleep(1)
        ms.unwatch(peer)
        ms.watch(peer)
        return #drain(1)
      end))
    end)

    it("is not notified of a restart, and keeps watching", function()
      assert.same({ 0, 1 }, with_peer(function(peer)
        ms.watch(peer)
        peer:tell("raise", "boom")
        local before = #drain(1)
        peer:stop()
        return { before, #drain(1) }
      end))
    end)
  end)

  describe("a watcher on real threads on " .. placement, function()
    suite.use_fresh_system("real")

    local function race(f)
      return actors.run_in_actor(function()
        local neighbour = placement == "one VM" and ms.self() or ms.spawn({ test_actor, isolated = true })
        local mismatch_count = 0
        for round = 1, 300 do
          if not f(neighbour, round) then mismatch_count = mismatch_count + 1 end
        end
        return { mismatch_count, drain(0.02) }
      end)
    end

    it("gets the notification after the last message, with the name free", function()
      assert.same({ 0, {} }, race(function(neighbour, round)
        local ref = ms.spawn({
          function()
            ms.on_stop(function() ms.parent():tell("hook") end)
            ms.parent():tell("last", round)
          end,
          name = "reused", near = neighbour,
        })
        ms.watch(ref)
        return ms.receive() == "last" and ms.receive() == "hook" and select(2, ms.receive()) == ref
          and ms.lookup("reused") == nil
      end))
    end)

    it("gets one notification when the watch races a stop and a kill", function()
      assert.same({ 0, {} }, race(function(neighbour, round)
        local ref = ms.spawn({ test_actor, near = neighbour })
        if round % 2 == 0 then ref:ask("echo") end
        ref:stop()
        if round % 3 == 0 then ref:kill() end
        ms.watch(ref)
        ref:kill()
        return ms.receive("terminated", 30) == ref
      end))
    end)

    it("gets none when unwatch races the death", function()
      assert.same({ 0, {} }, race(function(neighbour, round)
        local ref = ms.spawn({ test_actor, near = neighbour })
        ms.watch(ref)
        ref:tell("exit")
        local dead = round % 2 == 0 or not pcall(ref.ask, ref, "echo")
        ms.unwatch(ref)
        return dead
      end))
    end)
  end)
end

describe("watching", function()
  suite.use_fresh_system("virtual")

  it("reports the failure as the reason", function()
    local ref = ms.spawn(function() error("boom") end)
    ms.watch(ref)
    local _, reason = ms.receive("terminated", 1)
    assert.equal("failed", reason.code)
    suite.assert_contains("boom", reason.error)
  end)

  it("notifies every watcher, through its handlers", function()
    local target = ms.spawn(test_actor)
    for _ = 1, 50 do
      ms.spawn(function()
        ms.watch(target)
        return { ms.case("terminated", target, function(_, reason) ms.parent():tell(reason) end) }
      end)
    end
    ms.sleep(1)
    target:kill()
    local messages = drain(1)
    assert.equal(50, #messages)
    assert.same({ "killed" }, messages[50])
  end)

  it("never confuses an actor that died long ago with a new one", function()
    local old = ms.spawn(function() end)
    for _ = 1, 30 do
      for _ = 1, 100 do ms.spawn({ function() end, near = old }) end
      ms.sleep(0.01)
    end
    for _ = 1, 2000 do assert(ms.spawn({ test_actor, near = old }) ~= old) end
    ms.watch(old)
    assert.same({ { "terminated", old, "dead" } }, drain(1))
    assert.equal("dead", actors.capture_error(old.ask, old, "echo").code)
  end)

  it("ends with the watcher's restart", function()
    local target = ms.spawn(test_actor)
    local watcher = ms.spawn(function()
      local handlers = test_actor()
      function handlers.terminated() ms.parent():tell("told") end
      return handlers
    end)
    watcher:tell("call", ms.watch, target)
    watcher:tell("raise", "boom")
    watcher:ask("echo")
    target:kill()
    assert.same({}, drain(1))
  end)

  it("keeps a stashed notification", function()
    local target = ms.spawn(function() end)
    ms.watch(target)
    ms.receive({ terminated = function() ms.stash() end }, 1)
    ms.unstash()
    assert.same({ { "terminated", target, "normal" } }, drain(1))
  end)
end)
