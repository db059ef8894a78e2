local actors = require "spec.support.actors"
local ms = require "moonstage"
local process = require "spec.support.process"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local test_actor = actors.test_actor

-- Blocks its thread in C until the file at `path` is removed.
local function block_on(path)
  io.popen(("while [ -e '%s' ]; do sleep 0.02; done"):format(path)):close()
end

local function wait_until(condition)
  local deadline = ms.now() + 30
  while not condition() do
    assert(ms.now() < deadline, "the condition never held")
    ms.sleep(0.01)
  end
end

local function threads()
  return require("moonstage.core").system_stats().threads
end

describe("scheduling", function()
  local latch

  local function start(options)
    options.clock = "real"
    testing.start(options)
    latch = os.tmpname()
  end

  local function block(spec)
    local ref = ms.spawn(spec)
    ref:tell("call", function(path)
      ms.parent():tell("blocking", true)
      block_on(path)
    end, latch)
    assert.is_true(ms.receive("blocking", 30))
    return ref
  end

  after_each(function()
    os.remove(latch)
    testing.stop()
  end)

  it("spreads a parent's first children over VMs", function()
    start({ threads = 2 })
    for _ = 1, 4 do
      assert.equal(1, actors.run_in_actor(function() return require("spec.fixtures.shapes").count() end))
    end
  end)

  local busy_actors = {
    ["handles its own messages"] = function()
      ms.self():tell("again")
      return { again = function() ms.self():tell("again") end }
    end,
    ["receives its own messages"] = function()
      while true do
        ms.self():tell("again")
        ms.receive("again")
      end
    end,
    ["asks a neighbour"] = function()
      local peer = ms.spawn({ test_actor, near = ms.self() })
      while true do peer:ask("echo") end
    end,
    ["polls an empty mailbox"] = function()
      while true do ms.receive("nothing", 0) end
    end,
  }
  for name, busy_actor in pairs(busy_actors) do
    it("runs other actors beside an actor that " .. name .. " forever", function()
      start({ threads = 1 })
      local busy = ms.spawn(busy_actor)
      local neighbour, unrelated_actor = ms.spawn({ test_actor, near = busy }), ms.spawn(test_actor)
      for i = 1, 5 do assert.same({ i, i }, { neighbour:ask("sleep", 0.001, i), unrelated_actor:ask("echo", i) }) end
      ms.watch(busy)
      busy:kill()
      assert.same({ busy, "killed" }, { ms.receive("terminated", 5) })
    end)
  end

  it("grows the pool while workers block, places new actors elsewhere, and shrinks again", function()
    start({ threads = 1 })
    for _ = 1, 3 do block({ test_actor }) end
    wait_until(function()
      local stuck = 0
      for _, vm in pairs(require("moonstage.core").vm_stats()) do stuck = stuck + (vm.stuck and 1 or 0) end
      return stuck == 3
    end)
    for i = 1, 20 do assert.equal(i, ms.spawn(test_actor):ask("echo", i)) end
    assert.is_true(threads() > 3)
    os.remove(latch)
    wait_until(function() return threads() == 1 end)
  end)

  it("grows no further than max_threads, while a dispatcher keeps its own threads", function()
    start({ threads = 1, max_threads = 2, dispatchers = { db = 1 } })
    block({ test_actor })
    block({ test_actor })
    local starved = ms.spawn(test_actor):ask_async("echo", "served")
    assert.equal(1, ms.spawn({ test_actor, dispatcher = "db" }):ask("echo", 1))
    starved:pipe("starved", 30)
    assert.is_nil((ms.receive("starved", 0.1)))
    os.remove(latch)
    assert.same({ true, "served" }, { ms.receive("starved", 30) })
  end)

  it("lets isolated actors block without taking a worker", function()
    start({ threads = 1, max_threads = 4 })
    for _ = 1, 3 do block({ test_actor, isolated = true }) end
    for i = 1, 10 do assert.equal(i, ms.spawn(test_actor):ask("echo", i)) end
  end)
end)

