-- Walks what a user module holds, and classifies each value as one of the kinds of exports.lua.
-- The walk is breadth first in sorted order, so that every VM finds the same path to a constant.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local export_paths = require "moonstage.vm.modules.export_paths"
local key_names = require "moonstage.vm.modules.key_names"
local loaders = require "moonstage.vm.modules.loaders"

local module_graph = {}

-- This runs once for each module, and compiling it would take longer than running it.
if rawget(_G, "jit") then rawget(_G, "jit").off(true, true) end

local exported, get_function_source, next, type = core.exports, core.get_function_source, compat.raw_next, type
local getupvalue, getmetatable = debug.getupvalue, debug.getmetatable
local is_constant_name = key_names.is_constant_name

---@class moonstage.GraphEdge
---@field parent? moonstage.GraphNode Nil for a module itself.
---@field step string
---@field depth integer
---@field path? string The steps from the module, once they have been joined.
---@field key? any The field's key, or the upvalue's name.

---@class moonstage.GraphNode: moonstage.GraphEdge
---@field value any
---@field is_private? boolean Reached only through an upvalue or a global.
---@field is_metatable? boolean
---@field is_shared? boolean More than one edge leads to it.
---@field preferred_edge? moonstage.GraphEdge A later edge that has a constant's name.
---@field trusts_functions? boolean Its module was loaded by a closure, so its functions have no file of their own.
---@field is_enum? boolean
---@field is_record? boolean
---@field is_uniform? boolean It has several tables, all with the same metatable or none.
---@field has_few_data_names? boolean
---@field instance_counts? table<table|false, integer> How many of its tables have each metatable, or none.
---@field kind? string
---@field details? moonstage.ExportDetails

---@class moonstage.ExportDetails
---@field is_vm_state? boolean A function that captures it uses the receiving VM's table, even if this one was modified.
---@field is_public? boolean A function that captures it uses the receiving VM's table, regardless of its contents.
---@field is_late? boolean It was indexed some time after its module loaded, and may have been modified.
---@field may_be_state? boolean Nothing but its shape suggests a constant. As a spawn argument, it is copied.
---@field owner? table A table that holds it. If that table is sent as a copy, so is this export.

local MAX_DATA_TEST_DEPTH = 16
local REFERENCE_TYPES = { table = true, ["function"] = true, userdata = true, cdata = true }
---A table with more fields is a collection of rows, which are plain data unless they have a constant's name.
local MAX_NAMESPACE_SIZE = 2000

local chunk_owners = loaders.chunk_owners
---@type table<any, boolean> Private values of earlier modules, which by now may hold run-time state.
local excluded = setmetatable({
  [package.loaded] = true, [package.preload] = true, [debug.getregistry()] = true, [core.helpers] = true,
}, { __mode = "k" })

---A function that the script put into a module is still the script's.
---@param f function
---@return boolean
function module_graph.is_module_function(f)
  local source = get_function_source(f)
  return not source or chunk_owners[source] ~= nil
end

---@param t table
---@return boolean has_metafields It has a metamethod, or another field whose name begins like one.
---@return boolean has_functions
local function inspect_fields(t)
  local has_metafields, has_functions = false, false
  for key, value in next, t do
    has_metafields = has_metafields or type(key) == "string" and key:sub(1, 2) == "__" and type(value) ~= "number"
    has_functions = has_functions or type(value) == "function"
  end
  return has_metafields, has_functions
end

---@param node moonstage.GraphNode
---@param has_metafields boolean
---@param has_functions boolean
---@return boolean
local function is_class(node, has_metafields, has_functions)
  local metatable = getmetatable(node.value)
  if node.is_metatable or rawget(node.value, "__index") ~= nil then return true end
  if metatable and rawget(metatable, "__call") then return has_metafields or has_functions end
  return has_metafields and (has_functions or node.is_private == true and not metatable)
end

---Sets `is_enum` if the table has only upper-case keys, `is_record` if it has a scalar field, and
---the other fields that describe its tables without a constant's name.
---@param node moonstage.GraphNode
local function classify_container(node)
  if node.is_enum ~= nil then return end
  local member_count, has_other_keys, table_count, data_name_count, instance_counts = 0, false, 0, 0, {}
  for key, value in next, node.value do
    if type(value) == "table" and not is_constant_name(key) then
      local metatable = getmetatable(value) or false
      table_count, instance_counts[metatable] = table_count + 1, (instance_counts[metatable] or 0) + 1
      if key_names.is_data_name(key) then data_name_count = data_name_count + 1 end
    end
    node.is_record = node.is_record or not REFERENCE_TYPES[type(value)]
    if is_constant_name(key) then member_count = member_count + 1 end
    has_other_keys = has_other_keys or not is_constant_name(key) and type(value) ~= "function"
  end
  node.is_enum = node.depth > 0 and member_count > 1 and not has_other_keys
  node.instance_counts, node.has_few_data_names = instance_counts, 2 * data_name_count < table_count
  node.is_uniform = table_count > 1 and select(2, next(instance_counts)) == table_count and not node.is_record
