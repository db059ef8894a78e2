-- A front end: a cache, then a throttle, then whichever top of the index registered last.
local ms = require "moonstage"
local Cache = require "hotel_search.cache"
local catalog = require "hotel_search.catalog"

local front = {}

---The timeout of a search. The index counts as overloaded when its average latency exceeds `MAX_LATENCY`.
front.DEADLINE = 0.6
---The path of its actor, which answers `"search", query` with `{ hotels, missing, from }`.
front.PATH = "/user/front/search"
local MAX_LATENCY, COOLDOWN = 0.25, 0.5

local FALLBACK = { hotels = {}, missing = { "everything" }, from = "fallback" }

local function search(throttle, query, caller)
  local ok, answer = pcall(throttle.ask, throttle, "search", query, front.DEADLINE)
  answer = ok and answer or FALLBACK
  answer.from = answer.from or "index"
  if #answer.missing == 0 then ms.parent():tell("remember", query, answer.hotels) end
  caller:reply(answer)
end

local function behaviour(capacity)
  local cache, throttle
  ms.cluster.register("front")
  return {
    -- Neither the answers of an earlier index nor its response times say anything about this one.
    index = function(top)
      if throttle then throttle:stop() end
      cache = Cache.new(capacity)
      throttle = ms.spawn(ms.throttle {
        top, max_latency = MAX_LATENCY, cooldown = COOLDOWN, call_timeout = front.DEADLINE * 1.5, fallback = FALLBACK,
      })
    end,
    search = function(query)
      if not throttle then return FALLBACK end
      local hotels = cache:get(catalog.key(query))
      if hotels then return { hotels = hotels, missing = {}, from = "cache" } end
      ms.spawn(search, throttle, query, ms.defer())
    end,
    remember = function(query, hotels) cache:put(catalog.key(query), hotels) end,
    cache = function() return { size = cache.size, hits = cache.hits, evictions = cache.evictions } end,
  }
end

---Runs as the script of a front end.
---@param capacity integer How many answers it keeps.
function front.start(capacity)
  -- After a restart no top would know that it has to register again, so the actor is replaced.
  ms.spawn(ms.supervisor { { behaviour, capacity, name = "search", supervise = "stop" }, name = "front" })
end

return front
