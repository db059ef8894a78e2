-- What the name of a module's field or variable suggests about its table, for tables whose contents are ambiguous.
local key_names = {}

---@param words string
---@return table<string, true>
local function create_word_set(words)
  local set = {}
  for word in words:gmatch("%S+") do set[word] = true end
  return set
end

local SENTINEL_NAMES = create_word_set [[
  absent deleted eof marker missing nil none nothing null removed sentinel tombstone undefined unset]]
local DATA_WORDS = create_word_set [[
  buffer cache children config context data db history index list log map memo queue registry set stack state store]]

---@param key any
---@return boolean
function key_names.is_constant_name(key)
  return type(key) == "string" and (key:find("^_*%u[%u%d_]*$") or SENTINEL_NAMES[key:lower()]) and true or false
end

---Whether the last word of `key` is a plural, or names a container.
---@param key any
---@return boolean
function key_names.is_data_name(key)
  if type(key) ~= "string" or key:find("^no[_%u]") then return false end
  local word = (key:match("%u?%l+$") or ""):lower()
  return DATA_WORDS[word] or word:find(".[^su]s$") ~= nil
end

---@param key string A constant's name.
---@return boolean
function key_names.is_initial_value_name(key)
  return (key:find("^DEFAULT[S_]") or key:find("^INITIAL_")) ~= nil
end

return key_names
