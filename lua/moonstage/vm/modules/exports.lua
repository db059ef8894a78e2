-- Which values belong to modules, and so are sent by name.
--
-- An export is a kind letter and a path (see export_paths.lua). The kinds:
--   r  a function, class, module or userdata: always sent by name
--   d  a module's plain data, or a direct field of it: sent by name only where a function captures it
--   c  a constant: sent as its name and a copy, and the receiver uses its own if the two are equal
-- A table of kind d or c that was modified after its module loaded is copied like any other.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local export_paths = require "moonstage.vm.modules.export_paths"
local loaders = require "moonstage.vm.modules.loaders"
local wire_names = require "moonstage.vm.modules.wire_names"

local exports = {}

local exported, next = core.exports, compat.raw_next
-- Loaded with the first user module.
local constants, module_graph

---The results of `select_encoding`, as encode_export.c reads them.
local AS_COPY, AS_NAME, AS_CONSTANT, AS_CHECKED_NAME = 0, 1, 2, 3

---@type table<string, any> The value of each module when it was indexed.
local indexed = {}
---@type table<string, any> What each path led to when its module had loaded.
local values_by_path = {}
---@type table<table, moonstage.ExportDetails> For the user's exports of kind d and c.
local details = setmetatable({}, { __mode = "k" })
---@type moonstage.ExportDetails
local LIBRARY_DETAILS = { is_vm_state = true, is_public = true }

