-- The abstract values of effects.lua: sets of the objects that a register may hold.
--
-- A set maps objects to true and is never modified, except while it is built. Nil is the empty set,
-- and also stands for scalars and for objects that are not tracked. A member is a real object, or
-- one of these models:
--   table    every table from one constructor: { fields = sets by key, metatable = set }
--   closure  every closure from one function expression: { prototype =, cells =, parent = }
--   summary  any of many shared objects: { origins = set that they are reachable from, is_flat = }
local module_state = require "moonstage.vm.preemption.module_state"

local next, type, rawequal, getmetatable = next, type, rawequal, debug.getmetatable
local IS_OBJECT = module_state.IS_OBJECT

-- A set widens beyond these sizes, so that a loop over a linked structure reaches a fixed point.
local MAX_SHARED_TABLES, MAX_PRIVATE_TABLES, MAX_FUNCTIONS = 12, 4, 24
local MAX_SCANNED_ENTRIES = 1000

local Model = {}

-- Stands for the functions that did not fit in a set. It is a C function that has no model.
local UNKNOWN_FUNCTION = debug.sethook

---@class moonstage.PointsTo
---@field shared table<any, true>
---@field has_changed boolean A set that an earlier instruction may have read has grown.
---@field remaining_steps integer
---@field private overflow table The summary of the shared tables that did not fit in some set.
---@field private contents table<any, table>
local PointsTo = {}
PointsTo.__index = PointsTo

-- Keys of a table model's `fields`.
PointsTo.ANY_KEY, PointsTo.KEYS = 1, 2

-- The error that `charge` raises.
PointsTo.STEP_LIMIT_ERROR = {}

---@param shared table<any, true>
---@param max_step_count integer
---@return moonstage.PointsTo
function PointsTo.new(shared, max_step_count)
  local overflow = PointsTo.new_model { kind = "summary", origins = {} }
  return setmetatable({
    shared = shared, has_changed = false, remaining_steps = max_step_count, overflow = overflow, contents = {},
  }, PointsTo)
end

---Accounts for work, and raises STEP_LIMIT_ERROR once there has been too much.
---@param step_count integer
function PointsTo:charge(step_count)
  self.remaining_steps = self.remaining_steps - step_count
  if self.remaining_steps < 0 then error(PointsTo.STEP_LIMIT_ERROR) end
end

---@param fields table
---@return table
function PointsTo.new_model(fields) return setmetatable(fields, Model) end

---Returns the kind of a model, or "real".
---@param object any
---@return string
function PointsTo.get_kind(object) return rawequal(getmetatable(object), Model) and object.kind or "real" end

local get_kind = PointsTo.get_kind

---@param value any
---@return table? set
function PointsTo.to_set(value) return IS_OBJECT[type(value)] and { [value] = true } or nil end

---Whether `object` is shared, and can be modified.
---@param object any
---@return boolean
function PointsTo:is_state(object)
  return self.shared[object] and type(object) ~= "function" or get_kind(object) == "summary"
end

---Returns the size limit that applies to `object`, which also names its category.
local function get_limit(shared, object)
  if type(object) == "function" then return MAX_FUNCTIONS end
  if type(object) == "table" and shared[object] then return MAX_SHARED_TABLES end
  return type(object) == "table" and get_kind(object) == "real" and MAX_PRIVATE_TABLES or math.huge
end

---Returns `a` itself if `b` adds nothing to it.
---@param a table?
---@param b table?
---@return table? set
function PointsTo:union(a, b)
  if not a or not b or rawequal(a, b) then return a or b end
  ---@type table?, any, boolean, integer
  local result, counts, has_grown, step_count = nil, nil, false, 0
  for object in next, b do
    step_count = step_count + 1
    if not a[object] then
      if not result then
        result, counts = {}, {}
        for member in next, a do
          local limit = get_limit(self.shared, member)
          result[member], counts[limit], step_count = true, (counts[limit] or 0) + 1, step_count + 2
        end
      end
      local limit, added = get_limit(self.shared, object), object
      counts[limit] = (counts[limit] or 0) + 1
      if counts[limit] > limit then
        added = limit == MAX_FUNCTIONS and UNKNOWN_FUNCTION or limit == MAX_SHARED_TABLES and self.overflow
        if limit == MAX_SHARED_TABLES then self.overflow.origins[object] = true end
      end
      if added and not result[added] then result[added], has_grown = true, true end
    end
  end
  self:charge(step_count)
  return has_grown and result or a
