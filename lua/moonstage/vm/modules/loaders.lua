-- The part of module loading that is written in Lua; module_loader.h describes the whole.
-- It *adopts* the modules that were loaded before moonstage, by storing their loaders in the module
-- table, and publishes the script's searchers and `package.preload` to the worker VMs.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local loaders = {}

local searchpath = rawget(package, "searchpath")

local SEARCHERS_FIELD = compat.is_luajit and "loaders" or "searchers"
---The entry of the module table that returns the script's searchers.
local SEARCHERS_ENTRY = "moonstage.$searchers"

local BUILT_IN = {
  _G = true, bit = true, coroutine = true, debug = true, ffi = true, io = true, jit = true, math = true,
  os = true, package = true, string = true, table = true, utf8 = true, ["jit.opt"] = true, ["moonstage.core"] = true,
}

---@type table<string, "library"|"user"> By the chunk name of each indexed module.
loaders.chunk_owners = {}

---@param name string
---@return boolean
function loaders.is_built_in(name) return BUILT_IN[name] == true end

---@param name string
---@return boolean is_library It is the interpreter's or moonstage's own.
function loaders.is_library(name)
  return BUILT_IN[name] or name == "moonstage" or name:find("^moonstage%.") ~= nil
end

---@return function[]
local function get_searchers()
  local searchers = rawget(package, SEARCHERS_FIELD)
  return type(searchers) == "table" and searchers or {}
end

---@param name string
---@return boolean has_file `package.path` or `package.cpath` leads to a file for it.
function loaders.has_file(name)
  local ok, file = pcall(function() return searchpath(name, package.path) or searchpath(name, package.cpath) end)
  return ok and file ~= nil
end

---@param path any
---@return boolean
local function is_file(path)
  local file = type(path) == "string" and io.open(path)
  return file and file:close() or false
end

---Searches again for a module that was required without passing through the module table, and stores
---its loader.
---@param name string
---@return boolean has_entry
function loaders.adopt_module(name)
  if core.describe_module_source(name) then return true end
  for _, search in ipairs(get_searchers()) do
    local ok, loader, loader_data = pcall(search, name)
    if ok and type(loader) == "function" then
      core.set_module_loader(name, loader, loader_data, true)
      if select(2, core.describe_module_source(name)) and is_file(loader_data) then
        core.capture_module_chunk(name, loader_data, loader)
      end
      break
    end
  end
  return core.describe_module_source(name) ~= nil
end

---In the script, as moonstage loads: adopts the modules that are loaded, or whose `require` is in progress.
---@param index_modules fun() Called before the user's modules are adopted, if there are any.
function loaders.adopt_loaded_modules(index_modules)
  local names, has_user_modules = {}, false
  for name in next, package.loaded do
    if type(name) == "string" and not BUILT_IN[name] then
      names[#names + 1] = name
      has_user_modules = has_user_modules or not loaders.is_library(name)
    end
  end
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "f")
    if not frame then break end
    local name = frame.func == require and select(2, debug.getlocal(level, 1))
    if type(name) == "string" then names[#names + 1] = name end
  end
  for _, name in ipairs(names) do
    if loaders.is_library(name) then loaders.adopt_module(name) end
  end
  if has_user_modules then index_modules() end
  for _, name in ipairs(names) do loaders.adopt_module(name) end
end

---@type table<string, function> The functions of `package.preload` at the last publication.
local published_preloads = {}
---@type table<integer, function> Likewise the searchers that are Lua functions, by index.
local published_searchers = {}

local function publish_preloads()
  local function update_entry(name, loader)
    published_preloads[name] = loader
    local is_confirmed = select(3, core.describe_module_source(name))
    if not is_confirmed then core.set_module_loader(name, loader, not compat.is_luajit and ":preload:" or nil) end
  end
  for name in next, published_preloads do
    if package.preload[name] == nil then update_entry(name, nil) end
  end
  for name, loader in next, package.preload do
    local is_lua_loader = type(name) == "string" and type(loader) == "function" and core.get_function_source(loader)
    if is_lua_loader and published_preloads[name] ~= loader then update_entry(name, loader) end
  end
end

local function publish_searchers()
  local current, has_changed = {}, false
  for index, search in ipairs(get_searchers()) do
    current[index] = type(search) == "function" and core.get_function_source(search) and search or nil
    has_changed = has_changed or current[index] ~= published_searchers[index]
  end
  for index in next, published_searchers do has_changed = has_changed or not current[index] end
  if not has_changed then return end
  published_searchers = current
  local items = {}
  for index, search in ipairs(get_searchers()) do
    if current[index] then
      local serialized, module_name = require("moonstage.vm.modules.loader_codec").serialize(search)
      local format = "{ index = %d, serialized = %q, module_name = %q }"
      items[#items + 1] = serialized and format:format(index, serialized, module_name or "")
    end
  end
  core.set_module_loader(SEARCHERS_ENTRY, assert(load("return {" .. table.concat(items, ",") .. "}")))
end

---In the script: makes its Lua searchers and `package.preload` functions available to workers.
function loaders.publish_loaders()
  publish_preloads()
  publish_searchers()
end

---@type table<string, boolean> By serialized searcher.
local installed_searchers = {}

---@param serialized string
---@param index integer
local function install_searcher(serialized, index)
  local search, searchers = require("moonstage.vm.modules.loader_codec").deserialize(serialized), get_searchers()
  for _, present in ipairs(searchers) do
    if present == search then return end -- Its module installs it when it loads.
  end
  table.insert(searchers, math.min(index, #searchers + 1), search)
end

---In a worker: adds the script's searchers that it does not have yet.
function loaders.install_script_searchers()
  local get_items = core.get_module_loader(SEARCHERS_ENTRY)
  for _, item in ipairs(get_items and get_items() or {}) do
    local is_module_loading = core.module_states[item.module_name] == false
    if not installed_searchers[item.serialized] and not is_module_loading then
      installed_searchers[item.serialized] = true
      local ok, err = pcall(install_searcher, item.serialized, item.index)
      if not ok then
        local format = "cannot install the script's package.%s[%d] in this VM: %s"
        core.helpers.log_warning(format:format(SEARCHERS_FIELD, item.index, tostring(err)))
      end
    end
  end
end

return loaders
