-- Fault scenarios for real nodes under each coordinator, checked by the simulation's oracle.
local assert = require "luassert"
local labs = require "spec.support.labs"
local nodes = require "spec.support.nodes"
local oracle = require "spec.simulation.oracle"
local workload = require "spec.simulation.workload"

local scenarios = {}

local ALL = { "a", "b", "c" }
local await_convergence = labs.await_convergence

---Waits until these nodes are the cluster, hold their leases and reach the same owners. Returns the elapsed time.
function scenarios.await_owners(lab, names)
  local since, owners = lab:now(), nil
  lab:await(function()
    for _, name in ipairs(names) do
      if not lab:on(name, nodes.get_status).working
        or lab:on(name, nodes.describe_members) ~= table.concat(names, " ") then
        return false
      end
    end
    return true
  end, 40)
  for _, name in ipairs(names) do
    local reached = lab:on(name, workload.get_owner_nodes)
    owners = owners or reached
    assert.equal(owners, reached)
  end
  return lab:now() - since
end

local await_owners = scenarios.await_owners

---A pause, a partition and a crash.
function scenarios.run_faults(coordinator)
  local lab = labs.new { real = true, coordinator = coordinator, setup = workload.set_up }
  await_owners(lab, ALL)
  lab:pause("a")
  await_owners(lab, { "b", "c" })
  lab:resume("a")
  await_owners(lab, ALL)
  local oldest = lab:on("a", nodes.get_leader)
  lab:partition({ oldest })
  await_owners(lab, { "a", oldest == "b" and "c" or "b" })
  assert.is_false(lab:on(oldest, nodes.get_status).working)
  lab:heal()
  await_owners(lab, ALL)
  lab:restart(lab:on("a", nodes.get_leader))
  await_owners(lab, ALL)
  for _, name in ipairs(ALL) do lab:on(name, workload.finish) end
  lab:run(1)
  local counts = oracle.check_invariants(lab:events(), { is_real = true, is_finished = true })
  assert.is_true(counts.starts > workload.ENTITY_COUNT + 3)
end

---A join, a leave and SIGTERM. Returns the lab, in which c and d remain.
function scenarios.run_graceful_changes(coordinator)
  local function setup(name) workload.set_up(name, { features = { bursts = true, watches = true } }) end
  local lab = labs.new { real = true, patience = 5.5, coordinator = coordinator, setup = setup }
  lab:start("d")
  lab:on("a", workload.start_leaving)
  await_convergence(lab, { "b", "c", "d" })
  lab:on("b", workload.stop_sending)
  lab:stop("b")
  await_convergence(lab, { "c", "d" })
  for _, name in ipairs { "c", "d" } do
    lab:on(name, workload.stop_sending)
    lab:on(name, workload.get_owner_nodes)
  end
  lab:run(0.1)
  assert.is_true(oracle.check_invariants(lab:events(), { is_real = true, is_graceful = true }).messages > 10)
  assert.same({}, labs.find_events(lab, { kind = "member_unreachable" }))
  return lab
end

return scenarios
