local actors = require "spec.support.actors"
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local worker = support.worker

describe("introspection", function()
  before_each(function() testing.start() end)
  after_each(testing.stop)

  it("counts an actor's handled messages, queued messages and restarts", function()
    local ref = ms.spawn { worker, name = "w" }
    ref:tell("crash")
    ref:tell("slow", 1)
    for _ = 1, 3 do ref:tell("add") end
    testing.settle()
    local stats = ms.stats(ref)
    assert.same({ "/user/w", "waiting", "sleep", 3, 2, 1 },
      { stats.path, stats.state, stats.waiting, stats.mailbox, stats.handled, stats.restarts })
    testing.advance(2)
    stats = ms.stats(ref)
    assert.same({ "idle", 0, 0, 5 }, { stats.state, stats.mailbox, stats.mailbox_bytes, stats.handled })
  end)

  it("reports which actor an actor waits for", function()
    local slow = ms.spawn { worker, name = "slow" }
    local asker = ms.spawn(function() slow:ask("slow", 1) end)
    testing.settle()
    assert.same({ "reply", slow }, { ms.stats(asker).waiting, ms.stats(asker).waiting_on })
    assert.matches("waiting (reply) on /user/slow", tostring(ms.tree(asker)), 1, true)
  end)

  it("returns nil for a dead actor", function()
    local ref = ms.spawn(function() end)
    testing.settle()
    assert.is_nil(ms.stats(ref))
    assert.is_nil(ms.tree(ref))
  end)

  it("sums up the system, with the memory of each VM", function()
    local allocator = ms.spawn { function()
      local retained = ("x"):rep(4000000)
      return { size = function() return #retained end }
    end, isolated = true }
    local ref = ms.spawn(worker)
    ref:tell("crash")
    ref:tell("nonsense")
    testing.settle()
    local stats = ms.stats()
    assert.same({ 2, 1, 1 }, { stats.actors, stats.failures, stats.dead_letters })
    local vm = stats.vms[ms.stats(allocator).vm]
    assert.is_true(vm.isolated)
    assert.is_true(vm.memory > 4000000 and stats.memory >= vm.memory)
  end)

  it("returns the tree as printable data, also after it is sent", function()
    local app = ms.spawn(ms.supervisor { ms.pool { worker, size = 2, name = "pool" }, { worker, name = "a" },
      name = "app" })
    local a = app:ask("children")[2].ref
    a:tell("crash")
    testing.settle()
    local tree = ms.tree()
    assert.equal("/user", tree.path)
    assert.equal(a, tree.children[1].children[2].ref)
    assert.equal(table.concat({
      "/user/app  idle, handled 5",
      "|- pool  idle",
      "|  |- worker-1  idle",
      "|  `- worker-2  idle",
      "`- a  idle, handled 1, restarts 1",
    }, "\n"), tostring(a:ask("echo", ms.tree(app))))
  end)

  it("reports the target's activity in a timed-out ask", function()
    local ref = ms.spawn { worker, name = "w" }
    ref:tell("slow", 3)
    assert.matches("/user/w.*sleeping, with 1 message waiting",
      actors.capture_error(ref.ask_within, ref, 1, "get").message)
  end)

  it("reports the cycle in a timed-out ask", function()
    local function caller(other) return { call = function() return ms.lookup(other):ask("call") end } end
    local a = ms.spawn { caller, "/user/b", name = "a" }
    ms.spawn { caller, "/user/a", name = "b" }
    assert.matches("cycle: /user/a -> /user/b -> /user/a", actors.capture_error(a.ask_within, a, 1, "call").message, 1,
      true)
  end)

  it("checks its argument at the caller's line", function()
    support.assert_usage_error("must be a ref", function() ms.stats("/user") end)
    support.assert_usage_error("must be a ref", function() ms.tree("/user") end)
  end)
end)
