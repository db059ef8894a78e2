local labs = require "spec.support.labs"
local ms = require "moonstage"
local node_stats = require "moonstage.actor.node_stats"

describe("the statistics of a node", function()
  labs.close_after_each()

  local function idle() return {} end

  it("count all collapsed actors, and find the one full mailbox, without a ref for each actor", function()
    local tree, totals, growth = labs.new({ nodes = 1, one_vm = true }):on("a", function()
      for _ = 1, 5000 do ms.spawn(function() ms.spawn(idle) return {} end) end
      local stuck = ms.spawn(function() ms.receive("never") end)
      for _ = 1, 25 do stuck:tell("ignored") end
      ms.sleep(1)
      collectgarbage("stop")
      local before = collectgarbage("count")
      return node_stats.get_trees()[1], node_stats.get_totals(), (collectgarbage("count") - before) * 1024
    end)
    assert.same({ 12, 1, 10001 - 24 }, { #tree.children, #tree.children[12].children, tree.folded })
    assert.same({ mailbox = 25, longest_mailbox = 25, restarts = 0 }, totals)
    assert.is_true(growth < 10000 * 20)
  end)

  it("rank actors by the messages handled during the period, also an actor that starts within it", function()
    local activity = labs.new({ nodes = 1 }):on("a", function()
      local function ticker(period)
        ms.every(period, "tick")
        return { tick = function() end }
      end
      for rate = 1, 8 do ms.spawn { ticker, 1 / rate, name = "at" .. rate } end
      ms.sleep(100.01)
      ms.spawn(function() ms.sleep(1) ms.spawn { ticker, 0.05, name = "late" } return {} end)
      return node_stats.measure_activity(2, 3)
    end)
    local rates = {}
    for i, actor in ipairs(activity.actors) do
      rates[i] = ("%s %.0f"):format(actor.path:match("%w+$"), actor.rate + 0.01)
    end
    assert.same({ "late 10", "at8 8", "at7 7" }, rates)
    assert.near(46, activity.rate, 1)
  end)
end)