describe("an endless loop", function()
  local it = suite.it_if(process.can_interrupt)
  local loops = {
    plain = "while true do end",
    ["that retries under pcall"] = "while true do pcall(function() while true do end end) end",
    ["in a coroutine"] = "coroutine.wrap(function() while true do end end)()",
  }
  for name, loop in pairs(loops) do
    local setup = ([[
      ms.configure { threads = 1, shutdown_timeout = 0.1 }
      local spinner = ms.spawn { function() ms.parent():tell("spinning") %s end, name = "spinner" }
      ms.receive("spinning")
    ]]):format(loop)

    if not actors.is_luajit then
      it(name .. " is preempted, and can be killed", function()
        assert.equal("served\nkilled\n", suite.run_script(setup .. [[
          print(ms.spawn { actors.test_actor, near = spinner }:ask("sleep", 0.01, "served"))
          ms.watch(spinner)
          spinner:kill()
          print((select(2, ms.receive("terminated", 5))))
        ]]).stdout)
      end)
    end

    it(name .. " leaves other VMs running, is named, and does not keep the process", function()
      local result = suite.run_script(setup .. 'print(ms.spawn(actors.echo):ask("served")) os.exit(7)', 7)
      assert.equal("served\n", result.stdout)
      suite.assert_contains("/user/spinner", result.stderr)
    end)
  end
end)

describe("a long handler", function()
  suite.use_fresh_system("real")

  it("sees no other message of its own, and gets the right result", function()
    local ref = ms.spawn(function()
      local state = "clean"
      return {
        work = function()
          local deadline, count, sum = ms.now() + 0.1, 0, 0
          while ms.now() < deadline do
            for i = 1, 1000 do sum = sum + i end
            count = count + 1
          end
          return state, sum == count * 500500
        end,
        dirty = function() state = "dirty" end,
      }
    end)
    local result = ref:ask_async("work")
    ref:tell("dirty")
    ms.spawn({ test_actor, near = ref }):ask("echo")
    assert.same({ "clean", true }, { result:await() })
  end)

  it("is not preempted inside a module, whose state its neighbours share", function()
    local function work() return require("spec.fixtures.ledger").transfer(0.06) end
    local first = ms.spawn(test_actor)
    local second = ms.spawn({ test_actor, near = first })
    assert.same({ true, true }, (ms.await_all({ first:ask_async("call", work), second:ask_async("call", work) }, 30)))
  end)
end)

describe("a blocking call", function()
  it("is attributed to its actor, not to the neighbours", function()
    local result = suite.run_script([[
      ms.configure { threads = 2 }
      ms.subscribe("log")
      local latch = os.tmpname()
      for i = 1, 2 do
        local blocker = ms.spawn { actors.test_actor, name = "blocker" .. i }
        local bystander = ms.spawn { actors.test_actor, name = "bystander" .. i, near = blocker }
        bystander:ask("echo")
        blocker:tell("call", os.execute, "while [ -e " .. latch .. " ]; do sleep 0.05; done")
        bystander:tell("echo")
      end
      for _ = 1, 2 do ms.receive("log", 8) end
      os.remove(latch)
    ]])
    suite.assert_contains("/user/blocker1", result.stderr)
    suite.assert_contains("/user/blocker2", result.stderr)
    suite.assert_not_contains("bystander", result.stderr)
  end)
end)

describe("endless recursion in a handler", function()
  it("fails with a stack overflow under the watchdog, and the actor continues", function()
    assert.equal("failed\ttrue\nalive\n", suite.run_script([[
      ms.configure { log_level = "off" }
      local host = ms.spawn(actors.test_actor)
      local err = actors.capture_error(host.ask_within, host, 80, "call", function()
        local function recurse() return 1 + recurse() end
        return recurse()
      end)
      print(err.code, err.message:find("stack overflow") ~= nil)
      print(host:ask("echo", "alive"))
    ]]).stdout)
  end)
end)
