-- Sets up a VM: installs the Lua functions that the binding calls, and replaces standard globals.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local wait = require "moonstage.vm.wait"

local setup = {}

---The values of the C API's log levels.
setup.LOG_LEVELS = { debug = 0, info = 1, warn = 2, error = 3, off = 4 }

local STANDARD_GLOBALS = [[
  _G _VERSION assert bit collectgarbage coroutine debug dofile error gcinfo getfenv getmetatable io
  ipairs jit load loadfile loadstring math module newproxy next os package pairs pcall print rawequal
  rawget rawlen rawset require select setfenv setmetatable string table tonumber tostring type unpack
  utf8 warn xpcall]]

local helpers = core.helpers

function helpers.get_unsafe_preemption_reason(stack, coroutines)
  return require("moonstage.vm.preemption.policy").get_unsafe_reason(stack, coroutines)
end

function helpers.log_warning(message) core.log(setup.LOG_LEVELS.warn, message) end

---Runs an actor's stop hooks, newest first. An error in one is logged, and the others still run.
---@async
function helpers.run_hooks(hooks, reason)
  for i = #hooks, 1, -1 do
    local ok, err = xpcall(hooks[i], core.record_traceback, reason)
    if not ok then
      local _, text = pcall(tostring, err)
      local report = ("its stop hook failed: %s\n%s"):format(text, core.get_traceback(err) or "")
      core.log(setup.LOG_LEVELS.error, report)
    end
  end
end

---@param value any
---@return boolean
local function is_built_in(value)
  return type(value) ~= "function" or not core.get_function_source(value)
end

---Replaces `print`, so that concurrent lines do not interleave; `warn`, so that it works in actors; and `os.exit`, so
---that it shuts the system down first.
local function replace_globals()
  local exit, begin_exit = os.exit, wait.on(core.begin_exit)
  -- A function that captured an original receives the replacement when it is sent to another VM.
  if is_built_in(print) then
    core.exports[print] = "r_G\0print"
    rawset(_G, "print", core.print)
  end
  local original_warn = rawget(_G, "warn")
  if not compat.is_luajit and original_warn and is_built_in(original_warn) then
    core.exports[original_warn] = "r_G\0warn"
    rawset(_G, "warn", core.set_up_warnings(original_warn))
  end
  core.exports[exit] = "ros\0exit"
  rawset(os, "exit", function(code, close) exit(begin_exit(code), close) end)
  core.exports[os.exit] = core.exports[exit]
end

---Replaces `os.execute`, so that SIGINT is not lost while a command runs.
local function replace_execute()
  local original = rawget(os, "execute")
  if not original or not is_built_in(original) then return end
  -- LuaJIT has Lua 5.2's results only in the builds that also have `rawlen`.
  local builtin_rawlen = rawget(_G, "rawlen")
  rawset(os, "execute", core.create_execute(not (builtin_rawlen and is_built_in(builtin_rawlen))))
  core.exports[original] = "ros\0execute"
  core.exports[os.execute] = core.exports[original]
end

---@param source_prefix string The common prefix of the library's chunk names.
function setup.set_up(source_prefix)
  if helpers.ready then return end
  helpers.ready = true
  core.set_up(source_prefix, compat.is_luajit and require("moonstage.vm.luajit.fast_path").run_dispatch_loop or nil)
  replace_globals()
  replace_execute()
  if not core.is_host then require("moonstage.vm.worker_vm").set_up() end
  for name in STANDARD_GLOBALS:gmatch("%S+") do
    local value = rawget(_G, name)
    if not core.is_host or is_built_in(value) then core.standard[name] = value end
  end
  core.EnvironmentMeta.__index = _G
  if core.is_host then core.EnvironmentMeta.__newindex = _G end
  require("moonstage.vm.modules.module_helpers").set_up()
end

return setup