end

---@param t table
---@param name string
---@return boolean
local function contains_name(t, name)
  for _, value in next, t do
    if type(value) == "string" and value:lower() == name:lower() then return true end
  end
  return false
end

---For a table with no metatable and no functions: whether it is a sentinel or a member of an enum.
---@param node moonstage.GraphNode
---@return boolean
local function is_plain_constant(node)
  local edge, is_empty = node.preferred_edge or node, next(node.value) == nil
  local parent = edge.parent
  local is_field = parent and type(parent.value) == "table"
  if parent and is_field then classify_container(parent) end
  if is_constant_name(edge.key) then
    return is_empty or parent and parent.is_enum or contains_name(node.value, edge.key)
  end
  if not (is_empty and parent and is_field) then return is_empty end
  return not parent.is_record or parent.kind == "r" or node.is_shared == true
end

---An empty table or an object may be a constant, but also a collection or the initial state of actors,
---which must not share it. This decides by the name, and by how the module holds it.
---@param node moonstage.GraphNode
---@return boolean is_constant
---@return boolean? may_be_state
---@return table? owner
local function refine_constant(node)
  local edge, t = node.preferred_edge or node, node.value
  local parent, key = edge.parent, edge.key
  if not parent or type(key) == "string" and contains_name(t, key) then return true end
  local is_field = type(parent.value) == "table"
  local is_nested = is_field and parent.depth > 0
  if is_constant_name(key) then return true, not is_nested and key_names.is_initial_value_name(key) end
  local metatable, is_data_name = getmetatable(t), key_names.is_data_name(key)
  if is_field then classify_container(parent) end
  if is_nested then
    local is_member = parent.is_uniform and type(key) == "string" and (not is_data_name or parent.has_few_data_names)
    return true, not is_member, (not metatable or not (is_member or node.is_shared)) and parent.value
  end
  if not metatable then return not is_data_name, true, parent.value end
  -- Several objects of one class may be the members of an enum.
  return true, is_data_name or not is_field or (parent.instance_counts[metatable] or 0) < 2
end

---@param node moonstage.GraphNode
---@return string? kind
local function classify_table(node)
  local t, is_root = node.value, node.depth == 0
  local metatable = getmetatable(t)
  if is_root and (metatable or type((select(2, next(t)))) == "function") then return "r" end
  local has_metafields, has_functions = inspect_fields(t)
  if is_root and has_functions or is_class(node, has_metafields, has_functions) then return "r" end
  local is_shallow = node.depth <= 1 and not node.is_private
  local is_constant, may_be_state, owner
  if metatable then
    is_constant = rawget(metatable, "__gc") == nil
  elseif has_functions then
    is_constant = not node.is_private or is_constant_name((node.preferred_edge or node).key)
  else
    is_constant = is_plain_constant(node)
  end
  if is_constant and (metatable or not has_functions) then is_constant, may_be_state, owner = refine_constant(node) end
  if not (is_constant or is_shallow) then return nil end
  node.details = {
    is_vm_state = is_root, is_public = is_shallow or has_functions and not node.is_private,
    may_be_state = may_be_state, owner = owner or nil,
  }
  return is_constant and "c" or "d"
end

---@param node moonstage.GraphNode
---@return string? kind
local function classify_node(node)
  local value, parent = node.value, node.parent
  if type(value) == "table" then return classify_table(node) end
  local is_member = parent and type(parent.value) == "table" and (parent.kind == "r" or parent.kind == "c")
  local is_constant = is_constant_name((node.preferred_edge or node).key)
  if type(value) == "function" then
    local is_reachable = not node.is_private or is_member or is_constant
    return is_reachable and (node.trusts_functions or module_graph.is_module_function(value)) and "r" or nil
  end
  if core.is_ref(value) then return nil end
  if node.depth <= 1 and not node.is_private then return "r" end
  local is_token = type(value) == "userdata" and not getmetatable(value)
  return (is_member or is_constant or is_token) and "r" or nil
end

---@param t table
---@return boolean
local function is_large(t)
  local field_count = 0
  for _ in next, t do
    field_count = field_count + 1
    if field_count > MAX_NAMESPACE_SIZE then return true end
  end
  return false
end

---Returns a test for whether a field is plain data that has no export under it. The walk skips such
---fields, since a node costs far more than this test, and a module may hold a great many rows.
---@return fun(key: any, value: any, max_depth: integer): boolean
local function create_data_test()
  local results, special_keys = {}, {}

  local function is_special_key(key)
    if type(key) ~= "string" then return false end
    if special_keys[key] == nil then special_keys[key] = is_constant_name(key) or key:sub(1, 2) == "__" end
    return special_keys[key]
  end

  local function is_data_field(key, t, max_depth)
    if type(t) ~= "table" or max_depth == 0 or is_special_key(key) or getmetatable(t) then return false end
    if results[t] ~= nil then return results[t] end
    results[t] = false
    if is_large(t) then return false end
    local has_scalars, has_empty_tables = false, next(t) == nil
    for field_key, value in next, t do
      if is_special_key(field_key) then return false end
      if not REFERENCE_TYPES[type(value)] then
        has_scalars = true
      elseif type(value) == "table" and next(value) == nil and not getmetatable(value) then
        has_empty_tables = true
      elseif not is_data_field(field_key, value, max_depth - 1) then
        return false
      end
    end
    results[t] = has_scalars or not has_empty_tables
    return results[t]
  end

  return is_data_field
