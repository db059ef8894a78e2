local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local pack, capture_error, test_actor = actors.pack, actors.capture_error, actors.test_actor

local function capture_ask_error(ref, ...)
  local start = ms.now()
  local err = capture_error(ref.ask, ref, ...)
  return err, ms.now() - start
end

for _, placement in ipairs(suite.PLACEMENTS) do
  local function with_peer(f, spec) return actors.run_with_peer(placement, spec or { test_actor }, f) end

  describe("an ask on " .. placement, function()
    suite.use_fresh_system("virtual")

    it("returns all the handler's results, or none", function()
      assert.same({ pack(1, nil, "x", nil), pack(), pack(nil), pack(false) }, with_peer(function(peer)
        return {
          pack(peer:ask("echo", 1, nil, "x", nil)), pack(peer:ask("echo")),
          pack(peer:ask("echo", nil)), pack(peer:ask("echo", false)),
        }
      end))
    end)

    it("times out after 5 s, naming the actor", function()
      local err, elapsed = with_peer(function(peer) return capture_ask_error(peer, "sleep", 60) end,
        { test_actor, name = "slow" })
      assert.equal("timeout", err.code)
      suite.assert_contains("/slow", err.message)
      suite.assert_elapsed(5, elapsed)
    end)

    it("takes its own timeout from ask_within", function()
      assert.same({ "rested", "timeout" }, with_peer(function(peer)
        return { peer:ask_within(math.huge, "sleep", 60, "rested"),
          capture_error(peer.ask_within, peer, 1, "sleep", 2).code }
      end))
    end)

    it("delivers a late reply to no handler and no other ask", function()
      assert.same({ "fresh", {} }, with_peer(function(peer)
        capture_error(peer.ask_within, peer, 1, "sleep", 2, "late")
        return { peer:ask("sleep", 1, "fresh"), actors.drain(10) }
      end))
    end)

    it("fails immediately with the error and traceback of a handler that raises", function()
      local err, elapsed = with_peer(function(peer) return capture_ask_error(peer, "raise", "boom") end)
      assert.same({ "failed", "boom" }, { err.code, err.error })
      suite.assert_contains("boom", err.message)
      suite.assert_contains("actors.lua", err.traceback)
      suite.assert_elapsed(0, elapsed)
    end)

    it("propagates an error that is a table, or nil", function()
      local errors = with_peer(function(peer)
        return { (capture_ask_error(peer, "raise", { status = 404 })), (capture_ask_error(peer, "raise", nil)) }
      end)
      assert.same({ status = 404 }, errors[1].error)
      assert.equal("failed", errors[2].code)
    end)

    it("fails immediately when the error or the reply cannot be sent", function()
      local errors, elapsed = with_peer(function(peer)
        local start = ms.now()
        return {
          (capture_ask_error(peer, "call", function() error({ file = io.tmpfile() }) end)),
          (capture_ask_error(peer, "call", function() return { file = io.tmpfile() } end)),
        }, ms.now() - start
      end)
      assert.same({ "failed", "failed" }, { errors[1].code, errors[2].code })
      suite.assert_contains(".file is a userdata", errors[2].message)
      suite.assert_elapsed(0, elapsed)
    end)

    it("fails immediately when nothing matches, and the actor continues", function()
      assert.same({ "unhandled", 0, 7 }, with_peer(function(peer)
        peer:tell("add", 7)
        peer:tell("unknown")
        local err, elapsed = capture_ask_error(peer, "unknown")
        return { err.code, elapsed, peer:ask("get") }
      end, { actors.counter, 0 }))
    end)

    it("fails immediately when the actor is dead, or stops with the ask queued", function()
      assert.same({ "dead", "dead", 0 }, with_peer(function(peer)
        peer:tell("exit")
        local queued, first = capture_ask_error(peer, "echo")
        local after, second = capture_ask_error(peer, "echo")
        return { queued.code, after.code, first + second }
      end))
    end)

    local deferred_handles = {
      handling = function() ms.sleep(100) end,
      deferred = function() ms.defer() end,
      stashed = function() ms.stash() end,
    }
    for state, hold in pairs(deferred_handles) do
      it("fails when the actor is killed with the ask " .. state, function()
        local err, elapsed = with_peer(function(peer)
          ms.spawn(function()
            ms.sleep(1)
            peer:kill()
          end)
          return capture_ask_error(peer, "call", hold)
        end)
        assert.equal("dead", err.code)
        suite.assert_elapsed(1, elapsed)
      end)
    end

    it("is answered later through ms.defer, once", function()
      assert.same({ pack("first", nil), {} }, with_peer(function(peer)
        local answer = pack(peer:ask("call", function()
          local handle = ms.defer()
          ms.self():tell("call", function()
            handle:reply("first", nil)
            handle:reply("second")
          end)
          return "suppressed"
        end))
        return { answer, actors.drain(1) }
      end))
    end)

    it("is answered by any actor that receives the handle", function()
      assert.equal("from the child", with_peer(function(peer)
        return peer:ask("call", function()
          ms.spawn(function(handle)
            ms.sleep(1)
            handle:reply("from the child")
          end, ms.defer())
        end)
      end))
    end)

    it("is answered through a handle that outlives the actor that deferred", function()
      local helper = ms.spawn(test_actor)
      assert.equal("still here", with_peer(function(peer)
        return peer:ask("call", function()
          helper:tell("call", function(handle)
            ms.sleep(1)
            handle:reply("still here")
          end, ms.defer())
          ms.stop()
        end)
      end))
    end)

    it("fails through the handle", function()
      local plain, relayed = with_peer(function(peer)
        return capture_ask_error(peer, "call", function() ms.defer():fail("no") end),
          (capture_ask_error(peer, "call", function()
          ms.defer():fail((capture_ask_error(ms.self(), "echo")))
        end))
      end)
      assert.same({ "failed", "no" }, { plain.code, plain.error })
      assert.equal("deadlock", relayed.code)
    end)

    it("is forwarded by ms.forward, with its failures", function()
      assert.same({ "forwarded", "unhandled", "failed" }, with_peer(function(peer)
        local target = ms.spawn(test_actor)
        local function create_relay(...)
          ms.forward(target, ...)
          return "suppressed"
        end
        return {
          peer:ask("call", create_relay, "sleep", 1, "forwarded"),
          capture_ask_error(peer, "call", create_relay, "unknown").code,
            capture_ask_error(peer, "call", create_relay, "raise", "boom").code,
        }
      end))
    end)

    it("makes defer and forward harmless on a tell", function()
      assert.same({ { "forwarded" }, { "alive" } }, with_peer(function(peer)
        peer:tell("call", function()
          ms.defer():reply("nobody")
          ms.defer():fail("nobody")
          ms.forward(ms.parent(), "forwarded")
          ms.parent():tell("alive")
        end)
        return actors.drain(1)
      end))
    end)

    it("fails when what is forwarded cannot be sent", function()
      assert.equal("failed", with_peer(function(peer)
        return capture_ask_error(peer, "call", function() ms.forward(ms.parent(), io.tmpfile()) end).code
      end))
    end)
  end)

  describe("asks on real threads on " .. placement, function()
    suite.use_fresh_system("real")

    it("each receive their own reply in a hot loop", function()
      assert.equal(0, with_peer(function(peer)
        local mismatch_count = 0
        for i = 1, 10000 do
          local n, text, ref = peer:ask("echo", i + 0.5, "s" .. i % 7, peer)
          if n ~= i + 0.5 or text ~= "s" .. i % 7 or ref ~= peer then mismatch_count = mismatch_count + 1 end
        end
        return mismatch_count
      end))
    end)

    it("still fail correctly once the loop is hot", function()
      assert.same({ ok = 2970, failed = 15, unhandled = 15 }, with_peer(function(peer)
        local counts = { ok = 0, failed = 0, unhandled = 0 }
        for i = 1, 3000 do
          local ok, err = pcall(peer.ask, peer, i % 200 == 0 and "raise" or i % 100 == 0 and "unknown" or "echo", i)
          local outcome = ok and "ok" or err.code
          counts[outcome] = counts[outcome] + 1
        end
        return counts
      end, { test_actor, supervise = "resume" }))
    end)

    it("get their own reply or a timeout when the two race", function()
      assert.same({ 0, {} }, with_peer(function(peer)
        local mismatch_count = 0
        for i = 1, 100 do
          local ok, result = pcall(peer.ask_within, peer, 0.002, "sleep", i % 3 * 0.001, i)
          if ok and result ~= i or not ok and result.code ~= "timeout" then mismatch_count = mismatch_count + 1 end
        end
        peer:ask("echo")
        return { mismatch_count, actors.drain() }
      end))
    end)
  end)
