local process = require "spec.support.process"
local schedule = require "spec.simulation.schedule"

-- scripts/simulate runs any other seeds, and prints the trace of one.
local SEED_COUNT, BATCH_SIZE = process.sanitized and 40 or 200, 20

describe("the cluster simulation", function()
  for first = 1, SEED_COUNT, BATCH_SIZE do
    it(("violates no invariant with the seeds %d to %d"):format(first, first + BATCH_SIZE - 1), function()
      local totals = { starts = 0, messages = 0, watches = 0, removals = 0 }
      for seed = first, first + BATCH_SIZE - 1 do
        local counts = schedule.run(seed)
        for name in pairs(totals) do totals[name] = totals[name] + counts[name] end
      end
      for name, total in pairs(totals) do assert(total > BATCH_SIZE, "the oracle saw too few " .. name) end
    end)
  end

  it("violates no invariant when a cluster grows to more than 16 nodes and shrinks", function()
    assert.is_true(schedule.run(46, { scenario = "scaling" }).nodes > 16)
  end)
end)
