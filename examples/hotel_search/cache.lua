-- Keeps the answers to the most frequent queries, by the Space-Saving rule: a new query replaces the rarest,
-- and inherits its count. Any query that makes up more than 1/capacity of all that were asked has an entry.
local Cache = {}
Cache.__index = Cache

---@param capacity integer Small, as an eviction scans every entry.
function Cache.new(capacity)
  return setmetatable({ capacity = capacity, size = 0, entries = {}, hits = 0, evictions = 0 }, Cache)
end

function Cache:evict()
  local rarest, min_count = nil, math.huge
  for key, entry in pairs(self.entries) do
    if entry.count < min_count then rarest, min_count = key, entry.count end
  end
  self.entries[rarest], self.size, self.evictions = nil, self.size - 1, self.evictions + 1
  return min_count
end

---Counts a query, and returns its answer if that is known.
---@param key string
---@return any
function Cache:get(key)
  local entry = self.entries[key]
  if not entry then
    entry = { count = self.size == self.capacity and self:evict() or 0 }
    self.entries[key], self.size = entry, self.size + 1
  end
  entry.count = entry.count + 1
  if entry.answer then self.hits = self.hits + 1 end
  return entry.answer
end

---Does nothing for a query that has been evicted meanwhile.
---@param key string
---@param answer any
function Cache:put(key, answer)
  if self.entries[key] then self.entries[key].answer = answer end
end

return Cache
