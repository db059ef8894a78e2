-- Derives from a seed what a run contains: its scenario, its cluster, and its workload features.
local plan = {}

---@class simulation.Plan
---@field scenario "graceful"|"scaling"|"minority"|"arbitrary" See spec/simulation/scenarios.lua.
---@field node_count integer At the start.
---@field max_node_count integer
---@field seed_node_count? integer Nil makes every node a seed node.
---@field features table<string, boolean>
---@field styles string[] The handler style of each entity id; see spec/simulation/entity.lua.
---@field idle_timeout number

local ENTITY_COUNT = require("spec.simulation.entity").ENTITY_COUNT

local STYLES = { "stash", "stash_for_successor", "self_tell", "defer", "spawn", "timer", "ask", "child_ask" }

-- Each feature, with the percentage of seeds that enable it.
local FEATURES = {
  { "bursts", 50 }, { "slow_owners", 30 }, { "stop_message", 30 }, { "watches", 40 }, { "passivate", 20 },
  { "load_failure", 15 }, { "save_on_stop", 40 }, { "mixed_ids", 20 }, { "retained_refs", 20 },
  { "hash_pool", 10 }, { "bounded_stash", 5 }, { "paused_receiver", 8 }, { "full_stop", 40 }, { "outages", 25 },
  { "few_seed_nodes", 50 },
}
for _, style in ipairs(STYLES) do FEATURES[#FEATURES + 1] = { style, 15 } end

plan.FEATURE_NAMES = {}
for index, feature in ipairs(FEATURES) do plan.FEATURE_NAMES[index] = feature[1] end

-- The tables below are lists of { weight, value }. CPU time grows with the cube of the node count, and
-- linearly with the duration of an outage, so the large values are rare.
local SCENARIOS = { { 397, "graceful" }, { 3, "scaling" }, { 200, "minority" }, { 400, "arbitrary" } }
local NODE_COUNTS = { { 36, 2 }, { 42, 3 }, { 10, 4 }, { 8, 5 }, { 1, 6 }, { 1, 7 }, { 1, 8 }, { 1, 9 } }
local PEAK_NODE_COUNTS = { { 85, { 10, 22 } }, { 10, { 23, 40 } }, { 5, { 41, 64 } } }
local SEED_NODE_COUNTS = { { 6, 1 }, { 1, 2 }, { 3, 3 } }
local OUTAGE_MILLISECONDS = {
  { 300, { 1, 100 } }, { 300, { 100, 8000 } }, { 380, { 8000, 70000 } }, { 18, { 70000, 600000 } },
  { 2, { 3600000, 3 * 3600000 } },
}
local MAX_SMALL_CLUSTER_SIZE = 9

local function pick_weighted(source, choices)
  local total_weight = 0
  for _, choice in ipairs(choices) do total_weight = total_weight + choice[1] end
  local remaining = source:int(1, total_weight)
  for _, choice in ipairs(choices) do
    remaining = remaining - choice[1]
    if remaining <= 0 then return choice[2] end
  end
end

local function pick_in_weighted_range(source, choices)
  local range = pick_weighted(source, choices)
  return source:int(range[1], range[2])
end

---@return number seconds
function plan.pick_outage_duration(source)
  return pick_in_weighted_range(source, OUTAGE_MILLISECONDS) / 1000
end

local function assign_styles(source, features)
  local enabled, styles = {}, {}
  for _, style in ipairs(STYLES) do enabled[#enabled + 1] = features[style] and style or nil end
  if not enabled[1] then enabled[1] = "plain" end
  for id = 1, ENTITY_COUNT do styles[id] = source:pick(enabled) end
  return styles
end

---@param overrides { scenario?: string, features?: table<string, boolean> } The other choices stay the same.
---@return simulation.Plan
function plan.create(source, overrides)
  local scenario, features = pick_weighted(source, SCENARIOS), {}
  scenario = overrides.scenario or scenario
  for _, feature in ipairs(FEATURES) do features[feature[1]] = source:chance(feature[2]) end
  -- The number of watches is quadratic in the node count.
  if scenario == "scaling" then features.watches = false end
  for name, is_enabled in pairs(overrides.features or {}) do features[name] = is_enabled end
  local node_count = math.max(pick_weighted(source, NODE_COUNTS), scenario == "minority" and 3 or 2)
  local seed_node_count = pick_weighted(source, SEED_NODE_COUNTS)
  local peak_node_count = pick_in_weighted_range(source, PEAK_NODE_COUNTS)
  return {
    scenario = scenario, node_count = node_count, features = features,
    max_node_count = scenario == "scaling" and peak_node_count or MAX_SMALL_CLUSTER_SIZE,
    seed_node_count = features.few_seed_nodes and math.min(seed_node_count, node_count) or nil,
    styles = assign_styles(source, features), idle_timeout = source:pick { 0.05, 5, 120 },
  }
end

---@param run_plan simulation.Plan
function plan.describe(run_plan)
  local names = {}
  for _, name in ipairs(plan.FEATURE_NAMES) do names[#names + 1] = run_plan.features[name] and name or nil end
  return ("scenario %s, %d nodes (at most %d), seed nodes: %s, idle timeout %g s\nfeatures: %s\nstyles: %s"):format(
    run_plan.scenario, run_plan.node_count, run_plan.max_node_count, run_plan.seed_node_count or "all",
    run_plan.idle_timeout, table.concat(names, " "), table.concat(run_plan.styles, " "))
end

return plan
