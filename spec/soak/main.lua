-- The program behind scripts/soak. A round injects one fault, and then waits until the cluster has converged, every
-- message so far has an outcome, and every route delivers again.
local Audit = require "spec.soak.audit"
local event_log = require "spec.soak.event_log"
local Lab = require "moonstage.lab"
local networks = require "spec.soak.networks"
local nodes = require "spec.support.nodes"
local process = require "spec.support.process"
local random = require "spec.support.random"
local traffic = require "spec.soak.traffic"
local usage = require "spec.soak.usage"

local seconds, namespaces = tonumber(arg[1]), os.getenv("MOONSTAGE_SOAK_NAMESPACES")
local seed = tonumber(os.getenv("MOONSTAGE_SEED") or "") or os.time()

local NAMES = traffic.NODES
-- This node is never killed or stopped, so that a leak accumulates over the whole run.
local SURVIVOR = NAMES[1]
-- With namespaces it is the default, which exceeds the TCP retransmission timeout configured there.
local FAILURE_TIMEOUT = namespaces and 5.5 or process.sanitized and 4 or 1
local RECOVERY_TIMEOUT_SECONDS, SIGTERM_EXIT_CODE, WARM_UP_SECONDS, MAX_PRINTED_VIOLATIONS = 60, 143, 240, 20

local generator, audit = random.source(seed), Audit.new(traffic.list_routes())
local network = namespaces and networks.namespaces(NAMES, namespaces) or networks.loopback(NAMES)
local stopping, removals = nil, 0

local function on_event(event)
  event_log.write("event", event.text)
  if event.kind == "member_removed" and event.node == SURVIVOR then removals = removals + 1 end
  if event.kind == "exit" and (event.node ~= stopping or event.code ~= SIGTERM_EXIT_CODE) then
    audit:report_violation("%s", event.text)
  end
end

local lab = Lab.new {
  real = true, nodes = network.nodes, patience = FAILURE_TIMEOUT, on_event = on_event, sample = false,
  log_level = os.getenv("MOONSTAGE_LOG") or "off",
  setup = function(name) traffic.set_up(name, FAILURE_TIMEOUT) end,
}

---Runs the lab for a random duration, in percent of the failure timeout.
local function run_random_duration(min_percent, max_percent)
  lab:run(FAILURE_TIMEOUT * generator:int(min_percent, max_percent) / 100)
end

local function pick_killable_node() return NAMES[generator:int(2, #NAMES)] end

local function pick_two_nodes()
  local first = generator:int(1, #NAMES)
  return NAMES[first], NAMES[(first + generator:int(0, #NAMES - 2)) % #NAMES + 1]
end

local function kill(name)
  lab:kill(name)
  event_log.write("ended", name, "killed")
end

local function stop(name)
  stopping = name
  lab:stop(name)
  stopping = nil
  event_log.write("ended", name, "stopped")
end

local function freeze(min_percent, max_percent)
  local name = generator:pick(NAMES)
  lab:pause(name)
  run_random_duration(min_percent, max_percent)
  lab:resume(name)
end

local function cut_off(min_percent, max_percent)
  local name = generator:pick(NAMES)
  for _, other in ipairs(NAMES) do
    if other ~= name then
      network.cut(lab, name, other)
      network.cut(lab, other, name)
    end
  end
  run_random_duration(min_percent, max_percent)
  network.heal(lab)
end

local function restart(terminate, min_percent, max_percent)
  local name = pick_killable_node()
  terminate(name)
  run_random_duration(min_percent, max_percent)
  lab:start(name)
end

local function impair_link(impair, min_percent, max_percent)
  impair(lab, pick_two_nodes())
  run_random_duration(min_percent, max_percent)
  network.heal(lab)
end

-- A short fault ends within the failure timeout, and a long one exceeds it.
local FAULTS = {
  { name = "short kills", inject = function() restart(kill, 0, 50) end },
  { name = "long kills", inject = function() restart(kill, 110, 150) end },
  { name = "stops", inject = function() restart(stop, 0, 20) end },
  { name = "short freezes", inject = function() freeze(10, 100) end },
  { name = "long freezes", inject = function() freeze(110, 180) end },
  { name = "short cuts", inject = function() cut_off(10, 100) end },
  { name = "long cuts", inject = function() cut_off(110, 180) end },
  { name = "one-way cuts", inject = function() impair_link(network.cut, 50, 180) end },
  { name = "lossy links", inject = function() impair_link(network.add_packet_loss, 50, 100) end },
}

local function find_view_mismatch()
  for _, name in ipairs(NAMES) do
    local seen = lab:on(name, nodes.describe_members)
    if seen ~= table.concat(NAMES, " ") then return ("%s sees the members '%s'"):format(name, seen) end
  end
end

local function wait_until_none(find_pending_condition)
  local deadline = lab:now() + RECOVERY_TIMEOUT_SECONDS
  for found in find_pending_condition do
    if audit.violations[1] then return end
    if lab:now() > deadline then return audit:report_violation("after %d s, %s", RECOVERY_TIMEOUT_SECONDS, found) end
    lab:run(0.05)
  end
end

local samples, injected, slowest = {}, {}, 0

local function recover()
  local start = lab:now()
  wait_until_none(find_view_mismatch)
  audit:close_round()
  wait_until_none(function() return audit:find_outstanding() end)
  slowest = math.max(slowest, lab:now() - start)
  samples[#samples + 1] = usage.sample(lab:nodes()[1].pid, lab:sample().nodes[SURVIVOR].stats, event_log.PATH)
end

---Injects the faults in shuffled cycles, so that even the shortest run includes each kind.
local function run_rounds()
  local shuffled_faults, rounds = {}, 0
  recover()
  while not audit.violations[1] and (lab:now() < seconds or rounds < #FAULTS) do
    if not shuffled_faults[1] then
      for i, fault in ipairs(FAULTS) do table.insert(shuffled_faults, generator:int(1, i), fault) end
    end
    local fault = table.remove(shuffled_faults)
    fault.inject()
    injected[fault] = (injected[fault] or 0) + 1
    rounds = rounds + 1
    recover()
  end
  if audit.violations[1] then return end
  for i = #NAMES, 1, -1 do stop(NAMES[i]) end
  audit.read_new_records()
end

local finished, err = pcall(run_rounds)
if not finished then audit:report_violation("%s", tostring(err)) end
lab:close()

print(("%s, MOONSTAGE_SEED=%d, %s"):format(jit and jit.version or _VERSION, seed, network.get_summary()))
print(("%.0f s, %d faults, %d removals seen by %s; the slowest recovery took %.1f s")
  :format(lab:now(), audit.round - 1, removals, SURVIVOR, slowest))
local fault_counts = {}
for i, fault in ipairs(FAULTS) do fault_counts[i] = ("%d %s"):format(injected[fault] or 0, fault.name) end
print(table.concat(fault_counts, ", "))
audit:print()
if samples[1] then
  print(("node %s at the start, in each quarter of the run, and at the end:"):format(SURVIVOR))
  for _, name in ipairs(usage.report_growth(samples, lab:now() >= WARM_UP_SECONDS and not process.sanitized)) do
    audit:report_violation("resource usage has grown: %s", name)
  end
end
for i = 1, math.min(#audit.violations, MAX_PRINTED_VIOLATIONS) do print("VIOLATION: " .. audit.violations[i]) end
print(audit.violations[1] and "0 passed, 1 failed" or "1 passed, 0 failed")
os.exit(audit.violations[1] and 1 or 0)