end

describe("an ask's error", function()
  suite.use_fresh_system("virtual")

  it("prints and concatenates as text, also after it is sent", function()
    local ref = ms.spawn(test_actor)
    local err = ref:ask("echo", (capture_ask_error(ref, "unknown")))
    suite.assert_contains(err.message, tostring(err))
    suite.assert_contains("unhandled", tostring(err))
    assert.equal("<" .. tostring(err) .. ">", "<" .. err .. ">")
  end)

  it("names the cycle when actors wait for each other", function()
    local first, second = ms.spawn(test_actor), ms.spawn(test_actor)
    suite.assert_contains("cycle", capture_error(first.ask_within, first, 20, "call", function()
      return second:ask("call", function() return first:ask("echo") end)
    end))
  end)

  it("is deadlock, immediately, when an actor asks itself, and nothing is sent", function()
    local err, elapsed, messages = actors.run_in_actor(function()
      local err, elapsed = capture_ask_error(ms.self(), "echo")
      return err, elapsed, actors.drain()
    end)
    assert.same({ "deadlock", 0, {} }, { err.code, elapsed, messages })
    assert.equal("deadlock", capture_ask_error(ms.self(), "echo").code)
  end)
end)

for _, clock in ipairs(suite.CLOCKS) do
  describe("the script, on the " .. clock .. " clock,", function()
    suite.use_fresh_system(clock)

    it("gets deadlock when it waits forever and nothing can run", function()
      local ref = ms.spawn(function() ms.receive("never") end)
      assert.equal("deadlock", capture_error(ms.receive, "nothing").code)
      assert.equal("deadlock", capture_error(ref.ask_within, ref, math.huge, "ignored").code)
    end)

    it("does not get deadlock while a timer may still wake it", function()
      ms.spawn(function()
        ms.after(0.15, "wake")
        return { wake = function() ms.parent():tell("woken", true) end }
      end)
      assert.is_true(ms.receive("woken"))
    end)

    it("asks in a hot loop", function()
      local counter = ms.spawn(actors.counter, 0)
      for i = 1, 3000 do
        counter:tell("add", 1)
        assert(counter:ask("get") == i)
      end
    end)
  end)
end

describe("a reply handle in a send that is rejected", function()
  suite.use_fresh_system("virtual")

  it("still fails its caller with `dead` when the actor stops", function()
    local err = capture_error(actors.run_in_actor, function()
      local script = ms.parent()
      actors.capture_error(script.tell, script, ms.defer(), coroutine.create(function() end))
      ms.stop()
    end)
    assert.equal("dead", err.code)
  end)
end)
