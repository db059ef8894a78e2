-- Generates a Lua function for each message shape that recurs, for LuaJIT's fast path. Such a constructor fills a copy
-- of a table template, so it neither hashes keys nor interns them. ffi_calls.c describes the format of a shape.
local ffi = require "ffi"

local constructors = {}

-- Tables with arbitrary keys have an unbounded number of shapes, so the counts are limited.
local MIN_OCCURRENCES, MAX_TRACKED_SHAPES, MAX_CONSTRUCTORS = 20, 1000, 200

-- For each type letter, the expression that reads a value; @ stands for its index in the view.
local READ_EXPRESSIONS = {
  ["-"] = "nil",
  n = "numbers[@]",
  s = "(to_string(strings[@], sizes[@]))",
  b = "(read_value(@))",
  r = "(read_value(@))",
}

---@type table<string, integer>
local occurrences = {}
local tracked_count, constructor_count = 0, 0

---@param shape string
---@return string
local function generate_source(shape)
  local parts, view_index, offset = {}, tonumber(shape:sub(1, 1)), 2
  while offset <= #shape do
    local letter = shape:sub(offset, offset)
    if letter == "." then
      local size = shape:byte(offset + 1)
      parts[#parts + 1] = ("[%q] = "):format(shape:sub(offset + 2, offset + 1 + size))
      offset = offset + 1 + size
    elseif letter == "{" then
      parts[#parts + 1] = "{"
    elseif letter == "}" then
      parts[#parts + 1] = "}, "
    else
      parts[#parts + 1] = READ_EXPRESSIONS[letter]:gsub("@", tostring(view_index)) .. ", "
      view_index = view_index + 1
    end
    offset = offset + 1
  end
  return ("local numbers, strings, sizes, read_value, to_string = ... return function() return %s end")
    :format(table.concat(parts):sub(1, -3))
end

---Counts an occurrence of `shape`. From MIN_OCCURRENCES on, adds its constructor to `cache` and returns it.
---@param cache table<string, function>
---@param shape string
---@param view any
---@param read_value fun(view_index: integer): any
---@return function?
function constructors.record_shape(cache, shape, view, read_value)
  if constructor_count == MAX_CONSTRUCTORS then return nil end
  if not occurrences[shape] then
    if tracked_count == MAX_TRACKED_SHAPES then occurrences, tracked_count = {}, 0 end
    tracked_count = tracked_count + 1
  end
  occurrences[shape] = (occurrences[shape] or 0) + 1
  if occurrences[shape] < MIN_OCCURRENCES then return nil end
  constructor_count = constructor_count + 1
  local factory = assert(load(generate_source(shape), debug.getinfo(1, "S").source))
  cache[shape] = factory(view.numbers, view.strings, view.sizes, read_value, ffi.string)
  return cache[shape]
end

return constructors
