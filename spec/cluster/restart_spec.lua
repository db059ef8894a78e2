-- Restarts of seeds: no second cluster, and fencing tokens that never fall.
local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local note = require("moonstage.lab").note
local suite = require "spec.support.suite"

local function declare_singleton()
  return ms.cluster.singleton { function()
    local token = ms.cluster.token()
    note(token)
    return { get_token = function() return token end }
  end, name = "solo" }
end

---Starts the seeds, and then the other nodes with exactly those seeds.
local function start_cluster(seed_names, other_names, options)
  options = options or {}
  options.nodes, options.one_vm, options.setup = seed_names, true, options.setup or declare_singleton
  local lab = labs.new(options)
  for _, name in ipairs(other_names) do lab:start(name, { join = { seeds = lab.seeds } }) end
  return lab
end

---Starts a node without waiting for it, with further options of `ms.cluster.join`.
local function start_node(lab, name, options)
  options = options or {}
  options.seeds = lab.seeds
  lab:start(name, { join = options, wait = false })
end

local function get_status(lab, name) return lab:on(name, nodes.get_status) end

local function get_highest_token(lab)
  local highest = 0
  for _, event in ipairs(labs.find_events(lab, { kind = "note" })) do highest = math.max(highest, event.values[1]) end
  return highest
end

