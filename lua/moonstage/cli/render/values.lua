-- Formats the results of a prompt's entries: as Lua literals where possible, wrapped to a width, and truncated.
local core = require "moonstage.core"
local KEYWORDS = require "moonstage.cli.keywords"
local style = require "moonstage.cli.render.style"
local text = require "moonstage.util.text"

local values = {}

local MAX_DEPTH, MAX_FIELDS, MAX_VALUES, MAX_STRING_BYTES = 6, 100, 2000, 10000
local COLOURS = { number = "yellow", boolean = "yellow", ["nil"] = "dim" }
local KEY_ORDER = { number = 1, string = 2, boolean = 3 }

---@class moonstage.FormatOptions
---@field use_colour? boolean
---@field width? integer

---@class moonstage.FormatState
---@field paint moonstage.Paint
---@field width integer
---@field remaining_values integer How many more values may be formatted.
---@field ancestors table<table, boolean> The tables being formatted, for cycle detection.

---@param a any
---@param b any
---@return boolean
local function compare_keys(a, b)
  local first, second = KEY_ORDER[type(a)] or 4, KEY_ORDER[type(b)] or 4
  if first ~= second then return first < second end
  return first <= 2 and a < b
end

---@param value any
---@return string? text Nil unless the value has a `__tostring` that succeeds.
local function call_tostring(value)
  local meta = debug.getmetatable(value)
  if not (meta and rawget(meta, "__tostring")) then return nil end
  local ok, printed = pcall(tostring, value)
  return ok and text.printable_lines(printed) or nil
end

local format_value

---@param state moonstage.FormatState
---@param t table
---@param depth integer
---@return string[] fields
---@return boolean is_list
local function format_fields(state, t, depth)
  local length, keys, fields = 0, {}, {}
  while rawget(t, length + 1) ~= nil do length = length + 1 end
  for key in next, t do
    if type(key) ~= "number" or key < 1 or key > length or key % 1 ~= 0 then keys[#keys + 1] = key end
  end
  table.sort(keys, compare_keys)
  for i = 1, length + #keys do
    if i > MAX_FIELDS or state.remaining_values <= 0 then
      fields[i] = state.paint("dim", ("... %d more"):format(length + #keys - i + 1))
      break
    end
    local key, label = i, ""
    if i > length then
      key = keys[i - length]
      local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$") and not KEYWORDS[key]
      label = (is_name and key or "[" .. format_value(state, key, MAX_DEPTH) .. "]") .. " = "
    end
    fields[i] = label .. format_value(state, rawget(t, key), depth + 1)
  end
  return fields, #keys == 0
end

---@param state moonstage.FormatState
---@param t table
---@param depth integer
---@return string
local function format_table(state, t, depth)
  if next(t) == nil then return "{}" end
  if state.ancestors[t] then return state.paint("dim", "<cycle>") end
  if depth >= MAX_DEPTH then return state.paint("dim", "{...}") end
  state.ancestors[t] = true
  local fields, is_list = format_fields(state, t, depth)
  state.ancestors[t] = nil
  local available_width, flat = state.width - 2 * depth - 12, table.concat(fields, ", ")
  local is_multiline = flat:find("\n", 1, true)
  if not is_multiline and style.get_width(flat) <= available_width then return "{ " .. flat .. " }" end
  local lines = {}
  for _, field in ipairs(fields) do
    local extended = is_list and not is_multiline and #lines > 0 and lines[#lines] .. ", " .. field
    if extended and style.get_width(extended) <= available_width then
      lines[#lines] = extended
    else
      lines[#lines + 1] = field
    end
  end
  return "{\n  " .. table.concat(lines, ",\n"):gsub("\n", "\n  ") .. "\n}"
end

---@param state moonstage.FormatState
---@param value any
---@param depth integer
---@return string
function format_value(state, value, depth)
  local kind, paint = type(value), state.paint
  state.remaining_values = state.remaining_values - 1
  if kind == "string" then
    local quoted = paint("green", '"' .. text.printable((value:sub(1, MAX_STRING_BYTES):gsub('["\\]', "\\%0"))) .. '"')
    return #value <= MAX_STRING_BYTES and quoted or quoted .. paint("dim", ("... %d bytes in total"):format(#value))
  elseif COLOURS[kind] then
    return paint(COLOURS[kind], tostring(value))
  elseif core.is_ref(value) then
    return paint("cyan", "<actor " .. text.printable(value) .. ">")
  elseif kind == "function" then
    local code = debug.getinfo(value, "S")
    local location = code.what == "C" and "" or (" %s:%d"):format(code.short_src:match("[^/]*$"), code.linedefined)
    return paint("magenta", "<function" .. text.printable(location) .. ">")
  end
  return call_tostring(value) or kind == "table" and format_table(state, value, depth)
    or paint("magenta", "<" .. text.printable(value) .. ">")
end

---@param results { n: integer, [integer]: any }
---@param format_options moonstage.FormatOptions
---@return string? text Nil for no values.
function values.format(results, format_options)
  local state = {
    paint = style.create_painter(format_options.use_colour), width = format_options.width or 100,
    remaining_values = MAX_VALUES, ancestors = {},
  }
  local parts = {}
  for i = 1, math.min(results.n, MAX_VALUES) do parts[i] = format_value(state, results[i], 0) end
  if results.n > MAX_VALUES then parts[#parts + 1] = ("... %d more"):format(results.n - MAX_VALUES) end
  return parts[1] and table.concat(parts, "  ")
end

return values
