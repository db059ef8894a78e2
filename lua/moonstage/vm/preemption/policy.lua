-- Decides whether a handler can be preempted where it is, without exposing module-level state that
-- is partly updated. The count hook calls this through preempt_check.c, with a description of the stack.
--
-- A file is *stateful* if any of its shared closures can write module-level state. That covers its
-- functions that only read, too. A handler is not preempted while a frame on its stack:
--   * belongs to a stateful file,
--   * can write to shared objects that it holds, such as a module-level object passed as `self`, or
--   * was entered by a tail call, which hides its caller, and holds state that some file writes.
local PointsTo = require "moonstage.vm.preemption.points_to"
local core = require "moonstage.core"
local effects = require "moonstage.vm.preemption.effects"
local module_state = require "moonstage.vm.preemption.module_state"

local next, type, rawequal, loaded = next, type, rawequal, package.loaded
local getinfo, getlocal, getmetatable = debug.getinfo, debug.getlocal, debug.getmetatable
local getupvalue, upvalueid = debug.getupvalue, rawget(debug, "upvalueid")
local new_weak_table, IS_OBJECT = module_state.new_weak_table, module_state.IS_OBJECT

---All the frames of one function on the stack.
---@class moonstage.Frames
---@field is_tail_call? boolean
---@field [integer] table<any, true> The objects in each local variable, by register. -1 is `...`.

-- Module state up to this size is scanned for every decision. Larger state is scanned again after
-- the time of the last scan multiplied by one of these factors.
local MAX_SMALL_ENTRY_COUNT = 1000
local RESCAN_FACTOR, TAIL_CALL_RESCAN_FACTOR = 50, 3
-- Limits of the search for shared objects inside one of an actor's own tables.
local MAX_SEARCH_DEPTH, MAX_SEARCH_WIDTH, MAX_SEARCH_COUNT = 3, 32, 200
local MAX_CACHED_SIGNATURES = 64

local EMPTY = {}

---@type moonstage.ModuleState
local state
local scan_end_time, scan_duration, is_scan_current = 0, 0, false
---@type table<any, true>? Cached for `state`: what is reachable from the objects that files write.
local mutable_objects

-- Results of the analysis, which are discarded when a module is loaded or replaced.
local known_modules, known_module_count = {}, -1
local file_effects, frame_effects, receiver_writers

---@return boolean
local function have_modules_changed()
  local count, has_changed = 0, false
  for name, module in next, loaded do
    if not module_state.is_own_module(name) then
      count = count + 1
      if not rawequal(known_modules[name], module) then known_modules[name], has_changed = module, true end
    end
  end
  has_changed, known_module_count = has_changed or count ~= known_module_count, count
  return has_changed
end

local function scan_state()
  local start_time = core.get_cpu_time()
  state, mutable_objects, is_scan_current = module_state.scan(), nil, true
  scan_end_time, scan_duration = core.now(), core.get_cpu_time() - start_time
end

---@param factor number
local function rescan_if_due(factor)
  if is_scan_current then return end
  local is_small = state.entry_count <= MAX_SMALL_ENTRY_COUNT
  if is_small or core.now() - scan_end_time >= factor * scan_duration then scan_state() end
end

---@param result moonstage.Effects
---@return string? reason Nil if the analysed code writes nothing.
local function describe_writer(result)
  if not result.writer then return nil end
  local info = getinfo(result.writer, "S")
  if result.is_incomplete then return ("because %s is too complex to analyse"):format(info.short_src) end
  return ("because the function at %s:%d modifies module-level state"):format(info.short_src, info.linedefined)
end

