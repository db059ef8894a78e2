-- Guards the globals of a worker VM. An actor's global would be shared with the other actors of that VM.
local check = require "moonstage.util.check"
local core = require "moonstage.core"

local globals = {}

local is_loading_module = core.is_loading_module

local function assign_global(_, name, value)
  if not is_loading_module() then
    check.fail("an actor cannot assign to the global '%s'; make it a local, or keep it in the actor's state",
      tostring(name))
  end
  rawset(_G, name, value)
end

function globals.install_guard()
  setmetatable(_G, { __newindex = assign_global })
  core.EnvironmentMeta.__newindex = assign_global
  -- `__newindex` of _G sees only new names. Code from `load` gets an empty environment, to see them all.
  rawset(_G, "load", core.wrap_load(load, setmetatable({}, core.EnvironmentMeta)))
end

return globals