describe("a seed that restarts", function()
  labs.close_after_each()

  for _, directory in ipairs { "kept", "lost" } do
    it(("rejoins after a long outage, with its state file %s"):format(directory), function()
      local lab = start_cluster({ "a" }, { "b", "c" })
      local cluster = get_status(lab, "b").cluster
      for round = 1, 8 do
        lab[round % 2 == 0 and "kill" or "stop"](lab, "a")
        lab:run(31 + round * 0.061)
        start_node(lab, "a", { state_directory = directory == "lost" and "run" .. round or nil })
        labs.await_convergence(lab, { "a", "b", "c" }, 3)
        assert.equal(cluster, get_status(lab, "a").cluster)
      end
      assert.equal(1, #labs.find_events(lab, { kind = "note", node = "a" }))
    end)
  end

  it("does not found a cluster while a member that it cannot answer calls it", function()
    local lab = start_cluster({ "a" }, { "b", "c" })
    lab:stop("a")
    for _, name in ipairs { "b", "c" } do lab:link("a", name, { delay = 0.2, one_way = true }) end
    lab:run(40)
    local cluster = get_status(lab, "b").cluster
    start_node(lab, "a")
    labs.await_convergence(lab, { "a", "b", "c" }, 10)
    assert.equal(cluster, get_status(lab, "a").cluster)
  end)

  for _, fault in ipairs { "kill", "stop" } do
    for _, seeds in ipairs { { "a" }, { "a", "b" } } do
      it(("waits for members that are cut off, after a %s of all %d seeds"):format(fault, #seeds), function()
        local lab = start_cluster(seeds, { "x", "y", "z" })
        local cluster = get_status(lab, "x").cluster
        for _, name in ipairs(seeds) do lab[fault](lab, name) end
        lab:partition(seeds)
        for _, name in ipairs(seeds) do start_node(lab, name) end
        lab:run(90)
        local status = get_status(lab, "a")
        assert.equal("seeking", status.state)
        for _, part in ipairs { "x (" .. lab:address("x") .. ")", "forget_members = true", ".members" } do
          suite.assert_contains(part, status.problem)
        end
        lab:heal()
        lab:await(function() return get_status(lab, "a").state == "up" end, 10)
        assert.equal(cluster, get_status(lab, "a").cluster)
      end)
    end
  end

  it("has recorded a member by the time that the member is up", function()
    for step = 1, 30 do
      local lab = start_cluster({ "a" }, {})
      start_node(lab, "b")
      lab:run(step * 0.001)
      lab:partition { "a" }
      local was_up = get_status(lab, "b").state == "up"
      lab:kill("a")
      start_node(lab, "a")
      lab:run(1)
      assert.is_false(was_up and get_status(lab, "a").state == "up")
      lab:close()
      if was_up then return end
    end
    error("b was never up, so nothing was checked")
  end)

  it("bootstraps a cluster with forget_members although members are silent", function()
    local lab = start_cluster({ "a" }, { "b" })
    for _, name in ipairs { "a", "b" } do lab:kill(name) end
    lab:partition { "a" }
    start_node(lab, "a", { forget_members = true })
    labs.await_convergence(lab, { "a" }, 1)
  end)

  it("does not wait for a member that was removed", function()
    local lab = start_cluster({ "a" }, { "b", "c" })
    lab:partition { "c" }
    lab:run(10)
    for _, name in ipairs { "a", "b" } do lab:kill(name) end
    start_node(lab, "a")
    labs.await_convergence(lab, { "a" }, 1)
  end)

  it("does not join an unrelated cluster that has taken a member's address", function()
    local lab = start_cluster({ "a" }, { "b" })
    for _, name in ipairs { "a", "b" } do lab:kill(name) end
    lab:start("b", { join = { seeds = { lab:address("b") } } })
    start_node(lab, "a")
    labs.await_convergence(lab, { "a" }, 1)
    assert.equal("b", lab:on("b", nodes.describe_members))
  end)
end)

describe("after a full stop, a seed", function()
  labs.close_after_each()

  for _, fault in ipairs { "kill", "stop" } do
    it(("bootstraps a cluster at once, after a %s of every node"):format(fault), function()
      local lab = start_cluster({ "a" }, { "b", "c" })
      local token = get_highest_token(lab)
      for _, name in ipairs { "a", "b", "c" } do lab[fault](lab, name) end
      start_node(lab, "a")
      labs.await_convergence(lab, { "a" }, 1)
      assert.is_true(lab:on("a", function() return declare_singleton():ask("get_token") end) > token)
    end)
  end

  it("does not wait for silent hosts once the last member to leave is back", function()
    local lab = start_cluster({ "a" }, { "b", "c" })
    for _, name in ipairs { "a", "b", "c" } do lab:stop(name) end
    lab:partition { "b" }
    start_node(lab, "a")
    lab:run(5)
    assert.equal("seeking", get_status(lab, "a").state)
    start_node(lab, "c")
    labs.await_convergence(lab, { "a", "c" }, 3)
  end)

  it("does not wait for the silent hosts of members that left at the same time", function()
    local lab = start_cluster({ "a" }, { "b", "c" })
    lab:on_each({ "a", "b", "c" }, function() ms.cluster.leave() end)
    for _, name in ipairs { "a", "b", "c" } do lab:kill(name) end
    lab:partition { "a" }
    start_node(lab, "a")
    labs.await_convergence(lab, { "a" }, 1)
  end)
end)

describe("fencing tokens", function()
  labs.close_after_each()

  local function declare_entities()
    return ms.cluster.sharded { function()
      local token = ms.cluster.token()
      note(token)
      return { get_token = function() return token end }
    end, name = "entities" }
  end

  local function get_lowest_token()
    local lowest = declare_singleton():ask("get_token")
    for id = 1, 10 do lowest = math.min(lowest, declare_entities():ref(id):ask("get_token")) end
    return lowest
  end

  it("rise above those of a second cluster when it merges into the first", function()
    local lab = start_cluster({ "a" }, { "b", "c" }, { setup = function() declare_entities() declare_singleton() end })
    lab:stop("a")
    lab:on("b", get_lowest_token)
    lab:partition { "a" }
    lab:start("a", { join = { seeds = lab.seeds, forget_members = true } })
    lab:on("a", get_lowest_token)
    local second_cluster_token = get_highest_token(lab)
    assert.is_true(lab:on("b", get_lowest_token) < second_cluster_token)
    lab:heal()
    labs.await_convergence(lab, { "a", "b", "c" })
    lab:run(1)
    assert.is_true(lab:on("b", get_lowest_token) > second_cluster_token)
  end)

  it("stay, and no instance is replaced, when a member restarts and rejoins", function()
    local lab = start_cluster({ "a" }, { "b", "c" })
    for _, fault in ipairs { "kill", "stop" } do
      lab[fault](lab, "c")
      start_node(lab, "c")
      labs.await_convergence(lab, { "a", "b", "c" })
      lab:run(1)
    end
    assert.equal(1, #labs.find_events(lab, { kind = "note" }))
  end)
end)

describe("a removal", function()
  labs.close_after_each()

  it("waits until the grants to the removed member have expired", function()
    local function ticker()
      ms.every(0.05, "tick")
      return { tick = function() note(ms.cluster.node()) end }
    end
    -- With its longer failure timeout, c does not go down by itself before its lease expires.
    local lab = labs.new { nodes = { "a", "b", { name = "c", join = { patience = 30 } } } }
    for _, name in ipairs { "c", "a", "b" } do
      lab:on(name, function() ms.cluster.singleton { ticker, name = "ticker" } end)
      lab:run(1)
    end
    -- b renews the lease of c until just before a decides to remove c, and b follows that decision.
    lab:partition({ "a" }, { "c" })
    lab:run(4.8)
    lab:partition { "c" }
    lab:run(15)
    local owners = {}
    for i, event in ipairs(labs.find_events(lab, { kind = "note" })) do owners[i] = event.values[1] end
    assert.matches("^c+a+$", table.concat(owners))
  end)
end)

describe("a cluster that shrinks", function()
  labs.close_after_each()

  it("goes from 20 nodes to 3 without suspecting a member", function()
    local lab = labs.new { nodes = 20, one_vm = true, join = { seeds = { "sim:7001" } } }
    for index, node in ipairs(lab:nodes()) do
      if index ~= 1 and index ~= 8 and index ~= 9 then lab:stop(node.name) end
    end
    lab:run(10)
    assert.equal("a h i", lab:on("a", nodes.describe_members))
    assert.same({}, labs.find_events(lab, { kind = "member_unreachable" }))
  end)
end)

describe("the option state_directory", function()
  labs.close_after_each()

  it("must be a path of a reasonable length", function()
    local lab = labs.new { nodes = 1, join = false }
    for _, value in ipairs { "", ("x"):rep(2000), 5 } do
      suite.assert_contains("state_directory",
        actors.capture_error(lab.on, lab, "a", function() ms.cluster.join { state_directory = value } end))
    end
  end)
end)

describe("lab:start of a seed that is cut off from its last members", function()
  labs.close_after_each()

  it("returns, and the node comes up and runs its setup after a heal", function()
    local lab = labs.new { nodes = { "a" }, setup = function(name) require("moonstage.lab").note(name) end }
    local join = { seeds = lab.seeds }
    for _, name in ipairs { "b", "c" } do lab:start(name, { join = join }) end
    lab:stop("a")
    lab:partition({ "a" }, { "b", "c" })
    lab:start("a", { join = join })
    assert.equal(3, #labs.find_events(lab, { kind = "note" }))
    lab:heal()
    labs.await_convergence(lab, { "a", "b", "c" })
    assert.equal(4, #labs.find_events(lab, { kind = "note" }))
  end)
end)
