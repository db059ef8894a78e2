local suite = require "spec.support.suite"

describe("placement", function()
  local SERVER = [[
    require("moonstage.testing").start { threads = 2 } -- Simulated: on real threads, a stalled VM is skipped.
    local function report_vm() return { get_vm = function() return ms.stats(ms.self()).vm end } end
    local function count_vms(get_job)
      local seen, vm_count = {}, 0
      for _, job in ipairs { get_job(), get_job(), get_job(), get_job(), get_job(), get_job() } do
        local vm = job:ask("get_vm")
        if not seen[vm] then seen[vm], vm_count = true, vm_count + 1 end
      end
      return vm_count
    end
    local function spawn_job() return ms.spawn(report_vm) end
  ]]

  it("spreads the children of a parent whose earlier children have stopped", function()
    assert.equal("6\n", suite.run_script(SERVER .. [[
      for _ = 1, 3000 do ms.spawn(function() end) end
      while #ms.children(ms.self()) > 0 do ms.sleep(0.001) end
      say(count_vms(spawn_job))
    ]]).stdout)
  end)

  it("spreads children that are spawned by separate messages, however many siblings are alive", function()
    assert.equal("6\n", suite.run_script(SERVER .. [[
      local server = ms.spawn(function()
        for _ = 1, 3000 do spawn_job() end
        return { spawn_job = spawn_job }
      end)
      say(count_vms(function() return server:ask("spawn_job") end))
    ]]).stdout)
  end)

  it("spreads entities that start one at a time, however many are alive", function()
    assert.equal("6\n", suite.run_script(SERVER .. [[
      local entities, id = ms.spawn(ms.entities { report_vm }), 3000
      for i = 1, id do entities:ref(i):tell("get_vm") end
      entities:ref(id):ask("get_vm")
      say(count_vms(function()
        id = id + 1
        return entities:ref(id)
      end))
    ]]).stdout)
  end)

  it("keeps the neighbours in a burst of live children together", function()
    assert.is_true(tonumber(suite.run_script(SERVER .. [[
      for _ = 1, 3000 do spawn_job() end
      say(count_vms(spawn_job))
    ]]).stdout) <= 2)
  end)
end)
