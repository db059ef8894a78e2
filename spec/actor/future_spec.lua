local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local pack, capture_error, test_actor = actors.pack, actors.capture_error, actors.test_actor

for caller, run in pairs({ ["the script"] = function(f) return f() end, ["an actor"] = actors.run_in_actor }) do
  describe("a future in " .. caller, function()
    suite.use_fresh_system("virtual")

    it("lets asks overlap, and is awaited in any order", function()
      local results, elapsed = run(function()
        local start = ms.now()
        local first = ms.spawn(test_actor):ask_async("sleep", 1, "a", nil)
        local second = ms.spawn(test_actor):ask_async("sleep", 2, "b")
        return { pack(second:await()), pack(first:await()) }, ms.now() - start
      end)
      assert.same({ pack("b"), pack("a", nil) }, results)
      suite.assert_elapsed(2, elapsed)
    end)

    it("has no timeout until it is awaited", function()
      assert.equal("late", run(function()
        local future = ms.spawn(test_actor):ask_async("sleep", 62, "late")
        ms.sleep(60)
        return future:await()
      end))
    end)

    it("times out after 5 s or the specified timeout", function()
      local codes, elapsed = run(function()
        local peer, start = ms.spawn(test_actor), ms.now()
        local first, second = peer:ask_async("sleep", 60), peer:ask_async("sleep", 60)
        return { capture_error(first.await, first).code, capture_error(second.await, second, 1).code }, ms.now() - start
      end)
      assert.same({ "timeout", "timeout" }, codes)
      suite.assert_elapsed(6, elapsed)
    end)

    it("can be awaited again, also after a timeout", function()
      assert.same({ "timeout", 1, 1 }, run(function()
        local future = ms.spawn(test_actor):ask_async("sleep", 2, 1)
        return { capture_error(future.await, future, 1).code, future:await(), future:await() }
      end))
    end)

    it("raises the ask's failure from await, not from ask_async", function()
      assert.equal("dead", run(function()
        local peer = ms.spawn(function() end)
        ms.sleep(1)
        local future = peer:ask_async("echo")
        return capture_error(future.await, future).code
      end))
    end)

    it("pipes results as tag, true, ...", function()
      assert.same({ pack("early", true, 1, nil), pack("late", true, 2) }, run(function()
        local peer = ms.spawn(test_actor)
        local early = peer:ask_async("echo", 1, nil)
        ms.sleep(1)
        early:pipe("early")
        peer:ask_async("sleep", 1, 2):pipe("late")
        return { pack(ms.receive()), pack(ms.receive()) }
      end))
    end)

    it("pipes a failure or a timeout as tag, false, error, once", function()
      local messages = run(function()
        ms.spawn(test_actor):ask_async("raise", "boom"):pipe("broken")
        ms.spawn(test_actor):ask_async("sleep", 2):pipe("slow", 1)
        ms.spawn(test_actor):ask_async("sleep", 6):pipe("slower")
        return actors.drain(10)
      end)
      for _, message in ipairs(messages) do message[3] = message[3].code end
      assert.same({ { "broken", false, "failed" }, { "slow", false, "timeout" }, { "slower", false, "timeout" } },
        messages)
    end)

    it("returns partial results from await_all, under one deadline", function()
      local results, errors, elapsed = run(function()
        local start = ms.now()
        local results, errors = ms.await_all({
          ms.spawn(test_actor):ask_async("sleep", 60),
          ms.spawn(test_actor):ask_async("sleep", 1, "second"),
          ms.spawn(test_actor):ask_async("sleep", 60),
          named = ms.spawn(test_actor):ask_async("echo", false),
          broken = ms.spawn(test_actor):ask_async("raise", "boom"),
        }, 2)
        return results, errors, ms.now() - start
      end)
      for key, err in pairs(errors) do errors[key] = err.code end
      assert.same({ [2] = "second", named = false }, results)
      assert.same({ [1] = "timeout", [3] = "timeout", broken = "failed" }, errors)
      suite.assert_elapsed(2, elapsed)
    end)

    it("returns from await_all as soon as all are complete", function()
      suite.assert_elapsed(1, run(function()
        local start = ms.now()
        ms.await_all({}, 60)
        ms.await_all({ ms.spawn(test_actor):ask_async("sleep", 1) }, 60)
        return ms.now() - start
      end))
    end)

    it("leaves nothing in the mailbox when it is dropped", function()
      assert.same({}, run(function()
        local peer = ms.spawn(test_actor)
        for _ = 1, 100 do peer:ask_async("sleep", 0.001) end
        collectgarbage()
        return actors.drain(10)
      end))
    end)

    it("still pipes after it is collected", function()
      assert.same({ { "done", true, 1 } }, run(function()
        ms.spawn(test_actor):ask_async("sleep", 1, 1):pipe("done")
        collectgarbage()
        collectgarbage()
        return actors.drain(10)
      end))
    end)

    it("cannot be sent", function()
      suite.assert_contains("future", run(function()
        local peer = ms.spawn(test_actor)
        return capture_error(peer.tell, peer, "echo", peer:ask_async("echo"))
      end))
    end)
  end)
end

describe("a piped future", function()
  suite.use_fresh_system("virtual")

  it("may be an actor's ask of itself", function()
    ms.spawn(function()
      ms.self():ask_async("question"):pipe("answer")
      return { question = function() return 42 end, answer = function(...) ms.parent():tell(...) end }
    end)
    assert.same({ { true, 42 } }, actors.drain(1))
  end)

  it("is not delivered after a restart", function()
    local ref = ms.spawn(function()
      local handlers = test_actor()
      function handlers.answer() ms.parent():tell("delivered") end
      return handlers
    end)
    ref:tell("call", function(peer)
      peer:ask_async("echo"):pipe("answer")
      peer:ask_async("sleep", 2):pipe("answer")
      ms.sleep(1)
      error("boom")
    end, ms.spawn(test_actor))
    assert.same({}, actors.drain(10))
  end)
end)

describe("futures on real threads", function()
  suite.use_fresh_system("real")

  it("each get their own reply", function()
    local results, errors = actors.run_in_actor(function()
      local peers, futures = {}, {}
      for i = 1, 8 do peers[i] = ms.spawn(test_actor) end
      for i = 1, 5000 do futures[i] = peers[i % 8 + 1]:ask_async("echo", i) end
      return ms.await_all(futures, 60)
    end)
    assert.same(actors.range(1, 5000), results)
    assert.is_nil(next(errors or {}))
  end)
end)
