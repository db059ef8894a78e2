-- The top of the index: one in the cluster, with a topic for each country.
local ms = require "moonstage"
local branch = require "hotel_search.branch"
local catalog = require "hotel_search.catalog"

local top = {}

local BATCH_SIZE, BUILD_TIMEOUT, REBUILD_DELAY = 100, 60, 0.2

-- Builds one topic, and lives exactly as long as it.
local function topic_builder(country, topics, config)
  local topic, batch = branch.grow(topics, 1, config), {}
  for hotel in catalog.hotels(config.hotels) do
    if hotel.country == country then batch[#batch + 1] = hotel end
    if #batch == BATCH_SIZE then
      topic:ask_within(BUILD_TIMEOUT, "add", batch)
      batch = {}
    end
  end
  topic:ask_within(BUILD_TIMEOUT, "add", batch)
  ms.parent():tell("built", country, topic)
  ms.receive("terminated")
end

local function behaviour(config)
  -- The few topics go to the back ends in turn. The many categories go to the nodes with the most unused capacity.
  local function spawn_hosts(name, route)
    return ms.spawn(ms.cluster.pool { branch.host, role = "back", route = route, name = name })
  end
  local topic_hosts = spawn_hosts("topics", "round_robin")
  config.categories = spawn_hosts("categories", "adaptive")

  local topics, builders = {}, {}
  local function build(country)
    local ref = ms.spawn { topic_builder, country, topic_hosts, config, name = country }
    topics[country], builders[ref] = false, country
    ms.watch(ref)
  end
  for _, country in ipairs(catalog.COUNTRIES) do build(country) end
  ms.cluster.follow("front")

  return {
    service_up = function(_, front) front:tell("index", ms.self()) end,
    service_down = function() end,
    build = build,
    built = function(country, topic) topics[country] = topic end,
    terminated = function(ref)
      local country = builders[ref]
      topics[country], builders[ref] = false, nil
      ms.after(REBUILD_DELAY, "build", country)
    end,
    search = function(query, seconds) branch.scatter(topics, "country", query, seconds) end,
    topics = function() return topics, ms.cluster.node() end,
  }
end

---Runs as the script of each node with the role "back". Calling it again returns the same ref.
---@param config { hotels: integer, capacity: integer }
---@return moonstage.Ref
function top.start(config)
  return ms.cluster.singleton { behaviour, config, name = "index", role = "back" }
end

return top
