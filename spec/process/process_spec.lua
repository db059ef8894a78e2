local process = require "spec.support.process"
local suite = require "spec.support.suite"

-- An actor with a slow stop hook, and work that is still queued when the script continues.
local BUSY = [[
  local worker = ms.spawn(function()
    local done = 0
    ms.on_stop(function(reason) ms.sleep(0.02) print("hook", reason, done) end)
    return { job = function() ms.sleep(0.002) done = done + 1 end }
  end)
  for _ = 1, 20 do worker:tell("job") end
]]
local FINISHED = "hook\tshutdown\t20\n"

describe("the introductory program", function()
  it("runs as a script", function()
    assert.same({ stdout = "5\n", stderr = "", code = 0 }, process.run([[
      local ms = require "moonstage"
      local function counter(n)
        return { add = function(k) n = n + k end, get = function() return n end }
      end
      local c = ms.spawn(counter, 0)
      c:tell("add", 5)
      print(c:ask("get"))
    ]]))
  end)

  it("runs at the prompt, whose end lets stop hooks finish", function()
    local result = process.run(table.concat({
      'ms = require "moonstage"',
      "function counter(n) return { add = function(k) n = n + k end, get = function() return n end } end",
      "c = ms.spawn(counter, 0)",
      'c:tell("add", 5)',
      'print("count" .. c:ask("get"))',
      'd = ms.spawn(function() ms.on_stop(function() ms.sleep(0.02) print("ho" .. "ok") end) return {} end)',
    }, "\n") .. "\n", { prompt = true })
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("count5.*hook", result.stdout)
  end)
end)

