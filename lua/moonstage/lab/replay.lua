-- Makes a simulated run replayable. In each VM of a simulated node, it replaces the standard functions that are
-- nondeterministic (table order, sorting, clocks) or that affect the whole process (exit). The lab's prompt uses
-- `order_tables` too.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local native = core.lab_functions()

local replay = {}

local raw_next, rawget, type, sort, getmetatable = next, rawget, type, table.sort, debug.getmetatable

---Orders keys by class (numbers, strings, booleans, refs, others) and then by rank. Keys of the last class can only be
---ordered by address.
---@param key any
---@return integer class
---@return string|number rank
local function get_sort_key(key)
  local kind = type(key)
  if kind == "number" then return 1, key end
  if kind == "string" then return 2, key end
  if kind == "boolean" then return 3, key and 1 or 0 end
  local rank = native.get_ref_sort_key(key)
  return rank and 4 or 5, rank or ("%p"):format(key)
end

---@return boolean
local function precedes(a, b)
  local class_a, rank_a = get_sort_key(a)
  local class_b, rank_b = get_sort_key(b)
  if class_a ~= class_b then return class_a < class_b end
  return rank_a < rank_b
end

---@param t table
---@param extra_key? any A key to include although its value is now nil.
---@return any[]
local function get_sorted_keys(t, extra_key)
  local keys, count = { extra_key }, extra_key == nil and 0 or 1
  local kind, has_mixed_types = extra_key ~= nil and type(extra_key), false
  for key in raw_next, t do
    count = count + 1
    keys[count] = key
    kind = kind or type(key)
    has_mixed_types = has_mixed_types or type(key) ~= kind
  end
  if has_mixed_types or kind ~= "string" and kind ~= "number" then sort(keys, precedes) else sort(keys) end
  return keys
end

---@type table<table, { keys: any[], indexes: table<any, integer> }> The state of each traversal in progress.
local traversals = setmetatable({}, { __mode = "k" })

---@param call_name string
---@param t any
local function check_table(call_name, t)
  if type(t) ~= "table" then
    error(("bad argument #1 to '%s' (table expected, got %s)"):format(call_name, type(t)), 3)
  end
end

---A replacement for `next` that iterates in sorted order.
---@param t table
---@param key? any
---@return any key, any value
local function ordered_next(t, key)
  check_table("next", t)
  if key == nil then
    traversals[t] = nil
    for candidate in raw_next, t do
      if key == nil or precedes(candidate, key) then key = candidate end
    end
    if key == nil then return nil end
    return key, rawget(t, key)
  end
  local traversal = traversals[t]
  if not (traversal and traversal.indexes[key]) then
    traversal = { keys = get_sorted_keys(t, rawget(t, key) == nil and key or nil), indexes = {} }
    for index, candidate in ipairs(traversal.keys) do traversal.indexes[candidate] = index end
    traversals[t] = traversal
  end
  local keys = traversal.keys
  for index = traversal.indexes[key] + 1, #keys do
    local value = rawget(t, keys[index])
    if value ~= nil then return keys[index], value end
  end
  traversals[t] = nil
  return nil
end

local raw_pairs = pairs

---A replacement for `pairs` that iterates in sorted order.
---@param t table
---@return function, table, nil
local function ordered_pairs(t)
  local meta = getmetatable(t)
  if meta and not compat.is_luajit and rawget(meta, "__pairs") then return raw_pairs(t) end
  check_table("pairs", t)
  local keys, index, last = get_sorted_keys(t), 0, nil
  return function(state, key)
    if not rawequal(state, t) or not rawequal(key, last) then return ordered_next(state, key) end
    while index < #keys do
      index = index + 1
      local value = rawget(t, keys[index])
      if value ~= nil then
        last = keys[index]
        return last, value
      end
    end
    return nil
  end, t, nil
end

---For longer lists, Lua 5.4's `table.sort` uses the real clock to choose pivots.
local MAX_NATIVE_SORT_LENGTH = 100

---A deterministic `table.sort`. Long lists are sorted stably, so that the choice of pivots cannot affect the result.
---@param list any[]
---@param less_than? fun(a: any, b: any): any
local function deterministic_sort(list, less_than)
  if type(list) ~= "table" or #list <= MAX_NATIVE_SORT_LENGTH then return sort(list, less_than) end
  less_than = less_than or function(a, b) return a < b end
  local items, indexes = {}, {}
  for i = 1, #list do items[i], indexes[i] = list[i], i end
  sort(indexes, function(i, j)
    if i < j then return not less_than(items[j], items[i]) end
    return i > j and less_than(items[i], items[j])
  end)
  for i, index in ipairs(indexes) do list[i] = items[index] end
end

local function replace_clocks()
  local time, date, randomseed = os.time, os.date, math.randomseed --[[@as function]]
  rawset(os, "time", function(fields) return fields == nil and native.wall_clock() or time(fields) end)
  rawset(os, "date", function(format, timestamp) return date(format, timestamp or native.wall_clock()) end)
  rawset(os, "clock", function() return core.now() end)
  rawset(math, "randomseed", function(seed, ...) return randomseed(seed or math.floor(core.random() * 2 ^ 53), ...) end)
end

local function replace_exits()
  local function request_exit(code, seconds) require("moonstage.lab.node").report("exit", code, seconds) end
  core.shutdown = function(seconds)
    if seconds ~= nil then require("moonstage.util.check").duration("ms.shutdown: seconds", seconds) end
    request_exit(0, seconds)
  end
  rawset(os, "exit", function(code)
    request_exit(code == false and 1 or tonumber(code) or 0)
    require("moonstage.actor.api").receive("$lab.never")
  end)
end

---Replaces a standard function. The original and the replacement get the same export path, so a function that is sent
---to another VM binds to whichever of them that VM uses.
---@param library string
---@param name string
---@param replacement function
local function replace_function(library, name, replacement)
  local fields, path = package.loaded[library], "r" .. library .. "\0" .. name
  core.exports[fields[name]], core.exports[replacement] = path, path
  if library == "_G" then core.standard[name] = replacement end
  rawset(fields, name, replacement)
end

---Makes `pairs`, `next` and `table.sort` deterministic.
function replay.order_tables()
  replace_function("_G", "next", ordered_next)
  replace_function("_G", "pairs", ordered_pairs)
  if not compat.is_luajit then replace_function("table", "sort", deterministic_sort) end
end

---Called when a VM of a simulated node is created.
function replay.set_up()
  replay.order_tables()
  replace_clocks()
  replace_exits()
end

return replay
