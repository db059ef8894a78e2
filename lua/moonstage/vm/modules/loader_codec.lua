-- Serializes a module loader or a searcher, with what it captures, for the module table.
--
-- The message format cannot be used here: it needs a running system, and it rejects a function that
-- assigns to a global, as a loader may. The output is Lua source that returns a list of object records,
-- in which `{ n }` refers to record n.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local loader_codec = {}

local exported, getupvalue = core.exports, debug.getupvalue
local upvalueid = rawget(debug, "upvalueid")
local getfenv, setfenv = rawget(_G, "getfenv"), rawget(_G, "setfenv")

---@param value number
---@return string
local function format_number(value)
  if not compat.is_luajit then return ("%q"):format(value) end
  if value ~= value then return "0/0" end
  return math.abs(value) == math.huge and (value > 0 and "1/0" or "-1/0") or ("%a"):format(value)
end

---The loaded module whose file defines `f`. Its load may set up state that `f` depends on.
---@param f function
---@return string? name
local function find_defining_module(f)
  local source = core.get_function_source(f)
  for name in next, package.loaded do
    if type(name) == "string" and source ~= "" and core.describe_module_source(name) == source then return name end
  end
  return nil
end

---The script's globals that `f` may name: those whose name occurs in its bytecode.
---@param f function
---@return table<string, any>
local function find_script_globals(f)
  local found = {}
  if not core.is_host or debug.getinfo(f, "S").what == "main" then return found end
  local bytecode = string.dump(f, true)
  for name, value in next, _G do
    local is_sendable = type(value) == "table" or type(value) == "string" or type(value) == "function"
    if is_sendable and type(name) == "string" and core.standard[name] == nil and bytecode:find(name, 1, true) then
      found[name] = value
    end
  end
  return found
end

---@param root table
---@param copies_globals boolean
---@return string source Raises for a value that cannot be serialized.
local function serialize_graph(root, copies_globals)
  local objects, object_indexes, upvalue_owners, environments, records = {}, {}, {}, {}, {}

  local function format_value(value)
    local value_type = type(value)
    if value_type == "string" then return ("%q"):format(value) end
    if value_type == "number" then return format_number(value) end
    if value_type == "boolean" or value_type == "nil" then return tostring(value) end
    if not object_indexes[value] then objects[#objects + 1], object_indexes[value] = value, #objects + 1 end
    return "{" .. object_indexes[value] .. "}"
  end

  local function format_environment(f, environment)
    local globals = copies_globals and rawequal(environment, _G) and find_script_globals(f)
    if not globals or next(globals) == nil then return format_value(environment) end
    environments[globals] = true
    return format_value(globals)
  end

  local function format_function(f, object_index)
    local parts = { ("bytecode = %q"):format(string.dump(f)) }
    if getfenv then parts[2] = "environment = " .. format_environment(f, getfenv(f)) end
    for index = 1, debug.getinfo(f, "u").nups do
      local name, value = getupvalue(f, index)
      local id = upvalueid(f, index)
      if name == "_ENV" then
        parts[#parts + 1] = ("{ value = %s }"):format(format_environment(f, value))
      else
        parts[#parts + 1] = upvalue_owners[id] or ("{ value = %s }"):format(format_value(value))
        upvalue_owners[id] = upvalue_owners[id] or ("{ owner = %d, index = %d }"):format(object_index, index)
      end
    end
    return table.concat(parts, ",")
  end

  local function format_table(t)
    local parts = { "metatable = " .. format_value(debug.getmetatable(t)), environments[t] and "is_environment = true" }
    for key, value in next, t do parts[#parts + 1] = format_value(key) .. "," .. format_value(value) end
    return table.concat(parts, ",")
  end

  format_value(root)
  for index, object in ipairs(objects) do
    local export = rawequal(object, _G) and "r_G" or exported[object]
    if export and (export:sub(1, 1) == "r" or not export:find("%z")) then
      records[index] = ("export = %q"):format(export)
    else
      records[index] = type(object) == "table" and format_table(object) or format_function(object, index)
    end
  end
  return "return {{" .. table.concat(records, "},{") .. "}}"
end

---@param f function
---@return string? serialized Nil if `f` captures a value that cannot be serialized.
---@return string? module_name The module that defines `f`.
function loader_codec.serialize(f)
  local module_name, settings = find_defining_module(f), {}
  local module = package.loaded[module_name]
  -- A searcher reads its search path from a field of its module, such as `fennel.path`.
  for key, value in next, type(module) == "table" and module or {} do
    if type(key) == "string" and type(value) == "string" and key:lower():find("path$") then settings[key] = value end
  end
  local root = { f = f, module_name = module_name, settings = settings }
  local ok, source = pcall(serialize_graph, root, not module_name)
  if not ok then ok, source = pcall(serialize_graph, root, false) end
  return ok and load(source) and source or nil, module_name
end

---@param record table
---@return any object With no fields or upvalues yet.
local function create_object(record)
  if record.export then return core.helpers.import(record.export) end
  return record.bytecode and assert(load(record.bytecode, "=loader", "b")) or {}
end

---@param source string
---@return table root
local function deserialize_graph(source)
  local records, objects = assert(load(source))(), {}
  for index, record in ipairs(records) do objects[index] = create_object(record) end

  local function get_value(reference)
    if type(reference) == "table" then return objects[reference[1]] end
    return reference
  end

  for index, record in ipairs(records) do
    local object = objects[index]
    if record.bytecode then
      if setfenv then setfenv(object, get_value(record.environment)) end
      for upvalue_index, upvalue in ipairs(record) do
        if upvalue.owner then
          debug.upvaluejoin(object, upvalue_index, objects[upvalue.owner], upvalue.index)
        else
          debug.setupvalue(object, upvalue_index, get_value(upvalue.value))
        end
      end
    elseif not record.export then
      for i = 1, #record, 2 do object[get_value(record[i])] = get_value(record[i + 1]) end
    end
  end
  for index, record in ipairs(records) do
    local metatable = record.is_environment and { __index = _G, __newindex = _G } or get_value(record.metatable)
    if metatable then setmetatable(objects[index], metatable) end
  end
  return objects[1]
end

---@param serialized string
---@param name? string The module that the function loads, if it is a loader.
---@return function
function loader_codec.deserialize(serialized, name)
  local root = deserialize_graph(serialized)
  local module_name = root.module_name
  local is_loading = core.module_states[module_name] == false
  if not module_name or module_name == name or is_loading then return root.f end
  local module = require(module_name)
  for key, value in next, root.settings do rawset(module, key, value) end
  -- Loading the defining module may have loaded or preloaded `name` itself.
  local loaded = package.loaded[name]
  return loaded and function() return loaded end or package.preload[name] or root.f
end

return loader_codec
