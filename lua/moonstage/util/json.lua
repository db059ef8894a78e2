-- JSON encoding and decoding, on the Jansson binding in lua/modules/json.
local native = require "moonstage.json"
local text = require "moonstage.util.text"

local json = {}

---@param value any
---@return string
local function to_utf8(value) return text.utf8(tostring(value)) end

---@param character string An ASCII character or a C1 control character, in UTF-8.
---@return string
local function escape_character(character) return ("\\u%04X"):format(character:byte(-1)) end

---Returns compact JSON with sorted keys. A table without string keys is an array, and bytes that are not UTF-8 become
---the text `\xFF`. `<` and control characters are escaped, so the result is safe in an HTML script element and on a
---terminal.
---@param value any
---@return string
function json.encode(value)
  return (native.encode(value, to_utf8):gsub("[<\127]", escape_character):gsub("\194[\128-\159]", escape_character))
end

---Parses JSON, in which null becomes nil. Raises an error for invalid input.
---@type fun(source: string): any
json.decode = native.decode

return json
