-- Argument checks. A failed check raises a usage error at the line of the user's code that called the library.
-- `name` is how the message refers to the value, as in "ms.lookup: seconds".
local core = require "moonstage.core"

local check = {}

local MAX_SHOWN_BYTES, MAX_INT32 = 40, 2 ^ 31 - 1

---Raises a usage error.
---@param format string
---@param ... any
---@return any never
function check.fail(format, ...)
  core.raise_usage_error(format:format(...))
end

---Formats a value for an error message.
---@param value any
---@return string
function check.format_value(value)
  local value_type = type(value)
  if value_type == "string" then
    return ("%q"):format(#value > MAX_SHOWN_BYTES and value:sub(1, MAX_SHOWN_BYTES) .. "..." or value)
  elseif value_type == "nil" or value_type == "number" or value_type == "boolean" then
    return tostring(value)
  end
  return core.is_ref(value) and "a ref" or "a " .. value_type
end

---Raises "<name> must be <expected>, got <value>".
---@param name string
---@param expected string
---@param value any
function check.fail_mismatch(name, expected, value)
  check.fail("%s must be %s, got %s", name, expected, check.format_value(value))
end

---@param name string
---@param value any
---@param expected_type type
function check.type(name, value, expected_type)
  if type(value) ~= expected_type then check.fail_mismatch(name, "a " .. expected_type, value) end
end

---@param name string
---@param value any
function check.ref(name, value)
  if not core.is_ref(value) then check.fail_mismatch(name, "a ref", value) end
end

---Checks that a method's `self` is an instance of `class`.
---@param method_name string
---@param self any
---@param class table
function check.method_call(method_name, self, class)
  if getmetatable(self) ~= class then
    check.fail("%s: call it with a colon, got %s", method_name, check.format_value(self))
  end
end

---@param name string
---@param value any Seconds; `math.huge` means no limit.
function check.duration(name, value)
  if type(value) ~= "number" or value ~= value or value < 0 then
    check.fail_mismatch(name, "a number of seconds, 0 or more", value)
  end
end

---@param name string
---@param value any
function check.positive_number(name, value)
  if type(value) ~= "number" or not (value > 0 and value < math.huge) then
    check.fail_mismatch(name, "a finite number above 0", value)
  end
end

---@param name string
---@param value any
---@param min integer
---@param max? number 2^31 - 1 by default.
function check.integer(name, value, min, max)
  max = max or MAX_INT32
  if type(value) ~= "number" or value % 1 ~= 0 or value < min or value > max then
    check.fail_mismatch(name, ("a whole number from %d to %.0f"):format(min, max), value)
  end
end

---Checks for a string with no zero byte.
---@param name string
---@param value any
---@return string value
function check.c_string(name, value)
  check.type(name, value, "string")
  if value:find("%z") then check.fail("%s has a zero byte", name) end
  return value
end

---Checks for a string or a list of strings, and splits each at commas, semicolons and white space.
---@param name string
---@param value any
---@return string[] items Without duplicates.
function check.string_list(name, value)
  local items, seen = {}, {}
  if type(value) ~= "table" and type(value) ~= "string" then check.fail_mismatch(name, "a list of strings", value) end
  local parts = type(value) == "table" and value or { value }
  for key in pairs(parts) do
    local is_list_index = key == 1 or type(key) == "number" and parts[key - 1] ~= nil
    if not is_list_index then check.fail("%s must be a list of strings", name) end
  end
  for i, part in ipairs(parts) do
    for item in check.c_string(("%s[%d]"):format(name, i), part):gmatch("[^%s,;]+") do
      if not seen[item] then items[#items + 1], seen[item] = item, true end
    end
  end
  return items
end

---Returns the Damerau-Levenshtein distance, in which a transposition of adjacent bytes is one edit.
---@param a string
---@param b string
---@return integer
local function get_edit_distance(a, b)
  local rows = { [0] = {} }
  for j = 0, #b do rows[0][j] = j end
  for i = 1, #a do
    local row, above = { [0] = i }, rows[i - 1]
    for j = 1, #b do
      local cost = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + cost)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
      end
    end
    rows[i] = row
  end
  return rows[#a][#b]
end

---Returns the part of an error message that suggests a replacement for a name that is not a key of `known_names`.
---@param unknown_name any
---@param known_names table<string, any>
---@return string
function check.suggest_name(unknown_name, known_names)
  local names = {}
  for name in pairs(known_names) do names[#names + 1] = name end
  table.sort(names)
  local input = tostring(unknown_name):sub(1, MAX_SHOWN_BYTES):lower()
  local nearest_name, min_distance = nil, math.huge
  for _, name in ipairs(names) do
    local distance = get_edit_distance(input, name)
    if distance < min_distance then nearest_name, min_distance = name, distance end
  end
  local suggestion = ("did you mean '%s'?"):format(tostring(nearest_name))
  if min_distance <= 2 then return suggestion end
  if min_distance > #input * 0.6 then return "use one of: " .. table.concat(names, ", ") end
  return ("%s (one of: %s)"):format(suggestion, table.concat(names, ", "))
end

---Checks that `value` is a key of `choices`.
---@generic T
---@param name string
---@param value any
---@param choices table<string, T>
---@return T choice `choices[value]`.
function check.choice(name, value, choices)
  if choices[value] == nil then
    check.fail("%s cannot be %s; %s", name, check.format_value(value), check.suggest_name(value, choices))
  end
  return choices[value]
end

return check
