-- The path from a module to one of its values: the module's wire name and then steps, separated by zero
-- bytes. A step is a field name, or begins with one of the control characters below.
local wire_names = require "moonstage.vm.modules.wire_names"

local export_paths = {}

local getmetatable, getupvalue = debug.getmetatable, debug.getupvalue

local UPVALUE, METATABLE, NUMBER_KEY, BOOLEAN_KEY, GLOBAL, ESCAPED_KEY = "\1", "\2", "\3", "\4", "\5", "\6"

---Bounds the memory for the paths into a long linked list. It is also the nesting limit of a message.
local MAX_PATH_STEPS = 1000

export_paths.METATABLE_STEP = METATABLE
---The step from a module to `_G`, for the globals that its load defines.
export_paths.GLOBALS_STEP = GLOBAL

---@param key any
---@return string? step Nil for a key that has no equivalent in another VM.
function export_paths.get_field_step(key)
  local key_type = type(key)
  if key_type == "number" then return NUMBER_KEY .. ("%.17g"):format(key) end
  if key_type == "boolean" then return BOOLEAN_KEY .. tostring(key) end
  if key_type ~= "string" then return nil end
  if key ~= "" and not key:find("%c") then return key end
  return ESCAPED_KEY .. key:gsub(".", function(character) return ("%02x"):format(character:byte()) end)
end

---Names stay valid when another version of the module has more upvalues. Stripped code has only indexes.
---@param name string
---@param index integer
---@return string
function export_paths.get_upvalue_step(name, index)
  return UPVALUE .. (name:find("^[%a_]") and name or index)
end

---@param edge moonstage.GraphEdge
---@return string
local function get_edge_path(edge)
  edge.path = edge.path or edge.parent and get_edge_path(edge.parent) .. "\0" .. edge.step or edge.step
  return edge.path
end

---@param node moonstage.GraphNode
---@return string? path Nil if it has more than MAX_PATH_STEPS steps.
function export_paths.build_path(node)
  local edge = node.preferred_edge or node
  return edge.depth <= MAX_PATH_STEPS and get_edge_path(edge) or nil
end

---@param f function
---@param step string
---@return any
local function find_upvalue(f, step)
  for index = 1, math.huge do
    local name, value = getupvalue(f, index)
    if not name or export_paths.get_upvalue_step(name, index) == step then return value end
  end
end

---@param step string
---@return any key
local function get_step_key(step)
  local prefix, rest = step:sub(1, 1), step:sub(2)
  if prefix == NUMBER_KEY then return tonumber(rest) end
  if prefix == BOOLEAN_KEY then return rest == "true" end
  if prefix ~= ESCAPED_KEY then return step end
  return (rest:gsub("%x%x", function(digits) return string.char(tonumber(digits, 16)) end))
end

---@param path string
---@param get_module fun(name: string): any
---@return any value Nil if some step is missing.
function export_paths.follow_path(path, get_module)
  local steps = (path .. "\0"):gmatch("(%Z*)%z")
  local value = get_module(wire_names.get_module_name(steps()))
  for step in steps do
    if step == METATABLE then
      value = type(value) == "table" and getmetatable(value) or nil
    elseif step == GLOBAL then
      value = _G
    elseif step:sub(1, 1) == UPVALUE then
      value = type(value) == "function" and find_upvalue(value, step) or nil
    else
      value = type(value) == "table" and rawget(value, get_step_key(step)) or nil
    end
  end
  return value
end

---@param path string
---@return string module_name
function export_paths.get_module_name(path)
  return wire_names.get_module_name(path:match("^%Z*"))
end

---@param path string
---@return boolean
function export_paths.has_only_named_fields(path)
  return not path:find("%z[\1-\5]")
end

---@param path string
---@return string text For an error message.
function export_paths.format_path(path)
  local text = path:gsub("^%Z+", wire_names.get_module_name)
  text = text:gsub("%z\1(%Z*)", " > upvalue %1"):gsub("%z\2", " > metatable"):gsub("%z\5", " > _G")
  return (text:gsub("%z[\3-\6](%Z*)", "[%1]"):gsub("%z", "."))
end

return export_paths
