local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local await_convergence, describe_members, capture_error, get_status = labs.await_convergence, nodes.describe_members,
  actors.capture_error, nodes.get_status

local function subscribe()
  ms.cluster.subscribe()
end

---Returns the events in the script's mailbox, as text.
local function read_events()
  local list = {}
  for i, message in ipairs(actors.drain(0.01)) do
    local role = message[1] == "role_leader_changed" and table.remove(message, 2) .. " " or ""
    list[i] = ("%s %s%s"):format(message[1], role, message[2] and message[2].name or "nil")
  end
  return list
end

local function working(lab)
  local names = {}
  for _, node in ipairs(lab:nodes()) do
    if node.state == "running" and lab:on(node.name, get_status).working then names[#names + 1] = node.name end
  end
  return table.concat(names, " ")
end

describe("bootstrapping", function()
  labs.close_after_each()

  local function join(lab, name, seeds, options)
    local overrides = { name = name, listen = lab:address(name), secret = lab.secret, seeds = {}, wait = false }
    for i, seed in ipairs(seeds) do overrides.seeds[i] = lab:address(seed) end
    for option, value in pairs(options or {}) do overrides[option] = value end
    lab:on(name, function() ms.cluster.join(overrides) end)
  end

  it("forms a single-node cluster without seeds, which also publishes events", function()
    local lab = labs.new { nodes = 1, join = false }
    lab:on("a", subscribe)
    join(lab, "a", {}, { wait = true, roles = { "db" } })
    assert.same({ "member_up a", "leader_changed a", "role_leader_changed db a" }, lab:on("a", read_events))
    assert.equal("a", working(lab))
  end)

  it("needs a majority of the seeds", function()
    local lab, seeds = labs.new { nodes = 5, join = false }, { "a", "b", "c", "d", "e" }
    join(lab, "d", seeds)
    join(lab, "e", seeds)
    lab:run(30)
    assert.equal("", working(lab))
    assert.is_string(lab:on("d", get_status).problem)
    join(lab, "b", seeds)
    await_convergence(lab, { "b", "d", "e" }, 10)
  end)

  it("waits while a seed does not respond, because it may be in a cluster", function()
    local lab = labs.new()
    lab:partition({ "c" })
    for _, name in ipairs { "a", "b" } do lab:kill(name) end
    for _, name in ipairs { "a", "b" } do lab:start(name, { wait = false }) end
    lab:run(30)
    assert.equal("", working(lab))
    lab:heal()
    await_convergence(lab, { "a", "b", "c" })
  end)

  it("explains the remedy when a join times out", function()
    local lab = labs.new { nodes = 3, join = false }
    local problem = capture_error(join, lab, "a", { "a", "b", "c" }, { wait = true, timeout = 3 })
    assert.equal("timeout", problem.code)
    suite.assert_contains("seed", problem)
  end)

  it("rejects a short secret, and a missing one beyond loopback", function()
    local lab = labs.new { nodes = 1, join = false }
    suite.assert_contains("16", capture_error(join, lab, "a", {}, { secret = "short" }))
    suite.assert_contains("secret", capture_error(lab.on, lab, "a",
      function() ms.cluster.join { listen = "sim:7001" } end))
    assert.equal("off", lab:on("a", get_status).state)
  end)

  it("rejects a second node with a member's name", function()
    local lab = labs.new { nodes = { "a", "b", { name = "c", join = false } } }
    suite.assert_contains("name", capture_error(join, lab, "c", { "a", "b" },
      { name = "b", wait = true, timeout = 10 }))
    assert.equal("a b", lab:on("a", describe_members))
  end)

  it("keeps two clusters apart that share a secret", function()
    local lab = labs.new { nodes = 3, join = false }
    join(lab, "a", {}, { wait = true })
    join(lab, "b", {}, { wait = true })
    join(lab, "c", { "a", "b" }, { wait = true })
    lab:run(20)
    local views = lab:on("a", describe_members) .. ", " .. lab:on("b", describe_members)
    assert.is_true(views == "a c, b" or views == "a, b c", views)
  end)

  it("never forms a second cluster when the first seed restarts, 50 times", function()
    local lab = labs.new { one_vm = true }
    local cluster = lab:on("a", get_status).cluster
    for round = 1, 50 do
      lab:heal()
      if round % 3 == 0 then
        for _, peer in ipairs { "b", "c" } do lab:link(peer, "a", { delay = round / 50, one_way = true }) end
      end
      lab:kill("a")
      lab:run(round % 7)
      lab:start("a")
      assert.equal(cluster, lab:on("a", get_status).cluster)
    end
    await_convergence(lab, { "a", "b", "c" })
  end)
end)

describe("a cluster", function()
  labs.close_after_each()

  it("sends a subscriber the current state first, then each change, until it unsubscribes", function()
    local lab = labs.new { nodes = 2 }
    lab:on("b", subscribe)
    assert.same({ "member_up a", "member_up b", "leader_changed a" }, lab:on("b", read_events))
    lab:start("c", { roles = { "db" } })
    assert.same({ "member_up c", "role_leader_changed db c" }, lab:on("b", read_events))
    lab:leave("a")
    lab:run(2)
    local seen = lab:on("b", read_events)
    assert.equal("member_leaving a", seen[1])
    table.sort(seen)
    assert.same({ "leader_changed b", "member_leaving a", "member_removed a" }, seen)
    lab:on("b", function() ms.cluster.unsubscribe() end)
    lab:start("d")
    assert.same({}, lab:on("b", read_events))
  end)

  it("lists its members from the oldest, with their addresses and roles", function()
    local lab = labs.new { nodes = { "z" } }
    lab:start("y", { roles = { "db", "web" } })
    local members = lab:on("z", function() return ms.cluster.members() end)
    assert.equal("z", members[1].name)
    assert.same({
      name = "y", address = lab:address("y"), status = "up", roles = { "db", "web" }, reachable = true,
      uid = lab:on("y", get_status).uid,
    }, members[2])
  end)

  it("moves the leadership, also of a role, to the next oldest member", function()
    local lab = labs.new { nodes = { { name = "a", roles = { "db" } } } }
    for _, name in ipairs { "b", "c", "d" } do lab:start(name, { roles = { name ~= "b" and "db" or nil } }) end
    lab:kill("a")
    await_convergence(lab, { "b", "c", "d" })
    assert.same({ "b", "c" }, { lab:on("d", nodes.get_leader), lab:on("d", nodes.get_leader, "db") })
    assert.is_nil(lab:on("d", nodes.get_leader, "nobody's"))
  end)

  for _, fault in ipairs { "kill", "pause" } do
    it("removes a node, and notifies its watchers, within 8 s of a " .. fault, function()
      for seed = 1, 6 do
        local lab = labs.new { nodes = 5, seed = seed, setup = nodes.spawn_test_actors, one_vm = true }
        local victim = seed % 2 == 0 and "a" or "d"
        local watched = lab:on("c", nodes.watch, victim .. ":/user/test_actor")
        lab:run(seed * 0.37)
        lab[fault](lab, victim)
        lab:run(8)
        assert.same({ { "terminated", watched, "unreachable" } }, lab:on("c", actors.drain))
        assert.equal(4, #labs.find_events(lab, { kind = "member_removed", member = victim }))
        assert.equal(4, #labs.find_events(lab, { kind = "member_removed" }))
      end
    end)
  end

  it("removes no member for an outage or a pause of 2.5 s", function()
    for _, size in ipairs { 2, 3, 5 } do
      local lab = labs.new { nodes = size, seed = size, one_vm = true }
      for round = 1, 10 do
        local victim = lab:nodes()[round % size + 1].name
        if round % 2 == 0 then lab:pause(victim) else lab:partition({ victim }) end
        lab:run(2.5)
        lab:resume(victim)
        lab:heal()
        lab:run(3 + round * 0.13)
      end
      assert.same({}, labs.find_events(lab, { kind = "member_removed" }))
    end
  end)

  it("reports a node as unreachable, and reachable again, without notifying its watchers", function()
    local lab = labs.new { setup = nodes.spawn_test_actors }
    lab:on("a", nodes.watch, "c:/user/test_actor")
    lab:partition({ "c" })
    lab:await(function() return labs.find_events(lab, { kind = "member_unreachable", node = "a", member = "c" })[1] end)
    assert.equal("a b c?", lab:on("a", describe_members))
    lab:heal()
    await_convergence(lab, { "a", "b", "c" })
    assert.equal(1, #labs.find_events(lab, { kind = "member_reachable", node = "a", member = "c" }))
    assert.same({}, lab:on("a", actors.drain, 10))
  end)

  it("keeps all members on slow and lossy links", function()
    local lab = labs.new()
    lab:link("a", "b", { delay = 0.3, jitter = 0.2, loss = 0.05 })
    lab:link("b", "c", { delay = 0.1, jitter = 0.4 })
    lab:run(300)
    assert.same({}, labs.find_events(lab, { kind = "member_removed" }))
  end)

  for _, how in ipairs { "leave", "stop" } do
    it("lets all its nodes " .. how .. " in turn, with no member unreachable", function()
      local lab, names = labs.new { nodes = 4 }, { "a", "b", "c", "d" }
      while names[1] do
        local start = lab:now()
        lab[how](lab, table.remove(names, 1))
        await_convergence(lab, names)
        assert.is_true(lab:now() - start < 3)
        assert.equal(table.concat(names, " "), working(lab))
      end
      assert.same({}, labs.find_events(lab, { kind = "member_unreachable" }))
    end)
  end

  it("lets a node that has left join again", function()
    local lab = labs.new()
    lab:leave("c")
    assert.is_nil(lab:on("c", function() return ms.cluster.node() end))
    local options = { name = "c", listen = lab:address("c"), seeds = lab.seeds, secret = lab.secret }
    lab:on("c", function() ms.cluster.join(options) end)
    await_convergence(lab, { "a", "b", "c" })
  end)

  it("admits new nodes after all its seeds have stopped", function()
    local lab = labs.new { nodes = 2 }
    for _, name in ipairs { "c", "d" } do lab:start(name) end
    for _, name in ipairs { "a", "b" } do lab:stop(name) end
    lab:start("e")
    lab:partition({ "e" })
    await_convergence(lab, { "c", "d" })
    lab:heal()
    await_convergence(lab, { "c", "d", "e" })
  end)

  it("is stable during ten idle minutes", function()
    local lab = labs.new { nodes = 5 }
    lab:run(600)
    labs.assert_undisturbed(lab)
  end)

  it("converges with 100 nodes, and again after a third are cut off #slow", function()
    local count = process.sanitized and 30 or 100
    local lab, all, lost, kept = labs.new { nodes = count, one_vm = true }, {}, {}, {}
    for i, node in ipairs(lab:nodes()) do
      all[i] = node.name
      table.insert(i % 3 == 0 and lost or kept, node.name)
    end
    table.sort(all)
    table.sort(kept)
    await_convergence(lab, all, 0)
    lab:partition(lost)
    lab:run(8)
    await_convergence(lab, kept, 0)
    lab:heal()
    lab:run(10)
    await_convergence(lab, all)
  end)
end)

describe("a partition", function()
  labs.close_after_each()

  it("keeps the majority, and the rest rejoin as new incarnations with their actors", function()
    local lab = labs.new { nodes = 5, setup = nodes.spawn_test_actors }
    local uid, old = lab:on("a", get_status).uid, lab:on("c", nodes.find, "a:/user/collector")
    lab:on("c", nodes.put, old, 1, 2)
    local watched = lab:on("a", nodes.watch, "c:/user/test_actor")
    lab:run(0.1)
    lab:partition({ "a", "b" }, { "c", "d", "e" })
    lab:run(15)
    assert.equal("c d e", working(lab))
    assert.equal("seeking", lab:on("a", get_status).state)
    assert.equal("a", labs.find_events(lab, { kind = "member_removed", node = "a" })[5].member)
    assert.equal("unreachable", lab:on("a", actors.drain)[1][3])
    lab:heal()
    await_convergence(lab, { "a", "b", "c", "d", "e" }, 10)
    assert.is_false(uid == lab:on("a", get_status).uid)
    assert.equal("c", lab:on("a", nodes.get_leader))
    assert.equal("unreachable", capture_error(lab.on, lab, "c", nodes.ask, old, "list").code)
    assert.same({ 1, 2 }, lab:on("c", nodes.ask, "a:/user/collector", "list"))
    assert.equal(1, lab:on("d", nodes.ask, watched, "echo", 1))
  end)

  it("keeps the oldest member's half of an even one", function()
    local lab = labs.new { nodes = 4 }
    lab:partition({ "a", "d" }, { "b", "c" })
    lab:run(15)
    assert.equal("a d", working(lab))
  end)

  it("keeps no side without a majority, and bootstraps a cluster again when it heals", function()
    local lab = labs.new()
    lab:partition({ "a" }, { "b" }, { "c" })
    lab:run(30)
    assert.equal("", working(lab))
    lab:heal()
    await_convergence(lab, { "a", "b", "c" })
  end)

  it("keeps at most one side when a further link fails too", function()
    for seed = 1, 8 do
      local left, right = { "a", "b" }, seed % 2 == 0 and { "c", "d" } or { "c", "d", "e" }
      local lab = labs.new { nodes = 2 + #right, seed = seed, one_vm = true }
      local side = seed % 4 < 2 and left or right
      lab:cut(side[1], side[2])
      lab:run(seed / 2)
      lab:partition(left, right)
      for _ = 1, 20 do
        lab:run(1)
        local names = working(lab)
        assert.is_false(lab:now() > 12 and names:find("[ab]") ~= nil and names:find("[cde]") ~= nil, names)
      end
    end
  end)

  it("resolves a one-way cut with a fully connected majority", function()
    local lab = labs.new { nodes = 5 }
    lab:cut("b", "d")
    lab:run(20)
    for _ = 1, 30 do
      lab:run(1)
      assert.matches("a.* c.* e", working(lab))
    end
    assert.is_truthy(labs.find_events(lab, { kind = "member_removed", node = "a" })[1])
    lab:heal()
    await_convergence(lab, { "a", "b", "c", "d", "e" })
  end)

  it("makes a node that was paused beyond its removal rejoin, without removing other members", function()
    local lab = labs.new()
    lab:pause("a")
    lab:run(60)
    lab:resume("a")
    assert.is_false(lab:on("a", get_status).working)
    await_convergence(lab, { "a", "b", "c" })
    assert.equal(1, #labs.find_events(lab, { kind = "member_removed", node = "b" }))
  end)
end)