---@param source string
---@return { reason: string?, written: table<any, true>? }
local function get_file_effects(source)
  if file_effects[source] or not state.files[source] then return file_effects[source] or EMPTY end
  local roots = {}
  for f in next, state.files[source] do roots[#roots + 1] = { f = f } end
  local result = roots[1] and effects.analyse(state, roots) or EMPTY
  local written = new_weak_table()
  for object in next, result.written or EMPTY do written[object] = true end
  file_effects[source] = { reason = describe_writer(result), written = written }
  return file_effects[source]
end

local search_count = 0

---Appends to `parts` a description of each shared object that `object` is or holds.
---@return boolean is_found
local function find_shared(parts, label, object, depth)
  if type(object) == "function" then return false end
  if state.objects[object] then
    parts[#parts + 1] = ("%s=%p"):format(label, object)
    return true
  end
  if depth == 0 then search_count = 0 end
  local is_found, width = false, 0
  for key, value in next, type(object) == "table" and depth < MAX_SEARCH_DEPTH and object or EMPTY do
    width, search_count = width + 1, search_count + 1
    if width > MAX_SEARCH_WIDTH or search_count > MAX_SEARCH_COUNT then break end
    if IS_OBJECT[type(value)] and find_shared(parts, type(key) == "string" and key or "*", value, depth + 1) then
      is_found = true
    end
  end
  if is_found then parts[#parts + 1] = label end
  return is_found
end

---Returns the members of `objects` that are or hold shared objects, except those in `known`.
local function select_shared(parts, register, objects, known)
  local selected
  for object in next, objects or EMPTY do
    local is_known = known[object] or known[state.objects[object] and "summary" or "table"]
    if not is_known and find_shared(parts, register, object, 0) then
      selected = selected or {}
      selected[object] = true
    end
  end
  return selected
end

---Analyses `root`, unless the result for the objects that `parts` describes is cached.
---@return { reason: string?, assigned: table<integer, table> }
local function get_frame_effects(root, parts)
  local cache, signature = frame_effects[root.f], table.concat(parts, " ")
  if cache and cache[signature] then return cache[signature] end
  if not cache or cache[1] == MAX_CACHED_SIGNATURES then cache = { 0 } end
  local result, assigned = effects.analyse(state, { root }), {}
  for register, set in next, result.assigned do
    assigned[register] = new_weak_table()
    for object in next, set do
      local kind = PointsTo.get_kind(object)
      assigned[register][kind == "real" and object or kind] = true
    end
  end
  local reason = describe_writer(result)
    or result.seeds_random_generator and "because it seeds the VM's random number generator" or nil
  frame_effects[root.f], cache[1], cache[signature] = cache, cache[1] + 1, { reason = reason, assigned = assigned }
  return cache[signature]
end

---Returns a reason if `f` can write to the shared objects in its frames or upvalues.
---@param f function
---@param frames moonstage.Frames
---@return string?
local function check_frames(f, frames)
  local parts, parameter_count = {}, getinfo(f, "u").nparams
  local arguments = { n = parameter_count, rest = select_shared(parts, -1, frames[-1], EMPTY) }
  for i = 1, parameter_count do arguments[i] = select_shared(parts, i - 1, frames[i - 1], EMPTY) end
  for i = 1, math.huge do
    local name, value = getupvalue(f, i)
    if not name then break end
    if IS_OBJECT[type(value)] and not state.objects[upvalueid(f, i)] then find_shared(parts, "^" .. i, value, 0) end
  end
  local root = { f = f, arguments = arguments }
  local result = get_frame_effects(root, parts)
  if result.reason then return result.reason end
  -- A local variable may hold a shared object whose origin the analysis could not follow.
  root.locals = {}
  for register, objects in next, frames do
    if type(register) == "number" and register >= parameter_count then
      root.locals[register] = select_shared(parts, register, objects, result.assigned[register] or EMPTY)
    end
  end
  return next(root.locals) and get_frame_effects(root, parts).reason
end

---Returns a reason if any method of the shared table `receiver` modifies it. One of its methods is
---running, and may depend on that state even if it only reads.
---@param receiver table
---@return string?
local function check_receiver(receiver)
  if receiver_writers[receiver] ~= nil then return receiver_writers[receiver] or nil end
  local roots, arguments, visited, class = {}, { n = 1, { [receiver] = true } }, {}, receiver
  -- The methods of a class apply to its instances, and not to the class.
  if rawget(receiver, "__index") ~= nil then return nil end
  while type(class) == "table" and not visited[class] do
    for name, f in next, class do
      local source = type(f) == "function" and core.get_function_source(f)
      local is_method = source and not core.is_own_source(source) and getlocal(f, 1) == "self"
      local is_constructor = name == "new" or name == "init" or name == "_init" or name == "initialize"
      if is_method and not is_constructor then roots[#roots + 1] = { f = f, arguments = arguments } end
    end
    visited[class], class = true, rawget(getmetatable(class) or EMPTY, "__index")
  end
  receiver_writers[receiver] = roots[1] and describe_writer(effects.analyse(state, roots)) or false
  return receiver_writers[receiver] or nil
end

---@return table<any, true>? objects Nil if no file is stateful.
local function get_mutable_objects()
  if not mutable_objects then
    local written = {}
    for source in next, state.files do
      for object in next, get_file_effects(source).written or EMPTY do written[object] = true end
    end
    mutable_objects = module_state.get_reachable(written)
  end
  return next(mutable_objects) ~= nil and mutable_objects or nil
end

local TAIL_CALL_REASON = "because a tail call may have passed it module-level state"

---Returns a reason if the caller that a tail call replaced may have been updating module-level state.
---@param f function
---@param frames moonstage.Frames
---@return string?
local function check_tail_call(f, frames)
  local held = {}
  for register = -1, getinfo(f, "u").nparams - 1 do
    for object in next, frames[register] or EMPTY do
      local source = type(object) == "function" and core.get_function_source(object)
      local reason = source and get_file_effects(source).reason
      if reason then return reason end
      if type(object) ~= "function" then held[#held + 1] = object end
    end
  end
  if not held[1] then return nil end
  -- An object that was stored in a module since the last scan would be taken for the actor's own.
  if not is_scan_current and get_mutable_objects() then rescan_if_due(TAIL_CALL_RESCAN_FACTOR) end
  if not is_scan_current and get_mutable_objects() then return TAIL_CALL_REASON end
  local shared = {}
  for _, object in ipairs(held) do shared[object] = find_shared({}, "", object, 0) or nil end
  local mutable = next(shared) ~= nil and get_mutable_objects()
  if not mutable then return nil end
  for object in next, module_state.get_reachable(shared) do
    if mutable[object] and type(object) ~= "function" then return TAIL_CALL_REASON end
  end
end

local preemption = {}

---Returns nil if the handler can be preempted, or else the reason, as a phrase for the log.
---@param stack table<function, moonstage.Frames> The user's Lua functions on the handler's stack.
---@param coroutines thread[] The user's coroutines that the handler is inside.
---@return string?
function preemption.get_unsafe_reason(stack, coroutines)
  is_scan_current = false
  if have_modules_changed() then
    file_effects, frame_effects, receiver_writers = {}, new_weak_table(), new_weak_table()
    scan_state()
  end
  for f in next, stack do
    local reason = (file_effects[core.get_function_source(f)] or EMPTY).reason
    if reason then return reason end
  end
  rescan_if_due(RESCAN_FACTOR)
  for _, co in ipairs(coroutines) do
    if state.objects[co] then return "because it is inside a coroutine that a module holds" end
  end
  for f, frames in next, stack do
    local reason = get_file_effects(core.get_function_source(f)).reason or check_frames(f, frames)
      or frames.is_tail_call and check_tail_call(f, frames)
    for receiver in next, getlocal(f, 1) == "self" and frames[0] or EMPTY do
      reason = reason or type(receiver) == "table" and state.objects[receiver] and check_receiver(receiver)
    end
    if reason then return reason end
  end
end

return preemption
