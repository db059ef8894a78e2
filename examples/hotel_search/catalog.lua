-- The hotels, and what a query means. A formula generates them, in place of a database that any node can read.
local catalog = {}

---@class examples.Query
---@field country? string
---@field city? string
---@field stars? integer
---@field max_price? number

---The index splits by these, in this order.
catalog.FACETS = { "country", "city", "stars" }
catalog.COUNTRIES = { "France", "Italy", "Japan", "Peru" }
local CITIES = {
  { "Paris", "Lyon", "Nice" }, { "Rome", "Milan", "Turin" }, { "Tokyo", "Kyoto", "Osaka" }, { "Lima", "Cusco", "Puno" },
}
---The maximum number of hotels in an answer.
catalog.RESULTS = 10

---Iterates over the first `count` hotels. Earlier countries and cities have more of them.
---@param count integer
---@return fun(): table?
function catalog.hotels(count)
  local id, state = 0, 42
  local function random(n, skew)
    state = state * 48271 % 2147483647
    return math.floor((state / 2147483647) ^ (skew or 1) * n) + 1
  end
  return function()
    if id == count then return nil end
    id = id + 1
    local country = random(#CITIES, 3)
    return {
      id = id, country = catalog.COUNTRIES[country], city = CITIES[country][random(3, 2)], stars = random(5),
      price = 30 + random(270), rating = random(1000),
    }
  end
end

---@param query examples.Query
---@return boolean
function catalog.matches(hotel, query)
  for _, facet in ipairs(catalog.FACETS) do
    if query[facet] and query[facet] ~= hotel[facet] then return false end
  end
  return hotel.price <= (query.max_price or math.huge)
end

---@return boolean
function catalog.ranks_before(a, b)
  return a.rating > b.rating or a.rating == b.rating and a.id < b.id
end

---Sorts a list of hotels, and truncates it to the best rated.
---@param hotels table[]
---@return table[] hotels
function catalog.best(hotels)
  table.sort(hotels, catalog.ranks_before)
  for i = #hotels, catalog.RESULTS + 1, -1 do hotels[i] = nil end
  return hotels
end

---What the index must answer.
---@param count integer
---@param query examples.Query
---@return table[] hotels
function catalog.scan(count, query)
  local found = {}
  for hotel in catalog.hotels(count) do
    if catalog.matches(hotel, query) then found[#found + 1] = hotel end
  end
  return catalog.best(found)
end

---Equal queries have equal keys.
---@param query examples.Query
---@return string
function catalog.key(query)
  return ("%q %q %s %s"):format(query.country or "", query.city or "", query.stars, query.max_price)
end

return catalog
