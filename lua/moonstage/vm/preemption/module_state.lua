-- The objects that the actors of one VM share: everything reachable from `package.loaded`.
-- The library's own modules are left out, because a handler is never preempted inside them.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local next, type, rawequal = next, type, rawequal
local getmetatable, getupvalue, upvalueid = debug.getmetatable, debug.getupvalue, rawget(debug, "upvalueid")
local getfenv = rawget(debug, "getfenv")
local loaded, get_source, is_own_source = package.loaded, core.get_function_source, core.is_own_source

---The tables are weak, and map their keys to true.
---@class moonstage.ModuleState
---@field objects table<any, true> Tables, functions, userdata, coroutines, and the ids of upvalues.
---@field exported table<function, true> The functions that are reachable through tables alone.
---@field files table<string, table<function, true>> The shared closures of each source.
---@field entry_count integer How many table entries and upvalues were visited.

local module_state = {}

---@return table
function module_state.new_weak_table() return setmetatable({}, { __mode = "k" }) end

local new_weak_table = module_state.new_weak_table

local IS_OBJECT = { table = true, ["function"] = true, userdata = true, thread = true, cdata = true }
module_state.IS_OBJECT = IS_OBJECT

---@param name any A key of `package.loaded`.
---@return boolean
function module_state.is_own_module(name)
  return name == "moonstage" or type(name) == "string" and name:sub(1, 10) == "moonstage."
end

---@param userdata userdata
---@return boolean
local function is_stateless_userdata(userdata)
  local meta = getmetatable(userdata)
  return not meta or rawequal(meta, core.RefMeta) or rawequal(userdata, io.stdout) or rawequal(userdata, io.stderr)
end

---Returns the coroutine that a function from `coroutine.wrap` resumes.
---@param own_function function A C function, or one of the library's.
---@return thread?
function module_state.get_wrapped_coroutine(own_function)
  for i = 1, math.huge do
    local name, value = getupvalue(own_function, i)
    if not name or type(value) == "thread" then return value end
  end
end

---@return moonstage.ModuleState
function module_state.scan()
  local objects, exported, files, entry_count = new_weak_table(), new_weak_table(), {}, 0
  local containers, container_count, functions = {}, 0, {}

  local function add(value)
    local kind = type(value)
    if objects[value] or kind == "userdata" and is_stateless_userdata(value) then return end
    if kind == "userdata" and core.thaw(value) then return add(core.thaw(value)) end
    objects[value] = true
    if kind == "function" then
      functions[#functions + 1] = value
    elseif kind == "table" or kind == "userdata" then
      container_count = container_count + 1
      containers[container_count] = value
    end
  end

  local function scan_containers()
    while container_count > 0 do
      local container = containers[container_count]
      container_count = container_count - 1
      local meta = getmetatable(container)
      if meta then add(meta) end
      if type(container) == "table" then
        for key, value in next, container do
          entry_count = entry_count + 1
          if IS_OBJECT[type(value)] then add(value) end
          if IS_OBJECT[type(key)] then add(key) end
        end
      end
    end
  end

  local function scan_function(f)
    local source = get_source(f)
    if not source or is_own_source(source) then
      local co = module_state.get_wrapped_coroutine(f)
      if co then add(co) end
      return
    end
    files[source] = files[source] or new_weak_table()
    files[source][f] = true
    if compat.is_luajit then add(getfenv(f)) end
    for i = 1, math.huge do
      local name, value = getupvalue(f, i)
      if not name then return end
      entry_count, objects[upvalueid(f, i)] = entry_count + 1, true
      if IS_OBJECT[type(value)] then add(value) end
    end
  end

  -- Marking these first keeps the traversal out of them.
  objects[loaded] = true
  for name, module in next, loaded do
    if module_state.is_own_module(name) and type(module) == "table" then objects[module] = true end
  end
  for _, module in next, loaded do
    if IS_OBJECT[type(module)] then add(module) end
  end
  scan_containers()
  for _, f in ipairs(functions) do exported[f] = true end
  while functions[1] do
    scan_function(table.remove(functions))
    scan_containers()
  end
  return { objects = objects, exported = exported, files = files, entry_count = entry_count }
end

---Returns the set of objects that are reachable from the keys of `roots` through table entries.
---@param roots table<any, true>
---@return table<any, true>
function module_state.get_reachable(roots)
  local reachable, pending = new_weak_table(), {}
  local function add(value)
    if not IS_OBJECT[type(value)] or reachable[value] then return end
    reachable[value] = true
    if type(value) == "table" and not rawequal(value, loaded) then pending[#pending + 1] = value end
  end
  for root in next, roots do add(root) end
  while pending[1] do
    for key, value in next, table.remove(pending) do
      add(key)
      add(value)
    end
  end
  return reachable
end

return module_state
