local actors = require "spec.support.actors"
local cases = require "spec.support.preemption_cases"
local process = require "spec.support.process"
local suite = require "spec.support.suite"

describe("with preemption forced, a program that", function()
  local interleaved = { atomic = {}, preemptible = {} }

  lazy_setup(function()
    local child = suite.start('require "spec.support.preemption_runner"',
      { seconds = 120, environment = { MOONSTAGE_PREEMPT_INSTRUCTIONS = 500 } })
    for group, name, result in suite.finish(child).stdout:gmatch("([^\t\n]+)\t([^\t\n]+)\t([^\n]+)") do
      interleaved[group][name] = result
    end
  end)

  for name in pairs(cases.atomic) do
    it(name .. " is not preempted", function() assert.equal("false", interleaved.atomic[name]) end)
  end

  for name in pairs(cases.preemptible) do
    it(name .. " is preempted", function() assert.equal("true", interleaved.preemptible[name]) end)
  end
end)

describe("the watchdog's interrupt", function()
  local it = suite.it_if(process.can_interrupt)
  local it_on_luajit = suite.it_if(process.can_interrupt and actors.is_luajit)

  it("preempts an endless loop that is deep in a stateless module", function()
    assert.equal("served\n", suite.run_script([[
      local spinner = ms.spawn(function()
        if jit then jit.off() end
        package.preload.walker = load([=[
          local M = {}
          function M.descend(n, on_bottom)
            if n > 0 then return 1 + M.descend(n - 1, on_bottom) end
            on_bottom()
            while true do end
          end
          return M]=], "=walker")
        return require("walker").descend(500, function() ms.parent():tell("spinning") end)
      end)
      ms.receive("spinning")
      print(ms.spawn { actors.test_actor, near = spinner }:ask_within(15, "echo", "served"))
      spinner:kill()
    ]]).stdout)
  end)

  it_on_luajit("is safe while LuaJIT records a trace", function()
    suite.run_script([[
      for _ = 1, 100 do
        ms.spawn(function()
          local function f(x) return math.sin(x) * math.sqrt(x) end
          local sum = 0
          for i = 1, 100000 do sum = sum + f(i) end
          ms.parent():tell("sum", sum)
        end)
      end
      local expected = ms.receive("sum")
      for _ = 2, 100 do assert(ms.receive("sum") == expected) end
    ]])
  end)

  it_on_luajit("does not make a blocking system call fail, in an isolated or an ordinary actor", function()
    assert.equal("0\t0\n", suite.run_script([[
      local function count_failed_calls()
        local ffi, failure_count = require "ffi", 0
        ffi.cdef "int poll(void *, unsigned long, int);"
        for _ = 1, 20 do
          local deadline = ms.now() + 0.005
          while ms.now() < deadline do end
          if ffi.C.poll(nil, 0, 10) < 0 then failure_count = failure_count + 1 end
        end
        return failure_count
      end
      local isolated = ms.spawn { actors.test_actor, isolated = true }:ask_async("call", count_failed_calls)
      local ordinary = ms.spawn(actors.test_actor):ask_async("call", count_failed_calls)
      print(isolated:await(15), ordinary:await(15))
    ]]).stdout)
  end)
end)

describe("a handler that cannot be preempted", function()
  local it = suite.it_if(process.can_interrupt)

  ---Starts an actor that runs the statement `stall`, which may use the file `latch`. After the first
  ---log record, the script prints whether later instances share a VM with other actors.
  local function start_stall(stall)
    return suite.start(([[
      ms.configure { threads = 1 }
      ms.subscribe("log")
      local latch = os.tmpname()
      local function get_vm() return tostring(debug.getregistry()) end
      local function behaviour()
        if jit then jit.off() end
        return { get_vm = get_vm, stall = function() %s end }
      end
      local first = ms.spawn { behaviour, name = "first" }
      first:tell("stall")
      assert(ms.receive("log", 15))
      local ordinary_vms, is_shared = {}, false
      for _ = 1, 8 do ordinary_vms[ms.spawn(actors.test_actor):ask("call", get_vm)] = true end
      for _ = 1, 8 do is_shared = is_shared or ordinary_vms[ms.spawn(behaviour):ask("get_vm")] or false end
      print(is_shared)
      os.remove(latch)
      first:kill()
    ]]):format(stall))
  end

  it("is logged with the reason, and later instances of its behaviour get separate VMs", function()
    local children = {
      ["ledger.lua:9 modifies module-level state"] = start_stall 'require("spec.fixtures.ledger").transfer(1000)',
      ["in native code"] = start_stall 'os.execute("while [ -e " .. latch .. " ]; do sleep 0.02; done")',
      ["in a callback from C"] = start_stall "table.sort({ 1, 2 }, function() while true do end end)",
      ["repeatedly held its VM"] =
        start_stall 'os.execute("sleep 0.15"); ms.after(0.001, "stall")',
    }
    for reason, child in pairs(children) do
      local result = suite.finish(child)
      suite.assert_contains("/user/first", result.stderr)
      suite.assert_contains(reason, result.stderr)
      assert.equal("false\n", result.stdout)
    end
  end)
end)
