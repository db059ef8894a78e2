-- A branch of the index: a list of hotels until it is too long, and from then on a branch for each category.
local ms = require "moonstage"
local catalog = require "hotel_search.catalog"

local branch = {}

-- Each level reserves a part of its timeout, to return a partial answer when a child branch is late.
local TIMEOUT_FRACTION, BUILD_TIMEOUT = 0.8, 30

---Answers the current ask with `{ hotels, missing }` from these branches. A child does the waiting.
---@param branches table<any, moonstage.Ref|false> By the value of `facet`; false for one that is being built.
---@param facet string
---@param query examples.Query
---@param seconds number
function branch.scatter(branches, facet, query, seconds)
  local requests, missing = {}, {}
  for value, ref in pairs(branches) do
    if (query[facet] or value) == value then
      requests[value] = ref and { ref, "search", query, seconds * TIMEOUT_FRACTION } or nil
      if not ref then missing[#missing + 1] = tostring(value) end
    end
  end
  ms.spawn(function(caller)
    local answers, errors = ms.gather(requests, seconds * TIMEOUT_FRACTION)
    local hotels = {}
    for value in pairs(errors) do missing[#missing + 1] = tostring(value) end
    for value, answer in pairs(answers) do
      for _, hotel in ipairs(answer.hotels) do hotels[#hotels + 1] = hotel end
      for _, missing_path in ipairs(answer.missing) do missing[#missing + 1] = value .. "/" .. missing_path end
    end
    table.sort(missing)
    caller:reply { hotels = catalog.best(hotels), missing = missing }
  end, ms.defer())
end

-- A branch ends with the one above it or any below it, so a topic is either whole or gone.
local LINKED = { terminated = function() ms.stop("a part of the topic has gone") end }

local function split(facet, depth, config)
  local categories = {}
  local function add(hotels)
    local groups = {}
    for _, hotel in ipairs(hotels) do
      groups[hotel[facet]] = groups[hotel[facet]] or {}
      table.insert(groups[hotel[facet]], hotel)
    end
    for value, group in pairs(groups) do
      categories[value] = categories[value] or branch.grow(config.categories, depth + 1, config)
      categories[value]:ask_within(BUILD_TIMEOUT, "add", group)
    end
  end
  return add, ms.or_else(LINKED, {
    add = add,
    search = function(query, seconds) branch.scatter(categories, facet, query, seconds) end,
    shape = function()
      local shape = { node = ms.cluster.node(), categories = {} }
      for value, ref in pairs(categories) do shape.categories[value] = ref:ask("shape") end
      return shape
    end,
  })
end

local function leaf(parent_branch, depth, config)
  ms.watch(parent_branch)
  local hotels, is_ranked, facet = {}, true, catalog.FACETS[depth + 1]
  return ms.or_else(LINKED, {
    add = function(more)
      for _, hotel in ipairs(more) do hotels[#hotels + 1] = hotel end
      is_ranked = false
      if #hotels <= config.capacity or not facet then return end
      local add, handlers = split(facet, depth, config)
      add(hotels)
      ms.become(handlers)
    end,
    search = function(query)
      if not is_ranked then table.sort(hotels, catalog.ranks_before) end
      is_ranked = true
      local found = {}
      for _, hotel in ipairs(hotels) do
        if catalog.matches(hotel, query) then found[#found + 1] = hotel end
        if #found == catalog.RESULTS then break end
      end
      return { hotels = found, missing = {} }
    end,
    shape = function() return { node = ms.cluster.node(), hotels = #hotels } end,
  })
end

---A worker of the routers. The branches that it is asked for become its children, on its node.
function branch.host()
  return { grow = function(...) return ms.spawn { leaf, supervise = "stop", ... } end }
end

---Starts and watches an empty branch below the caller, on the node that the router picks.
---@param router moonstage.Ref Of `branch.host`s.
---@param depth integer How many facets its hotels have in common.
---@param config { capacity: integer, categories: moonstage.Ref }
---@return moonstage.Ref
function branch.grow(router, depth, config)
  local ref = router:ask("grow", ms.self(), depth, config)
  ms.watch(ref)
  return ref
end

return branch
