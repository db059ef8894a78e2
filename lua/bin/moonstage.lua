#!/usr/bin/env lua
-- The executable of the `moonstage` command.

-- LuaRocks treats LuaJIT as Lua 5.1, so its launcher may run this under PUC Lua 5.1. In that case, switch to LuaJIT.
if _VERSION == "Lua 5.1" and not rawget(_G, "jit") then
  local first = 0
  while arg[first - 1] do first = first - 1 end
  local err = require("moonstage.terminal").exec("luajit", rawget(_G, "unpack")(arg, first + 1, #arg))
  io.stderr:write("moonstage: this rock is for LuaJIT, and luajit cannot be run: ", err, "\n")
  os.exit(1)
end

-- A tail call, so that errors are not attributed to this file.
return require("moonstage.cli.main").main(arg)