---@param names string[] User modules that have their value in `indexed`.
---@param is_late? boolean They were loaded earlier, and may have been modified since.
---@param new_globals? table<string, any>
local function index_modules(names, is_late, new_globals)
  if not names[1] then return end
  constants, module_graph = require "moonstage.vm.modules.constants", require "moonstage.vm.modules.module_graph"
  local tables = {}
  for _, node in ipairs(module_graph.find_exports(names, indexed, new_globals)) do
    local value, kind = node.value, node.kind
    local path = export_paths.build_path(node)
    if path then
      exported[value] = kind .. path
      values_by_path[path] = value
      if kind ~= "r" then
        tables[#tables + 1], details[value] = value, node.details
        details[value].is_late = is_late
      end
      if kind == "c" then core.register_constant(value) end
    end
  end
  for _, t in ipairs(tables) do constants.record_contents(t) end
end

---@param value any
---@return boolean
local function can_export(value)
  return type(value) == "table" or type(value) == "function"
end

---@param names string[]
local function index_library_modules(names)
  if not names[1] then return end
  local sorted_names, modules = {}, {}
  for i, name in ipairs(names) do
    local chunk_name = core.describe_module_source(name)
    if chunk_name then loaders.chunk_owners[chunk_name] = "library" end
    sorted_names[i] = wire_names.get_wire_name(name)
    modules[sorted_names[i]] = indexed[name]
  end
  -- If several modules export a value, its path is in the first: the standard library's, or else a public one.
  table.sort(sorted_names, function(a, b)
    if loaders.is_built_in(a) ~= loaders.is_built_in(b) then return loaders.is_built_in(a) end
    return a < b
  end)
  core.index_library(sorted_names, modules, loaders.chunk_owners)
end

---Adopts and indexes the modules that a searcher finds. Those that a custom searcher loads come last,
---because its loader may capture values of the others.
---@param names string[]
---@param is_late boolean
local function index_user_modules(names, is_late)
  table.sort(names)
  local first_names, custom_names = {}, {}
  for _, name in ipairs(names) do
    local is_standard = core.describe_module_source(name) or package.preload[name] or loaders.has_file(name)
    table.insert(is_standard and first_names or custom_names, name)
  end
  for _, group in ipairs { first_names, custom_names } do
    local adopted_names = {}
    for _, name in ipairs(group) do
      if loaders.adopt_module(name) then adopted_names[#adopted_names + 1] = name end
    end
    index_modules(adopted_names, is_late)
  end
end

---Indexes the loaded modules that did not pass through `index_module`: the library's, and those whose
---load began before moonstage's.
---@param is_startup? boolean moonstage is loading now.
function exports.index(is_startup)
  local library_names, user_names = {}, {}
  for name, module in next, package.loaded do
    local is_loading = core.module_states[name] == false
    if type(name) == "string" and can_export(module) and not rawequal(indexed[name], module) and not is_loading then
      indexed[name] = module
      table.insert(loaders.is_library(name) and library_names or user_names, name)
    end
  end
  index_library_modules(library_names)
  index_user_modules(user_names, not is_startup)
end

---@type table<string, table<any, boolean>> For each load in progress, the globals that existed before it.
local earlier_globals = {}

---@param name string A module whose loader is about to run.
function exports.begin_module(name)
  local global_names = {}
  for global_name in next, _G do global_names[global_name] = true end
  earlier_globals[name] = global_names
end

---@param name string
---@return table<string, any>? new_globals Nil if there are none.
local function take_new_globals(name)
  local earlier, new_globals = earlier_globals[name], {}
  earlier_globals[name] = nil
  for global_name, value in next, earlier and _G or {} do
    if not earlier[global_name] then new_globals[global_name] = value end
  end
  return next(new_globals) ~= nil and new_globals or nil
end

---Indexes a module at the end of its load, before anything else can modify it.
---@param name string
---@param result any What its loader returned.
function exports.index_module(name, result)
  local new_globals = take_new_globals(name)
  if result == nil then result = package.loaded[name] end
  if not can_export(result) then result = nil end
  if loaders.is_library(name) or not (result or new_globals) then return end
  indexed[name] = package.loaded[name]
  exports.index()
  indexed[name] = result
  if core.describe_module_source(name) then index_modules({ name }, false, new_globals) end
end

---@param name string
---@return any
local function get_loaded(name) return package.loaded[name] end

---Decides how to send an export of kind d or c.
---@param value table
---@param container table|function|nil What directly holds `value` in the message.
---@param is_captured boolean It is inside a function or a metatable.
---@param is_verified boolean It is inside a constant that was found unmodified.
---@param is_spawn_argument boolean
---@return integer encoding
function exports.select_encoding(value, container, is_captured, is_verified, is_spawn_argument)
  local export, detail = exported[value], details[value] or LIBRARY_DETAILS
  if is_captured and detail.is_public and rawequal(export_paths.follow_path(export:sub(2), get_loaded), value) then
    if detail.is_vm_state then return AS_NAME end
    if type(container) == "function" and module_graph.is_module_function(container) then return AS_NAME end
    if not (is_verified or constants.is_capture_unmodified(value)) then return AS_COPY end
    return detail.is_late and AS_CHECKED_NAME or AS_NAME
  end
  if export:sub(1, 1) ~= "c" or container ~= nil and rawequal(container, detail.owner) then return AS_COPY end
  if is_spawn_argument and detail.may_be_state then return AS_COPY end
  return (is_verified or constants.is_unmodified(value)) and AS_CONSTANT or AS_COPY
end

---@param path string
---@return any
local function load_and_find(path)
  local current = export_paths.follow_path(path, require)
  if current ~= nil and export_paths.has_only_named_fields(path) then return current end
  return values_by_path[path] or current
end

---@param export string
---@return any
function exports.import(export)
  local value = load_and_find(export:sub(2))
  if value == nil then
    error(("'%s' is sent by name, but its module does not have it in this VM; "
      .. "what is added to a module after loading stays in the VM that added it")
      :format(export_paths.format_path(export:sub(2))), 0)
  end
  return value
end

---@param is_captured boolean A function captures it, and so uses this VM's table even if that was modified.
---@param export string
---@param copy table The constant's contents in the sender's VM.
---@return table constant This VM's own, or `copy` if that is missing or has other contents.
function exports.import_constant(is_captured, export, copy)
  local path = export:sub(2)
  local own = values_by_path[path]
  if own == nil then
    local is_loaded, current = pcall(export_paths.follow_path, path, require)
    if not is_loaded then return copy end
    if not details[current] then exports.index() end
    own = values_by_path[path] or details[current] and current
  end
  if not details[own] then return copy end
  return (is_captured and not constants.is_unmodified(own) or constants.has_equal_contents(own, copy)) and own or copy
end

return exports