end

---@param a moonstage.GraphEdge
---@param b moonstage.GraphEdge
---@return boolean
local function compare_steps(a, b) return a.step < b.step end

---@param value any
---@return boolean
local function is_library_export(value)
  local export = exported[value]
  return export ~= nil and loaders.is_library(export_paths.get_module_name(export:sub(2)))
end

---@param names string[]
---@param modules table<string, any>
---@param new_globals? table<string, any> Those that the load of the only module in `names` has defined.
---@return moonstage.GraphNode[] nodes Those that have a kind.
function module_graph.find_exports(names, modules, new_globals)
  ---@type moonstage.GraphNode[], table<any, moonstage.GraphNode>
  local nodes, nodes_by_value = {}, {}
  local is_data_field = create_data_test()

  local function is_candidate(value)
    return REFERENCE_TYPES[type(value)] and not exported[value] and not excluded[value]
  end

  ---@param node moonstage.GraphNode
  local function add_node(node)
    local known, parent = nodes_by_value[node.value], node.parent
    if known then
      known.is_shared, known.is_metatable = true, known.is_metatable or node.is_metatable
      -- A variable such as `state = IDLE` must not name the constant.
      if known.parent and is_constant_name(node.key) and not is_constant_name((known.preferred_edge or known).key) then
        known.preferred_edge = node
      end
      return
    end
    if parent then
      node.is_private, node.trusts_functions = node.is_private or parent.is_private, parent.trusts_functions
    end
    nodes[#nodes + 1], nodes_by_value[node.value] = node, node
  end

  ---@param node moonstage.GraphNode
  local function add_fields(node)
    local t, depth, children = node.value, node.depth + 1, {}
    local has_rows, row_metatables = is_large(t), {}
    for key, value in next, t do
      local is_included
      if has_rows and type(value) == "table" and rawget(value, "__index") == nil and not is_constant_name(key) then
        -- One row of each class is enough to find the class.
        local metatable = getmetatable(value) or false
        is_included = metatable and not row_metatables[metatable] and is_candidate(value)
        row_metatables[metatable] = true
      else
        is_included = is_candidate(value) and (depth == 1 or not is_data_field(key, value, MAX_DATA_TEST_DEPTH))
      end
      local step = is_included and export_paths.get_field_step(key)
      if step then children[#children + 1] = { parent = node, step = step, key = key, value = value, depth = depth } end
    end
    table.sort(children, compare_steps)
    for _, child in ipairs(children) do add_node(child) end
    local metatable = getmetatable(t)
    if is_candidate(metatable) then
      local step = export_paths.METATABLE_STEP
      add_node { parent = node, step = step, value = metatable, depth = depth, is_metatable = true }
    end
  end

  ---@param node moonstage.GraphNode
  local function add_upvalues(node)
    local source = get_function_source(node.value)
    local owner = source and (chunk_owners[source] or node.trusts_functions and "user")
    if owner ~= "user" then return end
    for index = 1, math.huge do
      local name, value = getupvalue(node.value, index)
      if not name then return end
      if name ~= "_ENV" and is_candidate(value) then
        local step = export_paths.get_upvalue_step(name, index)
        add_node { parent = node, step = step, key = name, value = value, depth = node.depth + 1, is_private = true }
      end
    end
  end

  for _, name in ipairs(names) do
    local chunk_name, is_closure = core.describe_module_source(name)
    if chunk_name then chunk_owners[chunk_name] = "user" end
    -- A module that returns another's table may have extended it, so the later name is the one to load.
    if REFERENCE_TYPES[type(modules[name])] and not is_library_export(modules[name]) then
      add_node { step = name, value = modules[name], depth = 0, trusts_functions = is_closure }
    end
    if new_globals then
      local root = { step = name, depth = 0 }
      add_node { parent = root, step = export_paths.GLOBALS_STEP, value = new_globals, depth = 0, is_private = true }
    end
  end
  -- Both loops see the nodes that they append. Fields come first, since their paths are more stable.
  for _, node in ipairs(nodes) do
    if type(node.value) == "table" then add_fields(node) end
  end
  for _, node in ipairs(nodes) do
    if type(node.value) == "function" then add_upvalues(node) end
    if type(node.value) == "table" and node.is_private then add_fields(node) end
  end

  local found = {}
  for _, node in ipairs(nodes) do
    node.kind = not rawequal(node.value, new_globals) and classify_node(node) or nil
    if node.kind then
      found[#found + 1] = node
    elseif type(node.value) == "table" and node.parent and type(node.parent.value) == "function" then
      excluded[node.value] = true
    end
  end
  return found
end

return module_graph
