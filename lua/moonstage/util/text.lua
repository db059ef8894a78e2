-- Escapes arbitrary bytes for display. Actor names and messages come from users, and may contain anything.
local text = {}

local SHORT_ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

---@param bytes string
---@return string
local function escape_bytes(bytes)
  return SHORT_ESCAPES[bytes] or (bytes:gsub(".", function(byte) return ("\\x%02X"):format(byte:byte()) end))
end

---@param sequence string A non-ASCII byte, and the continuation bytes after it.
---@return string
local function escape_invalid_utf8(sequence)
  local is_utf8 = require("moonstage.json").is_utf8
  for size = 2, math.min(#sequence, 4) do
    if is_utf8(sequence:sub(1, size)) then return sequence:sub(1, size) .. escape_bytes(sequence:sub(size + 1)) end
  end
  return escape_bytes(sequence)
end

---Escapes the bytes that are not valid UTF-8, as in `\xFF`.
---@param bytes string
---@return string
function text.utf8(bytes)
  return (bytes:gsub("[\128-\255][\128-\191]*", escape_invalid_utf8))
end

---Escapes invalid UTF-8, control characters and bidirectional formatting characters.
---@param value any
---@return string
function text.printable(value)
  return (text.utf8(tostring(value)):gsub("[%z\1-\31\127]", escape_bytes):gsub("\194[\128-\159]", escape_bytes)
    :gsub("\226\128[\168-\174]", escape_bytes):gsub("\226\129[\166-\169]", escape_bytes))
end

---Like `printable`, but keeps newlines and tabs.
---@param value any
---@return string
function text.printable_lines(value)
  return (tostring(value):gsub("[^\n\t]+", text.printable))
end

---Removes a leading UTF-8 byte order mark.
---@param contents string
---@return string
function text.strip_bom(contents)
  return (contents:gsub("^\239\187\191", ""))
end

return text
