-- The differences between Lua 5.4 and LuaJIT.
local compat = {}

local globals = _G --[[@as table<string, any>]]
local tables = table --[[@as table<string, any>]]

---@type boolean
compat.is_luajit = _VERSION == "Lua 5.1"

---@type fun(list: table, first?: integer, last?: integer): ...
compat.unpack = tables["unpack"] or globals["unpack"]

---The interpreter's `next`. In a simulated node the global is replaced by a slower one that sorts the keys.
compat.raw_next = next

---Use it rather than `select(i, ...)` in a loop, which LuaJIT 2.1 can compile wrongly.
---@param ... any
---@return { n: integer, [integer]: any }
function compat.pack(...)
  return { n = select("#", ...), ... }
end

return compat
