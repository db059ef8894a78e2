-- Concurrent operations in a cluster: a move during an ask, a leave during traffic.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local function get_notes(lab)
  local list = {}
  for i, event in ipairs(labs.find_events(lab, { kind = "note" })) do list[i] = event.values[1] end
  return list
end

local function count_to(last)
  local list = {}
  for i = 1, last do list[i] = i end
  return list
end

describe("ownership under load", function()
  labs.close_after_each()

  local function recorder()
    return ms.cluster.singleton { function() return { put = note } end, name = "one" }
  end

  it("has one owner at a time when nodes have different failure timeouts", function()
    local function ticker()
      ms.every(0.2, "tick")
      return { tick = function() note(ms.cluster.node()) end }
    end
    local lab = labs.new { nodes = { { name = "a", join = { patience = 30 } }, "b", "c" } }
    for _, name in ipairs { "a", "b", "c" } do
      lab:on(name, function() ms.cluster.singleton { ticker, name = "one" } end)
    end
    lab:run(5)
    lab:partition { "a" }
    lab:run(30)
    assert.matches("^a+b+$", table.concat(get_notes(lab)))
  end)

  it("moves entities that ask a singleton, and each other, while they finish their messages", function()
    local function declare()
      local ids = ms.cluster.singleton { function() return { get = function() return true end } end, name = "ids" }
      local function worker()
        return {
          ping = function() return true end,
          job = function(workers, peer_entity)
            ms.sleep(0.05)
            note(ids:ask("get") and workers:ref(peer_entity):ask("ping"))
          end,
        }
      end
      return ms.cluster.sharded { worker, name = "worker" }
    end
    local lab = labs.new { nodes = 3 }
    for _, name in ipairs { "a", "b", "c" } do lab:on(name, declare) end
    lab:on("b", function()
      local workers = declare()
      for id = 1, 9 do
        for peer_entity = 101, 110 do workers:ref(id):tell("job", workers, peer_entity) end
      end
    end)
    lab:run(0.01)
    lab:on("a", function() ms.cluster.leave(2) end)
    lab:run(2)
    assert.equal(90, #get_notes(lab))
  end)

  for _, outage in ipairs { 4.2, 4.6, 4.9 } do
    it(("keeps messages in a %g s outage, which may end the lease but removes no member"):format(outage), function()
      local lab = labs.new { nodes = 3 }
      for _, name in ipairs { "a", "b", "c" } do lab:on(name, recorder) end
      lab:on("b", function()
        ms.spawn(function(one)
          for i = 1, 80 do
            one:tell("put", i)
            ms.sleep(0.1)
          end
        end, recorder())
      end)
      lab:run(1)
      lab:partition { "a" }
      lab:run(outage)
      lab:heal()
      lab:run(5)
      assert.same(count_to(80), get_notes(lab))
    end)
  end

  it("applies backpressure only to the senders of a busy entity", function()
    local function declare()
      local function entity() return { slow = function() ms.sleep(0.01) end, quick = function() end } end
      return ms.cluster.sharded { entity, name = "entity", role = "host" }
    end
    local lab = labs.new { nodes = { "a", { name = "b", roles = { "host" } } }, setup = declare }
    local flooder_waits, seconds = lab:on("a", function()
      local entities = declare()
      local flooder = ms.spawn(function()
        while true do entities:ref("hot"):tell("slow", ("x"):rep(1000)) end
      end)
      ms.sleep(2)
      local start, waits = ms.now(), ms.stats(flooder).waiting
      for i = 1, 20 do entities:ref(i):tell("quick") end
      flooder:kill()
      return waits, ms.now() - start
    end)
    assert.same({ "room", 0 }, { flooder_waits, seconds })
    lab:kill("b")
  end)

  it("fails an ask that was buffered for an owner, when that owner is lost", function()
    local function declare()
      return ms.cluster.singleton { function() ms.receive("never") end, name = "one", role = "host" }
    end
    local lab = labs.new { nodes = 2, setup = declare }
    lab:on("a", function()
      ms.spawn(function(one) note(select(2, pcall(one.ask_within, one, 300, "get")).code) end, declare())
    end)
    lab:start("c", { roles = { "host" } })
    lab:run(1)
    lab:kill("c")
    lab:run(5)
    assert.same({ "unreachable" }, get_notes(lab))
  end)
end)

describe("membership under load", function()
  labs.close_after_each()

  it("lets a node leave while others keep asking it", function()
    local lab = labs.new { nodes = 3 }
    lab:on("b", function() ms.spawn { function() return { get = function() end } end, name = "server" } end)
    lab:on("a", function()
      for _ = 1, 4 do
        ms.spawn(function(server)
          while pcall(server.ask, server, "get") do end -- luacheck: ignore 563
        end, ms.lookup("b:/user/server"))
      end
    end)
    lab:run(0.1)
    assert.equal("off", lab:on("b", function()
      ms.cluster.leave(1)
      return ms.cluster.status().state
    end))
  end)

  it("admits a node that was cut off at any moment of its first attempt", function()
    for step = 0, 12 do
      local lab = labs.new { nodes = 3 }
      lab:start("d", { wait = false })
      for _, name in ipairs { "a", "b", "c" } do lab:link(name, "d", { delay = 0.02 }) end
      lab:run(step * 0.02)
      lab:partition { "d" }
      lab:run(10)
      lab:heal()
      lab:run(10)
      assert.equal("up", lab:on("d", function() return ms.cluster.status().state end))
      lab:close()
    end
  end)

  it("bootstraps a cluster again from its seeds, a minute after most members have crashed", function()
    local lab = labs.new { nodes = 2 }
    for _, name in ipairs { "c", "d", "e" } do lab:start(name) end
    for _, name in ipairs { "c", "d", "e" } do lab:kill(name) end
    lab:run(30)
    assert.equal(0, lab:on("b", function() return #ms.cluster.members() end))
    lab:run(45)
    assert.equal(2, lab:on("b", function() return #ms.cluster.members() end))
  end)
end)
