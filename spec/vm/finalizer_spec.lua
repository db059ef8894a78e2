local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local function leave_finalizer(f)
  if actors.is_luajit then
    getmetatable(rawget(_G, "newproxy")(true)).__gc = f
  else
    setmetatable({}, { __gc = f })
  end
end

local function collect()
  collectgarbage()
  collectgarbage()
end

describe("a finalizer that tells", function()
  suite.use_fresh_system("virtual")

  local ROUNDS = 20000

  -- Varied types make LuaJIT leave its traces, which is where it runs finalizers.
  local function record(i)
    local values = { 1, "s", true, false, { 1 }, { x = 1 } }
    return { a = i, b = values[i % 6 + 1], c = values[i % 5 + 1] }
  end

  local function is_record(i, t)
    local expected = record(i)
    return type(t) == "table" and t.a == i and type(t.b) == type(expected.b) and type(t.c) == type(expected.c)
  end

  local function checker()
    local right, finalized = 0, 0
    local function note() finalized = finalized + 1 end
    return {
      finalized = note,
      check = function(i, t) if i == right + 1 and is_record(i, t) then right = i end end,
      make = function(peer, i)
        leave_finalizer(function() peer:tell("finalized") end)
        return i, record(i)
      end,
      counts = function() return right, finalized end,
    }
  end

  for _, send in ipairs({ "tell", "ask" }) do
    it(("leaves whole the %s that it interrupts"):format(send), function()
      assert.same({ ROUNDS, ROUNDS }, { actors.run_with_peer("another VM", { checker }, function(peer)
        local function notify() peer:tell("finalized") end
        for i = 1, ROUNDS do
          leave_finalizer(notify)
          peer[send](peer, "check", i, record(i))
        end
        collect()
        return peer:ask("counts")
      end) })
    end)
  end

  it("leaves whole the reply that it interrupts", function()
    assert.equal(ROUNDS, actors.run_with_peer("another VM", { checker }, function(peer)
      local right = 0
      for i = 1, ROUNDS do
        local number, t = peer:ask("make", peer, i)
        if number == i and is_record(i, t) then right = right + 1 end
      end
      return right
    end))
  end)
end)

describe("a coroutine that a finalizer starts", function()
  suite.use_fresh_system("virtual")

  for _, name in ipairs({ "self", "stop", "stash" }) do
    it(("cannot call ms.%s as the actor that happens to collect it"):format(name), function()
      local host = ms.spawn(actors.test_actor)
      assert.is_false(host:ask("call", function()
        local allowed
        leave_finalizer(function() allowed = coroutine.wrap(function() return (pcall(ms[name])) end)() end)
        collect()
        return allowed
      end))
      assert.equal("alive", host:ask("echo", "alive"))
    end)
  end
end)

describe("a reply handle", function()
  suite.use_fresh_system("virtual")

  local function holder()
    local handle
    return {
      hold = function() handle = ms.defer() end,
      drop = function() handle = nil end,
      collect = collect,
      answer = function(value) handle:reply(value) end,
    }
  end

  local function ask_and_drop()
    local server = ms.spawn(holder)
    local future = server:ask_async("hold")
    server:ask("drop")
    server:ask("collect")
    return server, future
  end

  it("that was collected leaves its asker to time out", function()
    local _, future = ask_and_drop()
    local start = ms.now()
    assert.equal("timeout", actors.capture_error(future.await, future, 200).code)
    suite.assert_elapsed(200, ms.now() - start)
  end)

  it("that was collected gives `dead` if the actor stops within a minute", function()
    local server, future = ask_and_drop()
    testing.advance(55)
    server:stop()
    assert.equal("dead", actors.capture_error(future.await, future).code)
  end)

  it("that was collected is forgotten after a minute", function()
    local server, future = ask_and_drop()
    testing.advance(65)
    server:stop()
    assert.equal("timeout", actors.capture_error(future.await, future).code)
  end)

  it("that is kept can answer, or give `dead`, however late", function()
    local answering, stopping = ms.spawn(holder), ms.spawn(holder)
    local answered, abandoned = answering:ask_async("hold"), stopping:ask_async("hold")
    answering:ask("collect")
    stopping:ask("collect")
    testing.advance(600)
    answering:tell("answer", "late")
    stopping:stop()
    assert.equal("late", answered:await())
    assert.equal("dead", actors.capture_error(abandoned.await, abandoned).code)
  end)
end)

-- Only 5.4 has to-be-closed variables, or can parse them.
describe("a __close of an actor that waits in its own coroutine", function()
  for _, ending in ipairs({ "stop", "kill" }) do
    local function run(on_close)
      return suite.run_script(([[
        local waiter = ms.spawn(function(script)
          local _ <close> = setmetatable({}, { __close = function() %s end })
          coroutine.wrap(function() script:tell("waiting") ms.receive("never") end)()
        end, ms.self())
        ms.watch(waiter)
        ms.receive("waiting")
        waiter:%s()
        ms.receive("terminated")
      ]]):format(on_close, ending))
    end

    suite.it_if(not jit)("may use a coroutine on a " .. ending, function()
      assert.same({ stdout = "1\n", stderr = "", code = 0 },
        run("print(coroutine.wrap(function() coroutine.yield(1) end)())"))
    end)

    suite.it_if(not jit)("has its error logged on a " .. ending, function()
      suite.assert_contains("close broke", run('error("close broke")').stderr)
    end)
  end
end)
