-- Makes `ffi.cdef` work across VMs on LuaJIT. Each worker repeats the script's declarations, and
-- ignores a text that it has already declared: every instance and restart of a behaviour runs it again.
local core = require "moonstage.core"
local ffi = require "ffi"

local ffi_declarations = {}

---With a sequence number, the entry of the module table that returns the arguments of one call.
local ENTRY_PREFIX = "moonstage.$cdef."

local original_cdef = ffi.cdef
local declaration_count = 0
---@type table<string, boolean> By the result of `format_arguments`.
local declared = {}

---@param ... any
---@return string? source Nil if some argument is a ctype, which has no equivalent in another VM.
local function format_arguments(...)
  local parts = {}
  for i = 1, select("#", ...) do
    local argument = select(i, ...)
    if type(argument) ~= "string" and type(argument) ~= "number" then return nil end
    parts[i] = type(argument) == "string" and ("%q"):format(argument) or tostring(argument)
  end
  return table.concat(parts, ",")
end

---@param ... any
local function declare(...)
  local arguments = format_arguments(...)
  if declared[arguments] and not core.is_host then return end
  local ok, err = pcall(original_cdef, ...)
  if not ok then error(err, 2) end
  if not arguments or declared[arguments] then return end
  declared[arguments] = true
  if not core.is_host then return end
  declaration_count = declaration_count + 1
  core.set_module_loader(ENTRY_PREFIX .. declaration_count, assert(load("return " .. arguments)))
  core.publish_script_state()
end

---In a worker: repeats the script's declarations that are new.
function ffi_declarations.apply_script_declarations()
  while true do
    local get_arguments = core.get_module_loader(ENTRY_PREFIX .. declaration_count + 1)
    if not get_arguments then return end
    declaration_count = declaration_count + 1
    -- This fails only where an actor has declared the same name first, and then that declaration stays.
    pcall(declare, get_arguments())
  end
end

function ffi_declarations.set_up()
  core.exports[original_cdef], core.exports[declare] = "rffi\0cdef", "rffi\0cdef"
  rawset(ffi, "cdef", declare)
end

return ffi_declarations
