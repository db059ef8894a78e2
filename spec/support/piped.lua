-- Runs Lua in a child process of moonstage.io, whose pipes a spec can read and write.
local process = require "spec.support.process"
local sys = require "moonstage.io"

local piped = {}

---@param arguments string The interpreter's arguments, as shell text in which `$0` is `argument`.
function piped.lua(arguments, argument)
  return sys.spawn {
    "sh", "-c", ("exec %s %s"):format(process.get_interpreter(), arguments), argument or "sh",
    env = { LUA_PATH = package.path, LUA_PATH_5_4 = false, LUA_CPATH = package.cpath, LUA_CPATH_5_4 = false },
  }
end

---Starts a script with the locals `ms`, `sys` (moonstage.io) and `say` (`print` followed by a
---flush).
function piped.script(source, redirect)
  return piped.lua('-e "$0" /dev/null ' .. (redirect or ""),
    'local ms, sys = require "moonstage", require "moonstage.io"; '
    .. "local function say(...) print(...) io.stdout:flush() end " .. source)
end

return piped