end

---Adds `set` to `holder[key]`.
---@param holder table
---@param key any
---@param set table?
---@return boolean has_grown
function PointsTo:extend(holder, key, set)
  local old = holder[key]
  local new = self:union(old, set)
  if rawequal(old, new) then return false end
  holder[key], self.has_changed = new, true
  return true
end

local function is_flat(object)
  if type(object) ~= "table" or getmetatable(object) then return false end
  local count = 0
  for _, value in next, object do
    count = count + 1
    if IS_OBJECT[type(value)] or count > MAX_SCANNED_ENTRIES then return false end
  end
  return true
end

---@param objects any[] Keys or values of the real table `origin`.
---@param origin table
---@return table? set
function PointsTo:summarize(objects, origin)
  local set, shared_count, function_count, private_count, all_flat = {}, 0, 0, 0, true
  for _, object in ipairs(objects) do
    if self:is_state(object) then shared_count, all_flat = shared_count + 1, all_flat and is_flat(object) end
    if type(object) == "function" then function_count = function_count + 1 end
  end
  for _, object in ipairs(objects) do
    if self:is_state(object) then
      set[object] = shared_count <= MAX_SHARED_TABLES or nil
    elseif type(object) == "function" then
      set[function_count <= MAX_FUNCTIONS and object or UNKNOWN_FUNCTION] = true
    else
      private_count = private_count + 1
      set[object] = private_count <= MAX_PRIVATE_TABLES or nil
    end
  end
  if shared_count > MAX_SHARED_TABLES then
    set[PointsTo.new_model { kind = "summary", origins = { [origin] = true }, is_flat = all_flat }] = true
  end
  return next(set) ~= nil and set or nil
end

---Returns the sets of the keys and of the values in one table.
---@param object any
---@return table? keys
---@return table? values
function PointsTo:get_entries(object)
  local kind = get_kind(object)
  if kind == "summary" then return nil, not object.is_flat and { [object] = true } or nil end
  if kind == "table" then
    local values
    for key, set in next, object.fields do
      if key ~= PointsTo.KEYS then values = self:union(values, set) end
    end
    return object.fields[PointsTo.KEYS], values
  end
  if kind ~= "real" or type(object) ~= "table" then return nil, nil end
  local contents = self.contents[object]
  if not contents then
    local keys, values, count = {}, {}, 0
    for key, value in next, object do
      if IS_OBJECT[type(key)] then keys[#keys + 1] = key end
      if IS_OBJECT[type(value)] then values[#values + 1] = value end
      count = count + 1
      if count == MAX_SCANNED_ENTRIES then break end
    end
    contents = { keys = self:summarize(keys, object), values = self:summarize(values, object) }
    self.contents[object] = contents
  end
  return contents.keys, contents.values
end

---Returns the set of `rawget(object, key)`.
---@param object any
---@param key string|false|nil Any key if it is not a string.
---@return table? set
function PointsTo:get_field(object, key)
  local kind = get_kind(object)
  if not key or kind == "summary" then return (select(2, self:get_entries(object))) end
  if kind == "table" then return self:union(object.fields[key], object.fields[PointsTo.ANY_KEY]) end
  return kind == "real" and type(object) == "table" and PointsTo.to_set(rawget(object, key)) or nil
end

---@param object any
---@return table? set
function PointsTo.get_metatables(object)
  local kind = get_kind(object)
  if kind == "real" then return type(object) ~= "function" and PointsTo.to_set(getmetatable(object)) or nil end
  return kind == "table" and object.metatable or nil
end

---Returns the real objects that the members of `set` are, or that models among them hold.
---@param set table
---@return table<any, true>
---@return integer step_count
function PointsTo.get_real_objects(set)
  local real, visited, step_count = {}, {}, 0
  local function visit(members)
    for object in next, members do
      local kind = get_kind(object)
      step_count = step_count + 1
      if kind == "real" then
        real[object] = true
      elseif not visited[object] then
        visited[object] = true
        if kind == "summary" then visit(object.origins) end
        for _, field in next, kind == "table" and object.fields or {} do visit(field) end
      end
    end
  end
  visit(set)
  return real, step_count
end

return PointsTo
