-- Orderings of faults that the simulation reaches only in about one seed of several thousand.
-- Each depends on the phase of the nodes' ticks, so each spec sweeps a time offset.
local labs = require "spec.support.labs"

describe("a cluster with overlapping faults", function()
  labs.close_after_each()

  it("admits a restarted node through a member that was paused during the restart", function()
    for step = 0, 4 do
      local lab = labs.new { nodes = 3, one_vm = true }
      lab:run(1.1)
      lab:restart("c", { wait = false })
      lab:run(0.151)
      lab:pause("a")
      lab:run(0.008)
      lab:partition({ "a" })
      lab:run(0.193)
      lab:restart("b", { wait = false })
      lab:run(0.273)
      lab:start("d", { wait = false })
      lab:run(8.9 + step * 0.13)
      lab:heal()
      lab:resume("a")
      labs.await_convergence(lab, { "a", "b", "c", "d" })
    end
  end)

  it("keeps its majority when a second node becomes unreachable just before the first is removed", function()
    for step = 0, 9 do
      local lab = labs.new { nodes = 6, one_vm = true }
      lab:run(1 + step * 0.01)
      lab:kill("d")
      lab:run(2)
      lab:partition({ "c", "d" })
      lab:run(8)
      for _, name in ipairs { "a", "b", "e", "f" } do
        assert.same({}, labs.find_events(lab, { kind = "member_removed", member = name, node = name }))
      end
      labs.await_convergence(lab, { "a", "b", "e", "f" })
    end
  end)
end)
