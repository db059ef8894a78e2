-- Runs one seed: creates its plan and its cluster, runs its scenario, and has the oracle check the record.
local Cluster = require "spec.simulation.cluster"
local file_store = require "spec.support.file_store"
local Lab = require "moonstage.lab"
local oracle = require "spec.simulation.oracle"
local plan = require "spec.simulation.plan"
local random = require "spec.support.random"
local scenarios = require "spec.simulation.scenarios"
local transfers = require "spec.simulation.transfers"
local workload = require "spec.simulation.workload"

local schedule = {}

---@class simulation.Options
---@field features? table<string, boolean> Forces features on or off.
---@field scenario? string Forces a scenario.
---@field store? boolean Uses a coordinator's store instead of seed nodes and the majority rule.
---@field log_level? string
---@field on_event? fun(event: moonstage.LabEvent)
---@field inspect? fun(lab: moonstage.Lab, plan: simulation.Plan) Called before the lab is closed.

local FIRST_PORT, DRAIN_SECONDS = 7001, 1

local function create_lab(seed, run_plan, options, store_path)
  local nodes, seed_addresses = {}, {}
  for index = 1, run_plan.node_count do nodes[index] = Cluster.get_node_name(index) end
  for index = 1, not store_path and run_plan.seed_node_count or 0 do
    seed_addresses[index] = "sim:" .. FIRST_PORT + index - 1
  end
  local settings = { features = run_plan.features, styles = run_plan.styles, idle_timeout = run_plan.idle_timeout }
  settings.max_node_count = run_plan.max_node_count
  return Lab.new {
    nodes = nodes, seed = seed, one_vm = true, sample = false,
    log_level = options.log_level or "off", on_event = options.on_event,
    join = { seeds = seed_addresses[1] and seed_addresses },
    configure = { max_mailbox_bytes = run_plan.features.paused_receiver and transfers.MAX_MAILBOX_BYTES or nil },
    coordinator = store_path and file_store.coordinator(store_path),
    setup = function(name) workload.set_up(name, settings) end,
  }
end

local function get_agreed_owner_nodes(lab, names)
  local expected = lab:on(names[1], workload.get_owner_nodes)
  for index = 2, #names do
    local actual = lab:on(names[index], workload.get_owner_nodes)
    if actual ~= expected then
      error(("%s reaches the owners %s, but %s reaches %s"):format(names[1], expected, names[index], actual), 0)
    end
  end
  return expected
end

local function run_scenario(cluster, scenario)
  local lab, features = cluster.lab, cluster.plan.features
  local ref_node = cluster:pick_node()
  local retained_refs = features.retained_refs and lab:on(ref_node, workload.get_refs)
  scenario.run(cluster)
  local names = cluster:list_nodes("running")
  local ends_with_full_stop = features.full_stop and scenario.is_graceful
  if not ends_with_full_stop then lab:on_each(names, workload.stop_sending) end
  local owner_nodes = get_agreed_owner_nodes(lab, names)
  if retained_refs then lab:on(cluster.source:pick(names), workload.check_retained_refs, retained_refs, owner_nodes) end
  lab:on_each(names, workload.finish)
  lab:run(DRAIN_SECONDS)
  if ends_with_full_stop then cluster:stop_all_nodes() end
end

---@param seed integer
---@param options? simulation.Options
---@return simulation.Violation[] violations
---@return table<string, number> counts What the oracle saw, the virtual `seconds`, and the number of `nodes`.
function schedule.find_violations(seed, options)
  options = options or {}
  local source = random.source(seed * 7919)
  local run_plan = plan.create(source, options)
  local scenario, store_path = scenarios[run_plan.scenario], options.store and os.tmpname() or nil
  local cluster
  local is_finished, err = pcall(function()
    cluster = Cluster.new(create_lab(seed, run_plan, options, store_path), source, run_plan, store_path)
    run_scenario(cluster, scenario)
  end)
  local violations, counts = {}, {}
  if cluster then
    local lab = cluster.lab
    if options.inspect then options.inspect(lab, run_plan) end
    lab:close()
    violations, counts = oracle.find_violations(lab:events(), {
      is_graceful = scenario.is_graceful, is_finished = true, is_aborted = not is_finished, styles = run_plan.styles,
      protected_nodes = scenario.get_protected_nodes and scenario.get_protected_nodes(cluster),
    })
    counts.seconds, counts.nodes = lab:now(), #lab:nodes()
  end
  if store_path then os.remove(store_path) end
  if not is_finished then violations[#violations + 1] = { kind = "scenario_error", message = tostring(err) } end
  return violations, counts
end

---As `find_violations`, but raises an error that names the seed if there are any.
---@return table<string, number> counts
function schedule.run(seed, options)
  local violations, counts = schedule.find_violations(seed, options)
  if violations[1] then error(("seed %d: %s"):format(seed, oracle.format_violations(violations)), 0) end
  return counts
end

return schedule