describe("the end of a script", function()
  it("is quiet when no actor was started", function()
    assert.same({ stdout = "", stderr = "", code = 0 }, suite.run_script(""))
  end)

  it("finishes queued work and stop hooks", function()
    assert.same({ stdout = FINISHED, stderr = "", code = 0 }, suite.run_script(BUSY))
  end)

  it("by an error also finishes them, with code 1", function()
    local result = suite.run_script(BUSY .. 'error("script broke")', 1)
    assert.equal(FINISHED, result.stdout)
    suite.assert_contains("script broke", result.stderr)
  end)

  it("prints an uncaught error object as text", function()
    suite.assert_contains("unhandled", suite.run_script('ms.spawn(actors.counter, 0):ask("unknown")', 1).stderr)
  end)

  it("has no deadline for work that makes progress", function()
    assert.equal("relayed\n", suite.run_script([[
      ms.configure { shutdown_timeout = 0.05 }
      local function relay(n)
        if n == 0 then return print("relayed") end
        ms.sleep(0.03)
        ms.watch(ms.spawn(relay, n - 1))
        ms.receive("terminated")
      end
      ms.spawn(relay, 8)
    ]]).stdout)
  end)

  it("does not wait for timers, or for actors that only wait for a message", function()
    assert.same({ stdout = "", stderr = "", code = 0 }, suite.run_script([[
      ms.spawn(function() ms.after(100, "late") ms.every(0.001, "tick") return { tick = function() end } end)
      ms.spawn(function() ms.idle(0.001) return { idle = function() end } end)
      ms.spawn(function() ms.receive("never") end)
      ms.spawn(function() ms.receive("never", 100) end)
      ms.every(0.001, "tick")
    ]]))
  end)

  for way, poll in pairs {
    ask = 'service:ask("sleep", 0.05)',
    ["ask a service that asks"] = 'middle:ask("call", service.ask, service, "sleep", 0.05)',
    ["tell an actor to ask"] = 'middle:tell("call", service.ask, service, "sleep", 0.05)',
    ["spawn an actor to ask"] = 'ms.spawn(function() service:ask("sleep", 0.05) end)',
  } do
    it("does not wait for timers that overlap as they " .. way, function()
      assert.equal("ended within a second\n", suite.run_script(([[
        require("moonstage.testing").start()
        for _ = 1, 3 do
          local service, middle = ms.spawn(actors.test_actor), ms.spawn(actors.test_actor)
          ms.spawn(function() ms.every(0.04, "poll") return { poll = function() %s end } end)
          ms.sleep(0.027)
        end
        local start = ms.now()
        ms.spawn(function()
          ms.on_stop(function() print(ms.now() - start < 1 and "ended within a second" or "ended late") end)
          return {}
        end)
      ]]):format(poll)).stdout)
    end)
  end

  it("keeps a timer going for as long as an answer depends on it, also for another timer's handler", function()
    assert.equal("20\n3\n", suite.run_script([[
      require("moonstage.testing").start()
      local batcher = ms.spawn(function()
        local waiting = {}
        ms.every(0.1, "flush")
        return {
          put = function() waiting[#waiting + 1] = ms.defer() end,
          flush = function() while waiting[1] do table.remove(waiting):reply(1) end end,
        }
      end)
      local function put(count)
        local sum = 0
        for _ = 1, count do sum = sum + batcher:ask("put") end
        print(sum)
      end
      ms.spawn(put, 20)
      ms.spawn(function() ms.every(1.95, "poll") return { poll = function() put(3) end } end)
    ]]).stdout)
  end)

  it("logs what it is waiting for if that takes long", function()
    local result = suite.run_script([[
      require("moonstage.testing").start { log_level = "info" }
      ms.spawn { actors.sleeper, 6, name = "slow" }
    ]])
    assert.matches("/user/slow[^\n]*waiting", result.stderr)
  end)

  it("stops children first", function()
    assert.equal("3\n2\n1\n", suite.run_script([[
      local function node(depth)
        ms.on_stop(function() print(depth) end)
        if depth < 3 then ms.spawn(node, depth + 1) end
        return {}
      end
      ms.spawn(node, 1)
    ]]).stdout)
  end)

  it("fails an ask of the script immediately", function()
    assert.equal("dead\n", suite.run_script([[
      ms.spawn(function() print(actors.capture_error(ms.parent().ask_within, ms.parent(), 100, "anyone").code) end)
    ]]).stdout)
  end)

  it("keeps the system when the module is loaded again", function()
    assert.equal("1\n", suite.run_script([[
      local counter = ms.spawn(actors.counter, 1)
      for name in pairs(package.loaded) do
        if name:find("^moonstage") then package.loaded[name] = nil end
      end
      require("moonstage").spawn(function() print(counter:ask("get")) end)
    ]]).stdout)
  end)
end)

describe("os.exit", function()
  for arguments, code in pairs({ ["7"] = 7, [""] = 0, ["false"] = 1, ["3, true"] = 3 }) do
    it(("finishes queued work and keeps the code of os.exit(%s)"):format(arguments), function()
      assert.equal(FINISHED, suite.run_script(BUSY .. "os.exit(" .. arguments .. ")", code).stdout)
    end)
  end

  it("works through a copy taken before the module was loaded", function()
    local result = process.run('local exit = os.exit; local ms = require "moonstage"\n' .. BUSY .. "exit(4)")
    assert.same({ stdout = FINISHED, stderr = "", code = 4 }, result)
  end)

  it("works from an actor", function()
    local result = suite.run_script(BUSY .. "ms.spawn(function() os.exit(5) end) ms.sleep(100)", 5)
    assert.equal(FINISHED, result.stdout)
  end)

  it("reports work lost to the deadline, and the code is then not 0", function()
    local result = suite.run_script([[
      ms.configure { shutdown_timeout = 0.1 }
      ms.spawn { actors.sleeper, 100, name = "slow" }
      os.exit(0)
    ]], 1)
    assert.matches("/user/slow[^\n]*lost", result.stderr)
  end)

  it("keeps its code, and names an actor that is stuck in a C call", function()
    local result = suite.run_script([[
      ms.configure { shutdown_timeout = 0.1 }
      ms.spawn { function() io.popen("while echo; do sleep 0.2; done 2>/dev/null"):read("*a") end, name = "stuck" }
      os.exit(7)
    ]], 7)
    suite.assert_contains("/user/stuck", result.stderr)
  end)
end)

describe("a signal", function()
  local function interrupt(source, name)
    local child = suite.start(source)
    child:await("ready")
    child:signal(name)
    return child:finish()
  end

  for name, code in pairs({ INT = 130, TERM = 143 }) do
    it("SIG" .. name .. " ends ms.wait, with work and hooks finished", function()
      local result = interrupt(BUSY .. 'ms.spawn(function() ms.sleep(0.02) say("ready") end) ms.wait()', name)
      suite.assert_contains(FINISHED, result.stdout)
      assert.same({ 0, "" }, { result.code, result.stderr })
    end)

    for state, source in pairs({ waits = "ms.sleep(100)", computes = "while true do end" }) do
      local it = suite.it_if(state == "waits" or process.can_interrupt)
      it(("SIG%s ends a script that %s, with work and hooks finished"):format(name, state), function()
        local result = interrupt(BUSY .. 'say("ready") ' .. source, name)
        suite.assert_contains(FINISHED, result.stdout)
        assert.equal(code, result.code)
      end)
    end

    it("SIG" .. name .. " puts a deadline on the wait at the end of the script", function()
      local result = interrupt([[
        ms.configure { shutdown_timeout = 0.1 }
        ms.spawn { function() ms.sleep(0.1) say("ready") ms.sleep(100) end, name = "slow" }
      ]], name)
      assert.matches("/user/slow[^\n]*lost", result.stderr)
      assert.is_true(result.code ~= 0 and result.code ~= 137, result.code)
    end)
  end

  local function start_slow_to_stop(seconds)
    local child = suite.start(([[
      ms.spawn(function()
        ms.on_stop(function() ms.sleep(0.25) say("stopping") ms.sleep(%g) say("stopped") end)
        say("ready")
        return {}
      end)
      ms.wait()
    ]]):format(seconds))
    child:await("ready")
    return child
  end

  it("that arrives twice at once, as from timeout(1), counts as one #slow", function()
    local child = start_slow_to_stop(0)
    -- The loop keeps the kernel from merging the two.
    os.execute(("kill %d; i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done; kill %d"):format(child.pid, child.pid))
    assert.equal("ready\nstopping\nstopped\n", suite.finish(child).stdout)
  end)

  it("that is repeated later terminates the process immediately #slow", function()
    local child = start_slow_to_stop(4)
    child:signal("TERM")
    child:await("stopping")
    child:signal("INT")
    assert.equal("ready\nstopping\n", suite.finish(child, 130).stdout)
  end)
end)

describe("ms.shutdown", function()
  it("finishes queued work, returns true within the deadline, and closes the system", function()
    assert.equal(FINISHED .. "true\nfalse\tfalse\n", suite.run_script(BUSY .. [[
      print(ms.shutdown())
      print((pcall(worker.tell, worker, "job")), (pcall(ms.spawn, actors.echo)))
    ]]).stdout)
  end)

  it("returns false if the deadline expired", function()
    local result = suite.start("ms.spawn(actors.sleeper, 100) print(ms.shutdown(0.05))"):finish()
    assert.equal("false\n", result.stdout)
    suite.assert_contains("lost", result.stderr)
  end)

  it("from an actor ends ms.wait", function()
    local result = suite.run_script(BUSY .. 'ms.spawn(function() ms.shutdown() end) ms.wait() print("after")')
    assert.equal(FINISHED .. "after\n", result.stdout)
  end)
end)
