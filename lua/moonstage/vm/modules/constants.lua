-- Compares a module's tables with their state at the end of the load, and with received copies.
-- Both comparisons stop at values that are always sent by name.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local constants = {}

local exported, next, type, rawequal = core.exports, compat.raw_next, type, rawequal
local getmetatable, getinfo = debug.getmetatable, debug.getinfo

---@type table<table, number> The hash of each table's own fields and metatable.
local recorded_hashes = setmetatable({}, { __mode = "k" })

---A module's lookup table may be large, and captured by every actor. So the comparisons for the
---captures of one table may read this many fields in all, and this many more for each capture.
local INITIAL_FIELD_BUDGET, FIELD_BUDGET_PER_CAPTURE = 1000000, 250

---@type table<table, { field_budget: integer, is_unmodified: boolean }>
local capture_checks = setmetatable({}, { __mode = "k" })

---Records the current state of `root`, and of the tables under it that have no record yet.
---@param root table
function constants.record_contents(root)
  recorded_hashes[root] = nil
  core.record_hashes(root, recorded_hashes)
end

---@param root table
---@return boolean
function constants.is_unmodified(root) return (core.compare_hashes(root, recorded_hashes)) end

---As `is_unmodified`, in amortized constant time: it repeats its last result while the budget is used up.
---@param root table
---@return boolean
function constants.is_capture_unmodified(root)
  local check = capture_checks[root] or { field_budget = INITIAL_FIELD_BUDGET }
  capture_checks[root], check.field_budget = check, check.field_budget + FIELD_BUDGET_PER_CAPTURE
  if check.field_budget > 0 then
    local is_unmodified, field_count = core.compare_hashes(root, recorded_hashes)
    check.is_unmodified, check.field_budget = is_unmodified, check.field_budget - field_count
  end
  return check.is_unmodified
end

---@param own any
---@param copy any Not `own` itself, and not a table.
---@return boolean
local function is_equivalent(own, copy)
  if type(own) == "number" then return own ~= own and copy ~= copy end
  if type(own) ~= "function" or type(copy) ~= "function" or exported[copy] then return false end
  local own_info, copy_info = getinfo(own, "S"), getinfo(copy, "S")
  return own_info.source == copy_info.source and own_info.linedefined == copy_info.linedefined
end

---@param own_root table
---@param copy_root table
---@return boolean
function constants.has_equal_contents(own_root, copy_root)
  local originals, queue = { [copy_root] = own_root }, { copy_root }

  local function match_values(own, copy)
    if rawequal(own, copy) then return true end
    if type(copy) ~= "table" then return is_equivalent(own, copy) end
    if type(own) ~= "table" or exported[copy] then return false end
    if not originals[copy] then originals[copy], queue[#queue + 1] = own, copy end
    return rawequal(originals[copy], own)
  end

  for _, copy in ipairs(queue) do
    local own = originals[copy]
    if not match_values(getmetatable(own), getmetatable(copy)) then return false end
    for key, value in next, own do
      if not match_values(value, rawget(copy, key)) then return false end
    end
    for key in next, copy do
      if rawget(own, key) == nil then return false end
    end
  end
  return true
end

return constants
