-- A map that records the order in which its entries changed. Each reader can catch up from its own version, and the map
-- keeps no state for any reader.
local versioned_map = {}

local MIN_COMPACTION_SIZE = 64

---@class (private) moonstage.VersionedMap
---@field version integer Of the latest change.
---@field values table<any, any>
---@field private changed_at table<any, integer> Kept for a removed entry too, until compaction.
---@field private ids any[] Oldest change first. One is stale if its entry has changed again.
---@field private versions integer[]
---@field private compact_at integer
local VersionedMap = {}
VersionedMap.__index = VersionedMap

---@return moonstage.VersionedMap
function versioned_map.new()
  return setmetatable({
    version = 0, values = {}, changed_at = {}, ids = {}, versions = {}, compact_at = MIN_COMPACTION_SIZE,
  }, VersionedMap)
end

---@param id any
---@param value any Nil removes the entry.
function VersionedMap:put(id, value)
  local version, last = self.version + 1, #self.ids + 1
  self.version, self.values[id], self.changed_at[id] = version, value, version
  self.ids[last], self.versions[last] = id, version
end

---Drops stale changes, and removals that every reader has seen, once the log has doubled in size.
---@param min_reader_version integer The version of the reader that is furthest behind.
function VersionedMap:compact(min_reader_version)
  if #self.ids < self.compact_at then return end
  local ids, versions = {}, {}
  for i, id in ipairs(self.ids) do
    local version = self.versions[i]
    if self.changed_at[id] == version then
      if self.values[id] == nil and version <= min_reader_version then
        self.changed_at[id] = nil
      else
        ids[#ids + 1], versions[#versions + 1] = id, version
      end
    end
  end
  self.ids, self.versions, self.compact_at = ids, versions, math.max(MIN_COMPACTION_SIZE, 2 * #ids)
end

---Returns the oldest changes after `version`.
---@param version integer
---@param max_count integer
---@return any[] changes Each id, and then its value or false.
---@return integer reached_version The version of a reader that has applied them.
function VersionedMap:get_changes_since(version, max_count)
  local versions, first, limit = self.versions, 1, #self.versions + 1
  while first < limit do
    local middle = math.floor((first + limit) / 2)
    if versions[middle] > version then limit = middle else first = middle + 1 end
  end
  local changes, length = {}, 0
  for i = first, #versions do
    local id = self.ids[i]
    if self.changed_at[id] == versions[i] then
      changes[length + 1], changes[length + 2], length = id, self.values[id] or false, length + 2
      if length == 2 * max_count then return changes, versions[i] end
    end
  end
  return changes, self.version
end

return versioned_map
