-- At most one cluster holds leases, and a node is removed only after a fault or its own leave.
local workload = require "spec.simulation.workload"

local membership = { notes = {}, events = {} }
local notes, events = membership.notes, membership.events

function membership.initialize(state)
  state.has_left, state.next_lease_check = {}, 0
end

function notes.lease(state, run, uid, cluster)
  run.lease, state.leases_changed = uid and { uid = uid, cluster = cluster } or nil, true
end

local function check_leases(state)
  for name, run in pairs(state.runs) do
    for other_name, other in pairs(run.lease and state.runs or {}) do
      if other.lease and other.lease.cluster ~= run.lease.cluster then
        state:report("second_cluster", "%s and %s hold leases in two clusters", name, other_name)
      elseif other.lease and run ~= other and run.removed[other.lease.uid] == run.lease.uid then
        state:report("removed_with_lease", "%s has removed %s, and both hold leases", name, other_name)
      end
    end
  end
end

---Compares the leases just after each tick, when every running node has recorded its own.
function membership.advance_time(state, time)
  if time <= state.next_lease_check or state.options.is_real then return end
  if state.leases_changed then check_leases(state) end
  local interval, tolerance = workload.TICK_INTERVAL, state.time_tolerance
  state.next_lease_check, state.leases_changed = math.ceil((time - tolerance) / interval) * interval + tolerance, false
end

function events.start(_, run)
  run.removed = {}
end

function events.kill(_, run)
  run.lease = nil
end

events.exit, events.pause = events.kill, events.kill

function events.member_up(_, run, event)
  if event.member == event.node then run.uid = event.uid end
end

function events.member_leaving(state, run, event)
  state.has_left[event.member] = true
  run.is_leaving = run.is_leaving or event.member == event.node
end

function events.member_removed(state, run, event)
  if state.options.is_graceful and not (run.is_leaving or state.has_left[event.member]) then
    state:report("needless_removal", "%s removed %s without a fault", event.node, event.member)
  end
  if event.member == event.node then
    run.lease = nil
    if (state.options.protected_nodes or {})[event.node] then
      state:report("majority_down", "%s went down although it was in a healthy majority", event.node)
    end
  end
  run.removed[event.uid], state.leases_changed = run.uid, true
  state:count("removals")
end

return membership
