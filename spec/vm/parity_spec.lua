-- An actor must behave as the main thread of a plain interpreter does.
local actors = require "spec.support.actors"
local dump = require "spec.support.dump"
local ms = require "moonstage"
local parity_cases = require "spec.support.parity_cases"
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local it_on_lua_54 = suite.it_if(not actors.is_luajit)

describe("an actor agrees with plain Lua on", function()
  suite.use_fresh_system("virtual")

  local expected = {}
  setup(function()
    local result = process.run [[
      local dump, parity_cases = require "spec.support.dump", require "spec.support.parity_cases"
      for _, case in ipairs(parity_cases.list) do print(dump(parity_cases.run(case[2], function() end))) end]]
    assert.equal("", result.stderr)
    for line in result.stdout:gmatch("[^\n]+") do expected[#expected + 1] = line end
  end)

  for index, case in ipairs(parity_cases.list) do
    it(case[1], function()
      assert.equal(expected[index], actors.run_in_actor(function(source)
        return dump(parity_cases.run(source, function() ms.sleep(1) end))
      end, case[2]))
    end)
  end
end)

describe("a handler's error", function()
  suite.use_fresh_system("virtual")

  it("has no position inside the library when it blames the handler's caller", function()
    local ref = ms.spawn(function()
      return { validate = function() error("invalid order", 2) end }
    end)
    assert.equal("invalid order", actors.capture_error(ref.ask, ref, "validate").error)
    assert.equal("invalid order", actors.capture_error(ref.ask, ref, "validate", print).error)
  end)
end)

describe("in an actor", function()
  it_on_lua_54("warn is off by default, and follows the control messages of the script and of actors", function()
    local result = suite.run_script [[
      actors.run_in_actor(function() warn("hidden") end)
      warn("@on")
      actors.run_in_actor(function()
        warn("two ", "pieces")
        setmetatable({}, { __gc = function() error("finalizer failed", 0) end })
        collectgarbage()
        warn("@off")
        warn("hidden")
      end)]]
    assert.matches("^Lua warning: two pieces\nLua warning: error in __gc[^\n]*finalizer failed%)\n$", result.stderr)
  end)

  it_on_lua_54("a __close that fails as the actor is killed inside xpcall is logged with its own error", function()
    local result = suite.run_script [[
      local ref = ms.spawn(function(script)
        local guard <close> = setmetatable({}, { __close = function() local code = 134; error("cause " .. code) end })
        script:tell("waiting")
        xpcall(ms.sleep, function() return "wrong handler" end, 60)
      end, ms.self())
      ms.receive("waiting")
      ms.watch(ref)
      ref:kill()
      ms.receive("terminated")]]
    assert.matches("a __close failed[^\n]*cause 134", result.stderr)
  end)
end)

describe("a finalizer", function()
  suite.use_fresh_system("virtual")

  local function run_in_finalizer(f)
    if actors.is_luajit then
      getmetatable(rawget(_G, "newproxy")(true)).__gc = f
    else
      setmetatable({}, { __gc = f })
    end
    collectgarbage()
    collectgarbage()
  end

  it("cannot ask, even through a compiled call or after it restarts the collector", function()
    local errors, count, slept_seconds = actors.run_in_actor(function()
      local counter, errors = ms.spawn(actors.counter, 0), {}
      local function add() counter:ask("add", 1) end
      for _ = 1, 300 do add() end
      run_in_finalizer(function()
        errors[1] = actors.capture_error(add)
        collectgarbage("restart")
        errors[2] = actors.capture_error(add)
      end)
      local start_time = ms.now()
      ms.sleep(3)
      return errors, counter:ask("get"), ms.now() - start_time
    end)
    for index = 1, 2 do assert.matches("cannot wait", errors[index]) end
    assert.equal(300, count)
    suite.assert_elapsed(3, slept_seconds)
  end)

  it("cannot exceed a mailbox whose senders wait for capacity", function()
    local code, received = actors.run_in_actor(function()
      local peer, raised = ms.spawn { actors.sleeper, 1, mailbox = { capacity = 1, overflow = "wait" } }, nil
      peer:tell("put", 1)
      run_in_finalizer(function() raised = select(2, pcall(peer.tell, peer, "put", 2)) end)
      return raised and raised.code, peer:ask("list")
    end)
    assert.equal("full", code)
    assert.same({ 1 }, received)
  end)
end)
