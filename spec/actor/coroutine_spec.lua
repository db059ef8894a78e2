local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local run_in_actor, pack, capture_error, test_actor = actors.run_in_actor, actors.pack, actors.capture_error,
  actors.test_actor

for caller, run in pairs({ ["the script"] = function(f) return f() end, ["an actor"] = run_in_actor }) do
  describe("a wait in " .. caller, function()
    suite.use_fresh_system("virtual")

    it("works under pcall and xpcall", function()
      assert.same({ { true, 1 }, { false, "unhandled" } }, run(function()
        local peer = ms.spawn(test_actor)
        return {
          { pcall(peer.ask, peer, "sleep", 1, 1) },
          { xpcall(function() peer:ask("unknown") end, function(err) return err.code end) },
        }
      end))
    end)

    it("passes through nested coroutines, and does not affect their own yields", function()
      assert.same({ 10, 20, 30 }, run(function()
        local peer, received = ms.spawn(test_actor), {}
        local numbers = coroutine.wrap(function()
          for i = 1, 3 do coroutine.yield(peer:ask("sleep", 1, i)) end
        end)
        for n in coroutine.wrap(function()
          for n in numbers do
            ms.after(1, "scaled", n * 10)
            coroutine.yield(ms.receive("scaled"))
          end
        end) do received[#received + 1] = n end
        return received
      end))
    end)

    it("keeps resume's values, errors and statuses", function()
      assert.same({ pack(true, 1, nil), "suspended", pack(false, { "x" }), "dead", false }, run(function()
        local thread = coroutine.create(function(...)
          ms.sleep(1)
          local value = coroutine.yield(...)
          ms.sleep(1)
          error({ value })
        end)
        return {
          pack(coroutine.resume(thread, 1, nil)), coroutine.status(thread),
          pack(coroutine.resume(thread, "x")), coroutine.status(thread), (coroutine.resume(thread)),
        }
      end))
    end)

    it("raises its error object through coroutine.wrap", function()
      assert.equal("timeout", run(function()
        return capture_error(coroutine.wrap(function() ms.spawn(test_actor):ask("sleep", 60) end)).code
      end))
    end)

    it("works in __index", function()
      assert.equal("key", run(function()
        local peer = ms.spawn(test_actor)
        return setmetatable({}, { __index = function(_, key) return peer:ask("echo", key) end }).key
      end))
    end)
  end)
end

describe("an actor's coroutines", function()
  suite.use_fresh_system("virtual")

  local callbacks = {
    gsub = function(f) ("x"):gsub(".", function() f() end) end,
    sort = function(f) table.sort({ 1, 2 }, function() f() end) end,
    ["a coroutine under gsub"] = function(f) ("x"):gsub(".", function() coroutine.wrap(f)() end) end,
  }
  for name, call in pairs(callbacks) do
    it("cannot wait in " .. name .. ", and send nothing, but can tell", function()
      local errors, list = run_in_actor(function()
        local peer = ms.spawn(actors.sleeper, 0)
        local errors = {
          capture_error(call, function() peer:ask("put", "asked") end),
          capture_error(call, function() ms.sleep(1) end),
          capture_error(call, function() ms.receive("nothing", 1) end),
        }
        call(function() peer:tell("put", "told") end)
        return errors, peer:ask("list")
      end)
      for i = 1, 3 do assert.matches("cannot wait", errors[i]) end
      assert.same({ "told" }, list)
    end)
  end

  it("cannot wait in require, and the VM can still load modules", function()
    ms.spawn({ actors.counter, 42, name = "oracle" })
    local err, area = run_in_actor(function()
      local err = capture_error(require, "spec.fixtures.asks_on_load")
      local neighbour = ms.spawn { actors.test_actor, near = ms.self() }
      return err, neighbour:ask("call", function() return require("spec.fixtures.shapes").square(2):area() end)
    end)
    assert.matches("cannot wait.*require", err)
    assert.equal(4, area)
  end)

  it("cannot wait under gsub in a loop that is already hot", function()
    assert.same({ 1000, 0, 1000 }, run_in_actor(function()
      local counter = ms.spawn(actors.counter, 0)
      local function ask_repeatedly()
        local answered = 0
        for _ = 1, 1000 do answered = answered + (pcall(counter.ask, counter, "add", 1) and 1 or 0) end
        return answered
      end
      local counts = { ask_repeatedly() }
      callbacks.gsub(function() counts[2] = ask_repeatedly() end)
      counts[3] = counter:ask("get")
      return counts
    end))
  end)

  it("cannot wait in a pattern's predicate", function()
    suite.assert_contains("cannot wait", run_in_actor(function()
      ms.self():tell("job", 1)
      return capture_error(ms.receive, { ms.case("job", ms.pattern.where(function(n) ms.sleep(n) end), print) })
    end))
  end)

  local function create_finalized_garbage(f)
    if actors.is_luajit then
      getmetatable(rawget(_G, "newproxy")(true)).__gc = f
    else
      setmetatable({}, { __gc = f })
    end
  end

  it("cannot wait in __gc, but can tell, and the collector continues", function()
    local err, list = run_in_actor(function()
      local peer, err = ms.spawn(actors.sleeper, 0), nil
      for round = 1, 2 do
        create_finalized_garbage(function()
          err = capture_error(peer.ask, peer, "put", "asked")
          peer:tell("put", round)
        end)
        collectgarbage()
        collectgarbage()
      end
      return err, peer:ask("list")
    end)
    assert.matches("cannot wait", err)
    assert.same({ 1, 2 }, list)
  end)

  it("never run a finalizer as the actor that happens to trigger the collection", function()
    local owner = ms.spawn(test_actor)
    local neighbour = ms.spawn({ test_actor, near = owner })
    owner:ask("call", function(script)
      collectgarbage("stop")
      create_finalized_garbage(function()
        pcall(ms.stop, "stopped by a finalizer")
        pcall(ms.defer)
        script:tell("finalized")
      end)
    end, ms.self())
    assert.equal("collected", neighbour:ask("call", function()
      collectgarbage()
      collectgarbage()
      return "collected"
    end))
    assert.equal("alive", neighbour:ask("echo", "alive"))
    assert.same({ { "finalized" } }, actors.drain())
  end)

  it("stay suspended between messages", function()
    local ref = ms.spawn(function()
      return {
        next = coroutine.wrap(function()
          for i = 1, math.huge do
            ms.sleep(1)
            coroutine.yield(i)
          end
        end),
      }
    end)
    assert.same({ 1, 2, 3 }, { ref:ask("next"), ref:ask("next"), ref:ask("next") })
  end)

  it("fail the handler that yields outside any of its own", function()
    local ref = ms.spawn(test_actor)
    suite.assert_contains("yield", capture_error(ref.ask, ref, "call", function() coroutine.yield() end))
    assert.equal(1, ref:ask("echo", 1))
  end)

  it("do not keep a killed actor alive", function()
    local ref = ms.spawn(function()
      while true do coroutine.resume(coroutine.create(ms.sleep), 1) end
    end)
    ms.watch(ref)
    ms.sleep(2.5)
    ref:kill()
    assert.same({ ref, "killed" }, { ms.receive("terminated", 0.1) })
  end)

  it("survive a stack overflow", function()
    local ref = ms.spawn(test_actor)
    local function recurse() return 1 + recurse() end
    suite.assert_contains("stack overflow", capture_error(ref.ask, ref, "call", recurse))
    assert.equal(1, ref:ask("echo", 1))
  end)

  it("can wait by the thousand on one VM", function()
    local first, futures = ms.spawn(test_actor), {}
    for i = 1, 2000 do futures[i] = ms.spawn({ test_actor, near = first }):ask_async("sleep", 1, i) end
    assert.same(actors.range(1, 2000), (ms.await_all(futures, 2)))
  end)
end)

describe("coroutine.wrap in an actor", function()
  suite.use_fresh_system("virtual")

  it("reports the caller's line for a body that is not a function", function()
    assert.matches("coroutine_spec%.lua:%d+: bad argument #1 to 'wrap'", actors.run_in_actor(function()
      return capture_error(function() coroutine.wrap(5) end)
    end))
  end)

  it("reports the caller's line for resuming a dead coroutine", function()
    assert.matches("coroutine_spec%.lua:%d+: cannot resume dead coroutine", actors.run_in_actor(function()
      local finished = coroutine.wrap(function() end)
      finished()
      return capture_error(function() finished() end)
    end))
  end)

  it("propagates a table error unchanged", function()
    assert.is_true(actors.run_in_actor(function()
      local err = {}
      return capture_error(coroutine.wrap(function() error(err) end)) == err
    end))
  end)
end)
