-- Serializes the declaration of a service to text, so that a repeated declaration can be compared with the first.
local core = require "moonstage.core"

local declaration = {}

local MAX_DEPTH, MAX_SHOWN_BYTES, MAX_TABLE_BYTES = 50, 80, 200

---Equal for values that are copies of each other. A function is identified by its position in the source.
---@param value any
---@param cache table<table, string> The text of each table that was visited.
---@param depth integer
---@return string text Without line breaks.
local function serialize(value, cache, depth)
  local value_type = type(value)
  if value_type == "string" then return (("%q"):format(value):gsub("\n", "n")) end
  if value_type == "number" then return ("%.17g"):format(value) end
  if value_type == "function" then
    local info = debug.getinfo(value, "S")
    return ("function at %s:%d"):format(info.short_src:gsub("%c", " "), info.linedefined)
  end
  if core.is_ref(value) then return ("ref %.0f"):format(core.get_ref_id(value)) end
  if value_type == "userdata" or value_type == "cdata" or value_type == "thread" then return value_type end
  if value_type ~= "table" then return tostring(value) end
  if cache[value] or depth > MAX_DEPTH then return cache[value] or "{...}" end
  cache[value] = "{...}"
  -- Fields are visited in key order, so that a cycle is cut at the same table in every copy.
  local keys, key_texts, fields = {}, {}, {}
  for key in next, value do keys[#keys + 1], key_texts[key] = key, serialize(key, cache, depth + 1) end
  table.sort(keys, function(left, right) return key_texts[left] < key_texts[right] end)
  for index, key in ipairs(keys) do
    fields[index] = ("[%s] = %s"):format(key_texts[key], serialize(rawget(value, key), cache, depth + 1))
  end
  table.sort(fields)
  local text = "{" .. table.concat(fields, ", ") .. "}"
  if #text > MAX_TABLE_BYTES then
    text = text:sub(1, MAX_SHOWN_BYTES) .. ("%02x"):rep(8):format(core.router_hash_routee(text):byte(1, 8))
  end
  cache[value] = text
  return text
end

---@param settings table<string, any> The behaviour, its arguments and the options, by the names that errors show.
---@return string text One line for each setting.
function declaration.encode(settings)
  local lines = {}
  for name, value in pairs(settings) do lines[#lines + 1] = name .. "\t" .. serialize(value, {}, 1) .. "\n" end
  table.sort(lines)
  return table.concat(lines)
end

---@param text string
---@param names table<string, boolean> Receives the name of each setting.
---@return table<string, string> settings
local function decode(text, names)
  local settings = {}
  for name, value in text:gmatch("([^\t]+)\t([^\n]*)\n") do settings[name], names[name] = value, true end
  return settings
end

---@param value? string
---@return string
local function format_setting(value)
  if not value then return "not set" end
  return #value > MAX_SHOWN_BYTES and value:sub(1, MAX_SHOWN_BYTES) .. "..." or value
end

---Lists the settings in which two encoded declarations differ.
---@param first string
---@param second string
---@return string differences
---@return boolean has_conflict False if `second` only omits settings.
function declaration.compare(first, second)
  local names, differences, has_conflict = {}, {}, false
  local before, after = decode(first, names), decode(second, names)
  for name in pairs(names) do
    if before[name] ~= after[name] then
      has_conflict = has_conflict or after[name] ~= nil
      differences[#differences + 1] = ("%s was %s and is now %s"):format(name, format_setting(before[name]),
        format_setting(after[name]))
    end
  end
  table.sort(differences)
  return table.concat(differences, "; "), has_conflict
end

return declaration
