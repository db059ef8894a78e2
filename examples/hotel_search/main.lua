-- A search index over several nodes that answers what a plain scan would, and says so when it cannot.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local catalog = require "hotel_search.catalog"
local demo = require "support.demo"
local front = require "hotel_search.front"
local top = require "hotel_search.top"

local options = demo.parse_options {
  { "hotels", "count", "how many hotels", default = 2000 },
  { "capacity", "count", "a branch with more hotels splits into categories", default = 300 },
  { "cache", "count", "answers that each front end keeps", default = 8 },
}

local QUERIES = { {}, { country = "Peru" }, { city = "Paris", stars = 5 }, { stars = 1 }, { city = "Atlantis" } }
for price = 40, 300, 20 do
  QUERIES[#QUERIES + 1] = { max_price = price, country = price % 40 == 0 and "France" or nil }
end

local function describe_back_end(name) return { name = name, roles = { "back" } } end
local lab, report = demo.start_lab(options, {
  describe_back_end "back1", describe_back_end "back2", describe_back_end "back3", "front1",
})
local mismatches = 0

local function search(node, query) return lab:ask(node, front.PATH, "search", query) end

local function join_ids(hotels)
  local list = {}
  for i, hotel in ipairs(hotels) do list[i] = hotel.id end
  return table.concat(list, " ")
end

local function describe(answer)
  local missing = answer.missing
  if answer.from == "fallback" then return "its fallback" end
  if #missing == 0 then return "in full" end
  return ("%d hotels, without %s%s"):format(#answer.hotels, table.concat(missing, ", ", 1, math.min(#missing, 4)),
    #missing > 4 and (" and %d more"):format(#missing - 4) or "")
end

-- Sends uncached queries until an answer passes `test`, and prints each change of the answer.
local unique_price = 1000
local function probe_until(node, test)
  local last, reported_at = nil, 0
  lab:await(function()
    unique_price = unique_price + 1
    local answer = search(node, { max_price = unique_price })
    local text = describe(answer)
    if text ~= last or lab:now() > reported_at + 5 then
      report("  %s answers %s", node, text)
      last, reported_at = text, lab:now()
    end
    return test(answer)
  end, 60 + options.hotels / 1000)
end

local function is_complete(answer) return #answer.missing == 0 end

local expected = {}
local function compare(node)
  probe_until(node, is_complete)
  local equal = 0
  for i, query in ipairs(QUERIES) do
    local answer
    lab:await(function() -- A partial answer cannot be compared, so the query is repeated.
      answer = search(node, query)
      return is_complete(answer)
    end)
    expected[i] = expected[i] or join_ids(catalog.scan(options.hotels, query))
    if join_ids(answer.hotels) == expected[i] then equal = equal + 1 end
  end
  mismatches = mismatches + #QUERIES - equal
  report("  %s: %d of %d answers equal a plain scan's", node, equal, #QUERIES)
end

local function print_tree(name, shape, indent)
  report("%s%s on %s%s", indent, name, shape.node, shape.hotels and (": %d hotels"):format(shape.hotels) or "")
  local values = {}
  for value in pairs(shape.categories or {}) do values[#values + 1] = value end
  table.sort(values)
  for _, value in ipairs(values) do
    print_tree(type(value) == "number" and value .. "-star" or value, shape.categories[value], indent .. "  ")
  end
end

local function get_index_shape()
  local topics, node = top.start(options):ask("topics")
  for country, topic in pairs(topics) do topics[country] = topic and topic:ask("shape") or nil end
  return { node = node, categories = topics }
end

report("the index of %d hotels is built on back1, back2 and back3", options.hotels)
for _, name in ipairs { "back1", "back2", "back3" } do lab:on(name, top.start, options) end
lab:on("front1", front.start, options.cache)
compare("front1")
local shape = lab:on("back1", get_index_shape)
print_tree("the top", shape, "  ")

report("front2 comes up, and is asked one popular query between all the others")
lab:start("front2")
lab:on("front2", front.start, options.cache)
compare("front2")
for _, query in ipairs(QUERIES) do
  search("front2", { city = "Rome" })
  search("front2", query)
end
local cache = lab:ask("front2", front.PATH, "cache")
report("  its cache holds %d answers, after %d hits and %d evictions", cache.size, cache.hits, cache.evictions)

local slow
for _, country in ipairs(catalog.COUNTRIES) do
  local topic = shape.categories[country]
  if topic and topic.node ~= shape.node then slow = topic.node end
end
report("the link from the top to %s becomes slow", slow)
lab:link(shape.node, slow, { delay = front.DEADLINE, one_way = true })
probe_until("front2", function(answer) return answer.from == "fallback" end)
report("  the popular query is answered from the %s", search("front2", { city = "Rome" }).from)
report("the link recovers")
lab:heal()
compare("front2")

report("%s, which has the top, is killed", shape.node)
lab:kill(shape.node)
compare("front1")
compare("front2")

shape = lab:on(slow, get_index_shape)
report("  the top is now on %s", shape.node)
for _, node in ipairs(lab:nodes()) do
  if node.roles[1] == "back" and node.state == "running" and node.name ~= shape.node then
    report("%s, which has only branches, is killed", node.name)
    lab:kill(node.name)
  end
end
compare("front1")

lab:close()
print(("\n%d whole answers differed from a plain scan's"):format(mismatches))
os.exit(mismatches == 0 and 0 or 1)
