-- What the standard library's functions, and moonstage's own, do to their arguments. Each model
-- takes the analysis and a list of arguments, and returns a list of results or nothing.
local PointsTo = require "moonstage.vm.preemption.points_to"
local core = require "moonstage.core"
local module_state = require "moonstage.vm.preemption.module_state"

local next, type, loaded = next, type, package.loaded

local EMPTY = {}

---@type table<function, fun(analysis: moonstage.Analysis, arguments: moonstage.ValueList, literal: string?): table?>
local models = {}

local function read_only() end

for _, name in ipairs { "bit", "coroutine", "io", "math", "os", "string", "utf8", "moonstage.core" } do
  for _, f in next, loaded[name] or EMPTY do
    if type(f) == "function" and not core.get_function_source(f) then models[f] = read_only end
  end
end

---Registers `model` for the function at `path`, as it is now and as it was when the VM started.
---@param path string
---@param model function
local function define(path, model)
  local library, name = path:match("^(%a+)%.(.+)$")
  for _, globals in ipairs { _G, core.standard } do
    local f = rawget(library and rawget(globals, library) or library and EMPTY or globals, name or path)
    local source = type(f) == "function" and core.get_function_source(f)
    if type(f) == "function" and (not source or core.is_own_source(source)) then models[f] = model end
  end
end

for path in ("error print rawequal rawlen tonumber tostring type table.concat"):gmatch("%S+") do
  define(path, read_only)
end

local function get_entries(analysis, tables)
  local keys, values
  for object in next, tables or EMPTY do
    local more_keys, more_values = analysis.sets:get_entries(object)
    keys, values = analysis.sets:union(keys, more_keys), analysis.sets:union(values, more_values)
  end
  return keys, values
end

local function get_first(analysis, arguments) return analysis.get_value(arguments, 1) end

local function get_elements(analysis, arguments)
  return (select(2, get_entries(analysis, get_first(analysis, arguments))))
end

local function drop_values(list, count)
  local rest = { n = math.max(list.n - count, 0), rest = list.rest }
  for i = 1, rest.n do rest[i] = list[i + count] end
  return rest
end

local ipairs_step = ipairs(EMPTY)
models[ipairs_step] = function(analysis, arguments) return { n = 2, nil, get_elements(analysis, arguments) } end
define("next", function(analysis, arguments)
  return { n = 2, get_entries(analysis, get_first(analysis, arguments)) }
end)

for name, step in next, { ipairs = ipairs_step, pairs = next } do
  local steps = { [step] = true }
  define(name, function(analysis, arguments) return { n = 2, steps, get_first(analysis, arguments) } end)
end

for _, path in ipairs { "rawget", "unpack", "table.unpack" } do
  define(path, function(analysis, arguments) return { n = 0, rest = get_elements(analysis, arguments) } end)
end

define("assert", function(_, arguments) return arguments end)

define("select", function(analysis, arguments, literal)
  return { n = 0, rest = literal ~= "#" and analysis:merge_values(arguments, 2) or nil }
end)

for name, fixed_count in next, { pcall = 1, xpcall = 2 } do
  define(name, function(analysis, arguments)
    local results = analysis:call(get_first(analysis, arguments), drop_values(arguments, fixed_count))
    local with_status = { n = results.n + 1, rest = results.rest }
    for i = 1, results.n do with_status[i + 1] = results[i] end
    return with_status
  end)
end

define("require", function(_, _, literal) return { n = 1, literal and PointsTo.to_set(loaded[literal]) } end)

define("getmetatable", function(analysis, arguments)
  local found
  for object in next, get_first(analysis, arguments) or EMPTY do
    found = analysis.sets:union(found, PointsTo.get_metatables(object))
  end
  return { n = 1, found }
end)

define("setmetatable", function(analysis, arguments)
  local tables = get_first(analysis, arguments)
  analysis:write(tables)
  for object in next, tables or EMPTY do
    if PointsTo.get_kind(object) == "table" then
      analysis.sets:extend(object, "metatable", analysis.get_value(arguments, 2))
    end
  end
  return { n = 1, tables }
end)

for _, path in ipairs { "rawset", "table.insert" } do
  define(path, function(analysis, arguments)
    analysis:store(get_first(analysis, arguments), nil, analysis:merge_values(arguments, 2))
    return { n = 1, get_first(analysis, arguments) }
  end)
end

for _, path in ipairs { "table.remove", "table.sort", "coroutine.resume", "coroutine.close" } do
  define(path, function(analysis, arguments)
    analysis:write(get_first(analysis, arguments))
    return { n = 1, get_elements(analysis, arguments) }
  end)
end

define("table.move", function(analysis, arguments)
  local destination = analysis.get_value(arguments, arguments.n >= 5 and 5 or 1)
  analysis:store(destination, nil, get_elements(analysis, arguments))
  return { n = 1, destination }
end)

define("table.pack", function(analysis, arguments)
  local models_of_node = analysis.node.models
  models_of_node.packed = models_of_node.packed or { [PointsTo.new_model { kind = "table", fields = {} }] = true }
  analysis:store(models_of_node.packed, nil, analysis:merge_values(arguments, 1))
  return { n = 1, models_of_node.packed }
end)

define("math.randomseed", function(analysis)
  analysis.seeds_random_generator = analysis.seeds_random_generator or analysis.node.is_local
end)

local builtins = {}

---Returns the model of `f`, or nil if `f` is the user's or is an unknown C function.
---@param f function
---@return function?
function builtins.find(f)
  local source = core.get_function_source(f)
  if models[f] or source and not core.is_own_source(source) then return models[f] end
  local co = module_state.get_wrapped_coroutine(f)
  if co then return function(analysis) analysis:write({ [co] = true }) end end
  return source and read_only
end

return builtins
