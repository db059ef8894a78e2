-- Temporary module files for specs. Actors must not capture it.
local process = require "spec.support.process"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

local modules = {}

---Every call of `run_in_new_vm(f, ...)` uses a VM that has loaded nothing yet.
local PRELUDE = [[
  local directory = %q
  package.path = directory .. "/?.lua;" .. package.path
  local function write_file(name, text)
    local file = assert(io.open(directory .. "/" .. name, "w"))
    file:write(text)
    file:close()
  end
  local function spawn_in_new_vm()
    return require("moonstage").spawn { require("spec.support.actors").test_actor, isolated = true }
  end
  local function run_in_new_vm(f, ...) return spawn_in_new_vm():ask_within(600, "call", f, ...) end
]]

---Runs a script that has the definitions of PRELUDE, and has not required moonstage yet.
---@param files table<string, string> Contents by file name, for a temporary directory on its `package.path`.
---@param source string
---@return string stdout
function modules.run_script(files, source)
  local directory = shell.run("mktemp -d"):match("[^\n]+")
  for name, text in pairs(files) do
    local file = assert(io.open(directory .. "/" .. name, "w"))
    file:write(text)
    file:close()
  end
  local ok, result = pcall(suite.finish, process.start(PRELUDE:format(directory) .. source))
  shell.run("rm -r " .. shell.quote(directory))
  if not ok then error(result, 0) end
  return result.stdout
end

return modules
