-- `ms.configure`: validates the system's options and passes them to the binding.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local schema = require "moonstage.util.options"
local setup = require "moonstage.vm.setup"

---The options of `ms.configure`.
---@class moonstage.Config
---@field threads? integer Worker threads of the default dispatcher; one for each core by default.
---@field max_threads? integer The most threads that a dispatcher grows to while its threads are blocked.
---@field dispatchers? table<string, integer> Named thread pools, with the number of threads in each.
---@field log_level? "debug"|"info"|"warn"|"error"|"off" The lowest level that is logged; "info" by default.
---@field stop_timeout? number The time for an actor to stop, and again for its stop hooks; 5 s by default.
---@field shutdown_timeout? number For `os.exit`, signals and `ms.shutdown`; 5 s by default.
---@field max_actors? integer The limit on live actors; 20 million by default.
---@field max_mailbox_bytes? integer The limit for one mailbox; 256 MB by default.
---@field max_node_bytes? integer The limit for all messages; by default a quarter of the memory, up to 2 GB.
---@field max_vm_bytes? integer The limit for one VM's Lua heap; half of the memory by default.
---@field max_heap_bytes? integer The limit for all VMs' heaps; three quarters of the memory by default.
---@field preload? string[] Modules that every VM loads before it runs an actor.

local config = {}

local MAX_THREADS, MAX_DISPATCHERS, MAX_NAME_BYTES = 1024, 16, 31

---@param option_name string
---@param dispatchers any
---@return table list Alternating names and thread counts.
local function parse_dispatchers(option_name, dispatchers)
  check.type(option_name, dispatchers, "table")
  local names, list = {}, {}
  for name, threads in pairs(dispatchers) do
    if type(name) ~= "string" or #name > MAX_NAME_BYTES or name == "default" or name == "isolated" then
      check.fail("%s: %s cannot name a dispatcher; use a string of up to %d bytes, as in { db = 2 }",
        option_name, check.format_value(name), MAX_NAME_BYTES)
    end
    check.integer(option_name .. "." .. name, threads, 1, MAX_THREADS)
    names[#names + 1] = name
  end
  if #names > MAX_DISPATCHERS then
    check.fail("%s: there can be at most %d, got %d", option_name, MAX_DISPATCHERS, #names)
  end
  table.sort(names)
  for i, name in ipairs(names) do list[2 * i - 1], list[2 * i] = name, dispatchers[name] end
  return list
end

---@param option_name string
---@param names any
---@return string lines Each name and a newline.
local function format_module_names(option_name, names)
  check.type(option_name, names, "table")
  local lines = {}
  for i, name in ipairs(names) do
    if type(name) ~= "string" or not name:find("^%C+$") then
      check.fail_mismatch(("%s[%d]"):format(option_name, i), "a module name", name)
    end
    lines[i] = name .. "\n"
  end
  for key in pairs(names) do
    if not lines[key] then check.fail("%s must be a list of module names", option_name) end
  end
  return table.concat(lines)
end

---@type moonstage.OptionSchema
local OPTIONS = {
  threads = schema.integer(1, MAX_THREADS),
  max_threads = schema.integer(1, MAX_THREADS),
  max_actors = schema.integer(1, 2 ^ 26),
  max_mailbox_bytes = schema.integer(65536, 2 ^ 31 - 1),
  max_node_bytes = schema.integer(65536, 2 ^ 53),
  max_vm_bytes = schema.integer(2 ^ 24, 2 ^ 53),
  max_heap_bytes = schema.integer(2 ^ 24, 2 ^ 53),
  stop_timeout = check.duration,
  shutdown_timeout = check.duration,
  dispatchers = parse_dispatchers,
  preload = format_module_names,
  log_level = function(option_name, level)
    return check.choice(option_name, type(level) == "string" and level:lower() or level, setup.LOG_LEVELS)
  end,
}

---@param call_name string
---@param options moonstage.Config
---@return table settings In the binding's format.
---@return boolean needs_new_system Whether they include more than the log level.
function config.parse(call_name, options)
  check.type(call_name .. ": the options", options, "table")
  local settings, needs_new_system = schema.parse(call_name, options, OPTIONS), false
  for name in pairs(settings) do needs_new_system = needs_new_system or name ~= "log_level" end
  return settings, needs_new_system
end

---@param options moonstage.Config
function config.configure(options)
  local settings, needs_new_system = config.parse("ms.configure", options)
  for _, name in ipairs(core.is_host and options.preload or {}) do require(name) end
  core.configure(settings, needs_new_system)
end

return config
