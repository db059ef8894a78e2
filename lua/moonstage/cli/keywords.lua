-- The set of Lua's reserved words.

---@type table<string, boolean>
local KEYWORDS = {}

for keyword in ([[and break do else elseif end false for function goto if in local nil not or repeat return then true
  until while]]):gmatch("%S+") do KEYWORDS[keyword] = true end

return KEYWORDS
