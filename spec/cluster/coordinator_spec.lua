-- The coordinator's protocol, in simulated labs. etcd_spec.lua repeats the main cases on etcd.
local file_store = require "spec.support.file_store"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local oracle = require "spec.simulation.oracle"
local process = require "spec.support.process"
local schedule = require "spec.simulation.schedule"
local suite = require "spec.support.suite"
local workload = require "spec.simulation.workload"

local await_owners = require("spec.support.scenarios").await_owners

describe("a cluster with a store for its coordinator", function()
  local lab, path

  local function start(names)
    lab = labs.new { nodes = names, one_vm = true, setup = workload.set_up, coordinator = file_store.coordinator(path) }
    await_owners(lab, names)
  end

  local function entries() return file_store.update(path, function(state) return state.entries end) end
  local function cut_off(name, how) file_store.cut_off(path, name, how) end
  local function get_status(name) return lab:on(name, nodes.get_status) end
  local function get_uid(name) return get_status(name).uid end
  local function check_invariants()
    assert.is_true(oracle.check_invariants(lab:events(), {}).starts > workload.ENTITY_COUNT + 1)
  end

  local function join(name, options)
    options.name, options.listen, options.secret = name, lab:address(name), lab.secret
    options.coordinator = file_store.coordinator(path)
    lab:on(name, ms.cluster.join, options)
  end

  labs.close_after_each()
  before_each(function() path = os.tmpname() end)
  after_each(function() os.remove(path) end)

  it("is bootstrapped once by nodes that start together and have no seeds", function()
    local names = { "a", "b", "c", "d", "e" }
    lab = labs.new { nodes = names, one_vm = true, join = false }
    for _, name in ipairs(names) do join(name, { wait = false }) end
    local bootstrapped = {}
    lab:await(function()
      local all = true
      for _, name in ipairs(names) do
        local status = get_status(name)
        bootstrapped[status.cluster or ""], all = true, all and status.working
      end
      return all
    end, 15)
    bootstrapped[""] = nil
    labs.await_convergence(lab, names)
    assert.same({ [get_status("a").cluster] = true }, bootstrapped)
  end)

  for victim, survivor in pairs { a = "b", b = "a" } do
    it(("runs everything on %s within 10 s when %s, the other of two, crashes"):format(survivor, victim), function()
      start { "a", "b" }
      lab:kill(victim)
      assert.is_true(await_owners(lab, { survivor }) < 10)
      lab:start(victim)
      await_owners(lab, { "a", "b" })
      check_invariants()
    end)
  end

  it("hands over without waiting for a lease when a node leaves, and removes its entry", function()
    start { "a", "b" }
    lab:leave("a")
    assert.is_true(await_owners(lab, { "b" }) < 1)
    lab:run(1)
    local left = entries()
    assert.same({ [get_uid("b")] = left[get_uid("b")] or false }, left)
    check_invariants()
  end)

  it("readmits a node that has left", function()
    start { "a", "b" }
    lab:leave("a")
    join("a", {})
    await_owners(lab, { "a", "b" })
    check_invariants()
  end)

  it("downs the smaller side when all nodes reach the store but not each other", function()
    start { "a", "b", "c" }
    lab:partition({ "a" }, { "b", "c" })
    await_owners(lab, { "b", "c" })
    lab:heal()
    await_owners(lab, { "a", "b", "c" })
    check_invariants()
  end)

  it("removes a node that reaches its peers but not the store, and readmits it afterwards", function()
    start { "a", "b" }
    local uid = get_uid("a")
    cut_off("a", "requests")
    await_owners(lab, { "b" })
    cut_off("a", nil)
    await_owners(lab, { "a", "b" })
    assert.not_equal(uid, get_uid("a"))
    check_invariants()
  end)

  it("keeps working during a leader election of the store", function()
    start { "a", "b" }
    local start_count = oracle.check_invariants(lab:events(), {}).starts
    for _ = 1, 5 do
      for _, name in ipairs { "a", "b" } do cut_off(name, "requests") end
      lab:run(2.5)
      file_store.heal(path)
      lab:run(2.1)
    end
    assert.equal(start_count, oracle.check_invariants(lab:events(), {}).starts)
  end)

  it("stops work, but removes no member, while renewals arrive and their replies are lost", function()
    start { "a", "b" }
    local uid = get_uid("a")
    cut_off("a", "replies")
    lab:run(20)
    local status = get_status("a")
    assert.is_false(status.working)
    suite.assert_contains("the store does not answer", status.problem)
    cut_off("a", nil)
    await_owners(lab, { "a", "b" })
    assert.equal(uid, get_uid("a"))
    check_invariants()
  end)

  it("has no two owners when the store expires a lease early without its holder's knowledge", function()
    start { "a", "b" }
    cut_off("a", "requests")
    lab:partition({ "a" }, { "b" })
    file_store.drop(path, lab:address("a"))
    await_owners(lab, { "b" })
    lab:run(5)
    check_invariants()
  end)

  it("is bootstrapped again after the store is emptied, but only once the old cluster has stopped", function()
    start { "a", "b" }
    local old = get_status("b").cluster
    cut_off("a", "requests")
    lab:partition({ "a" }, { "b" })
    file_store.drop(path)
    await_owners(lab, { "b" })
    assert.not_equal(old, get_status("b").cluster)
    cut_off("a", nil)
    lab:heal()
    await_owners(lab, { "a", "b" })
    check_invariants()
  end)

  it("is not bootstrapped again by a node that cannot reach the members, and that node reports why", function()
    start { "a" }
    lab:start("b", { wait = false })
    lab:partition({ "a" }, { "b" })
    lab:run(20)
    assert.equal("seeking", get_status("b").state)
    suite.assert_contains("the members that its coordinator lists; " .. lab:address("a"), get_status("b").problem)
    lab:heal()
    await_owners(lab, { "a", "b" })
  end)

  it("is bootstrapped by another node if the first one crashes before it finishes", function()
    start { "a" }
    lab:restart("a", { wait = false })
    lab:await(function()
      for _, entry in pairs(entries()) do
        if (entry.claim or ""):find("^founding") then return true end
      end
    end, 10)
    lab:kill("a")
    lab:start("b")
    await_owners(lab, { "b" })
    check_invariants()
  end)

  it("starts a new incarnation when its coordinator restarts, because a lease may have been lost", function()
    local coordinator = file_store.coordinator(path)
    local behaviour = coordinator.behaviour
    function coordinator.behaviour(settings) return ms.or_else({ crash = error }, behaviour(settings)) end
    lab = labs.new { nodes = 2, coordinator = coordinator }
    local uid = get_uid("a")
    lab:on("a", function() ms.lookup("/system/coordinator"):tell("crash") end)
    lab:run(1)
    labs.await_convergence(lab, { "a", "b" })
    assert.not_equal(uid, get_uid("a"))
  end)
end)

-- `scripts/simulate --store` runs any others.
describe("random fault schedules with a store for the coordinator", function()
  it("violate no invariant", function()
    local removals = 0
    for seed = 1, process.sanitized and 4 or 24 do
      removals = removals + schedule.run(seed, { store = true }).removals
    end
    assert.is_true(removals > 4)
  end)
end)
