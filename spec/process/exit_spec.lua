local suite = require "spec.support.suite"

describe("os.exit in an actor", function()
  it("lets that actor's children finish their queued work", function()
    assert.same({ stdout = "30\tshutdown\n", stderr = "", code = 0 }, suite.run_script([[
      ms.spawn(function()
        local writer = ms.spawn(function()
          local written = 0
          ms.on_stop(function(reason) print(written, reason) end)
          return { line = function() ms.sleep(0.001) written = written + 1 end }
        end)
        for _ = 1, 30 do writer:tell("line") end
        os.exit(0)
      end)
      ms.sleep(60)
    ]]))
  end)

  it("does not return, even under pcall", function()
    assert.equal("", suite.run_script([[
      ms.spawn(function() pcall(os.exit, 3) say("returned") end)
      ms.sleep(60)
    ]], 3).stdout)
  end)
end)

describe("the stop hooks of a script that waits", function()
  -- The actor's sleep lets the script reach its wait after the spawn.
  local function script(action)
    return ([[
      local bystander = ms.spawn(function()
        ms.on_stop(function() print("actor") end)
        return actors.echo()
      end)
      ms.on_stop(function(reason) print(bystander:ask("script", reason)) end)
      bystander:ask("started")
      ms.spawn(function() ms.sleep(0.05) %s end)
      ms.sleep(60)
      print("woke")
    ]]):format(action)
  end

  it("run, while the actors still answer, on an actor's os.exit", function()
    assert.equal("script\tshutdown\nactor\n", suite.run_script(script("os.exit(7)"), 7).stdout)
  end)

  for _, signal in ipairs({ { "TERM", 143 }, { "INT", 130 } }) do
    it("run, while the actors still answer, on SIG" .. signal[1], function()
      local child = suite.start(script('say("ready")'))
      child:await("ready")
      child:signal(signal[1])
      assert.equal("ready\nscript\tshutdown\nactor\n", suite.finish(child, signal[2]).stdout)
    end)
  end

  for _, real in ipairs({ "false", "true" }) do
    it(("run on a signal that comes in the wait of a lab with real = %s #slow"):format(real), function()
      local child = suite.start(([[
        ms.on_stop(function(reason) say("script", reason) end)
        local lab = require("moonstage.lab").new { nodes = 1, real = %s }
        say("ready")
        lab:run(1e9)
      ]]):format(real))
      child:await("ready")
      child:signal("TERM")
      assert.equal("ready\nscript\tshutdown\n", suite.finish(child, 143).stdout)
    end)
  end
end)

describe("ms.shutdown in an actor", function()
  local STOPPER = [[
    local stopper = ms.spawn(function(script)
      ms.on_stop(function(reason) script:tell("stopped", reason) end)
      ms.every(0.01, "tick")
      return { tick = function() end, go = function() ms.shutdown() end }
    end, ms.self())
    stopper:tell("go")
  ]]

  it("completes while the script waits for a message, which still arrives", function()
    assert.equal("shutdown\n", suite.run_script(STOPPER .. 'print(ms.receive("stopped"))').stdout)
  end)

  it("lets the script's wait run to its timeout", function()
    assert.equal("nil\ttimeout\nshutdown\n",
      suite.run_script(STOPPER .. 'print(ms.receive("never", 0.15)) print(ms.receive("stopped"))').stdout)
  end)

  it("fails with `deadlock` a wait that no remaining actor can answer", function()
    assert.equal("deadlock\n", suite.run_script(STOPPER
      .. 'print(actors.capture_error(ms.receive, "never").code)').stdout)
  end)
end)
