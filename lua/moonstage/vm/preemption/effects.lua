-- Determines whether functions can modify module-level state, by abstract interpretation of their
-- bytecode over the objects that their upvalues hold now.
--
-- The analysis is flow-sensitive within a function, and merges all the calls of a function. It
-- repeats until no set grows. A *write* is an assignment to a shared upvalue, a store into a shared
-- object, or passing a shared object to code that cannot be analysed.
--
-- A function that another file exports is *foreign*. Its writes count only if they reach an object
-- that was passed to it, or if another call observes them (see call_sequences.lua).
local PointsTo = require "moonstage.vm.preemption.points_to"
local builtins = require "moonstage.vm.preemption.builtin_effects"
local bytecode = require "moonstage.vm.preemption.bytecode"
local call_sequences = require "moonstage.vm.preemption.call_sequences"
local core = require "moonstage.core"
local module_state = require "moonstage.vm.preemption.module_state"

local next, type, dump = next, type, string.dump
local getupvalue, upvalueid, getfenv = debug.getupvalue, rawget(debug, "upvalueid"), rawget(debug, "getfenv")
local get_kind, to_set, new_model = PointsTo.get_kind, PointsTo.to_set, PointsTo.new_model

-- Code that takes more steps than this to analyse is assumed to write. After the first write, the
-- analysis continues only to find which objects are written.
local MAX_STEP_COUNT, MAX_STEP_COUNT_AFTER_WRITE = 300000, 10000
-- How many nested foreign calls are followed only to find what they return.
local MAX_FOREIGN_DEPTH = 3
-- A recursive function can pass on one more value in each pass, so values after these are merged.
local MAX_VALUE_COUNT = 16

-- Methods of strings, refs and reply handles, whose receivers are not tracked.
local READ_ONLY_METHODS = {}
for name in ("ask ask_async ask_within format gsub reply tell"):gmatch("%S+") do READ_ONLY_METHODS[name] = true end

local EMPTY, CAPTURED = {}, {}

---Arguments or results: a set for each of the first `n`, and `rest` for all later ones.
---@alias moonstage.ValueList { n: integer, rest: table?, [integer]: table? }

local NO_VALUES = { n = 0 }

---@class moonstage.Analysis
---@field sets moonstage.PointsTo
---@field state moonstage.ModuleState
---@field source string The file under analysis.
---@field written table<any, true>
---@field writer? function The first function that was found to write.
---@field seeds_random_generator? boolean
---@field package node table The function being interpreted.
---@field package nodes table[]
---@field package nodes_by_function table<boolean, table> By whether they are local.
---@field package cells table<any, table> By the id of a real upvalue.
---@field package passed table<any, true> What was passed to foreign functions.
---@field package foreign_writes table<any, function>
---@field package foreign_entries table<table, moonstage.CallUsage> The foreign nodes that local code calls.
---@field package is_module table<any, true>
---@field package local_reads table<any, true>
---@field package discards_results? boolean The call being interpreted is a statement.
---@field package is_final_pass? boolean
local Analysis = {}
Analysis.__index = Analysis

---@param list moonstage.ValueList
---@param i integer
---@return table? set
function Analysis.get_value(list, i)
  if i <= list.n then return list[i] end
  return list.rest
end

local get_value = Analysis.get_value

---@param list moonstage.ValueList
---@param first integer
---@return table? set The union of the values from position `first` on.
function Analysis:merge_values(list, first)
  local set = list.rest
  for i = first, list.n do set = self.sets:union(set, list[i]) end
  return set
end

---@param into moonstage.ValueList
---@param list moonstage.ValueList
function Analysis:extend_values(into, list)
  for i = into.n + 1, math.min(list.n, MAX_VALUE_COUNT) do into[i], into.n = into.rest, i end
  for i = 1, into.n do self.sets:extend(into, i, get_value(list, i)) end
  self.sets:extend(into, "rest", self:merge_values(list, into.n + 1))
end

---Records a write to each member of `set` that is module-level state.
---@param set table?
function Analysis:write(set)
  for object in next, set or EMPTY do
    if self.sets:is_state(object) and self.node.is_local then
      self.written[object], self.writer = true, self.writer or self.node.owner
      self.sets.remaining_steps = math.min(self.sets.remaining_steps, MAX_STEP_COUNT_AFTER_WRITE)
    elseif self.sets:is_state(object) then
      self.foreign_writes[object], self.node.writes[object] = self.node.owner, true
    end
  end
end

---@param tables table?
---@param key string|false|nil
---@param value table?
---@param key_objects table?
function Analysis:store(tables, key, value, key_objects)
  -- `self.__index = self` in a constructor assigns the same value each time.
  if key ~= "__index" then self:write(tables) end
  for object in next, tables or EMPTY do
    if get_kind(object) == "table" then
      self.sets:extend(object.fields, key or PointsTo.ANY_KEY, value)
      self.sets:extend(object.fields, PointsTo.KEYS, key_objects)
    end
  end
end

---@param object any
---@param name string
---@return table? set
function Analysis:get_metamethods(object, name)
  local found
  for meta in next, PointsTo.get_metatables(object) or EMPTY do
    found = self.sets:union(found, self.sets:get_field(meta, name))
  end
  return found
end

local function is_function(object) return type(object) == "function" or get_kind(object) == "closure" end

---@param tables table?
---@param key string|false|nil
---@param visited? table<any, true> The classes that this lookup has already searched.
---@return table? set
function Analysis:index(tables, key, visited)
  local sets, found = self.sets, nil
  for object in next, tables or EMPTY do
    sets:charge(3)
    local field = sets:get_field(object, key)
    found = sets:union(found, field)
    local is_present = key and type(object) == "table" and get_kind(object) == "real" and rawget(object, key) ~= nil
    for parent in next, not is_present and self:get_metamethods(object, "__index") or EMPTY do
      if not is_function(parent) then
        -- A computed key of an instance is taken to name its data, and not a member of its class.
        visited = visited or {}
        if key and not visited[parent] then
          visited[parent] = true
          found = sets:union(found, self:index({ [parent] = true }, key, visited))
        end
      elseif get_kind(parent) == "closure" or core.get_function_source(parent) then
        found = sets:union(found, get_value(self:call({ [parent] = true }, { n = 1, { [object] = true } }), 1))
      end
    end
  end
  return found
end

---Returns the real objects that the values in `list` are or hold.
---@param list moonstage.ValueList
---@return table<any, true>
---@return integer step_count
local function get_real_arguments(list)
  local members = {}
  for i = 1, list.n + 1 do
    for object in next, get_value(list, i) or EMPTY do members[object] = true end
  end
  return PointsTo.get_real_objects(members)
end

local prototypes = setmetatable({}, { __mode = "v" })

---@param f function|table A Lua function, or a closure model.
---@param is_local boolean
---@param foreign_depth integer
---@return table node
function Analysis:get_node(f, is_local, foreign_depth)
  local node = self.nodes_by_function[is_local][f]
  if node then return node end
  node = { is_local = is_local, foreign_depth = foreign_depth, arguments = { n = 0 }, results = { n = 0 },
    entry_states = {}, models = {}, register_cells = {}, assigned = {},
    reads = is_local and self.local_reads or {}, writes = {}, callees = {} }
  if type(f) == "function" then
    local code = dump(f, true)
    node.prototype, node.cells = prototypes[code] or bytecode.translate(code), {}
    node.owner, node.environment, prototypes[code] = f, getfenv and to_set(getfenv(f)), node.prototype
    for i = 1, #node.prototype.captures do
      local id = upvalueid(f, i)
      self.cells[id] = self.cells[id] or { value = to_set((select(2, getupvalue(f, i)))), id = id }
      node.cells[i - 1] = self.cells[id]
    end
  else
    node.prototype, node.cells = f.prototype, f.cells
    node.owner, node.environment = f.parent.owner, f.parent.environment
  end
  self.nodes_by_function[is_local][f], self.nodes[#self.nodes + 1] = node, node
  return node
end

---@param f function|table
---@param arguments moonstage.ValueList
---@return moonstage.ValueList results
function Analysis:call_lua_function(f, arguments)
  local caller = self.node
  local is_local
  if type(f) == "function" then
    is_local = core.get_function_source(f) == self.source or caller.is_local and not self.state.exported[f]
  else
    is_local = f.parent.is_local
  end
  local depth = is_local and 0 or caller.foreign_depth + 1
  if not is_local then
    local passes_state, objects, step_count = false, get_real_arguments(arguments)
    self.sets:charge(step_count)
    for object in next, objects do
      passes_state = passes_state or type(object) ~= "function"
      if caller.is_local then self.passed[object] = true end
    end
    if depth > MAX_FOREIGN_DEPTH and not passes_state then
      caller.has_skipped_call = true
      return NO_VALUES
    end
  end
  local node = self:get_node(f, is_local, depth)
  if not is_local then caller.callees[node] = true end
  if not is_local and caller.is_local then
    local usage = self.foreign_entries[node] or {}
    self.foreign_entries[node], usage[self.discards_results and "discards_result" or "uses_result"] = usage, true
  end
  self:extend_values(node.arguments, arguments)
  return node.results
end

---@param arguments moonstage.ValueList
---@return moonstage.ValueList results
function Analysis:call_unknown_function(arguments)
  for i = 1, arguments.n + 1 do self:write(get_value(arguments, i)) end
  return NO_VALUES
end

---@param callee any
---@param arguments moonstage.ValueList
---@param literal? string The first argument, if it is a constant string.
---@return moonstage.ValueList results
function Analysis:call_object(callee, arguments, literal)
  self.sets:charge(5)
  if is_function(callee) then
    local builtin = type(callee) == "function" and builtins.find(callee)
    if builtin then return builtin(self, arguments, literal) or NO_VALUES end
    if type(callee) ~= "function" or core.get_function_source(callee) then
      return self:call_lua_function(callee, arguments)
    end
    return self:call_unknown_function(arguments)
  end
  local results, with_self = nil, { n = arguments.n + 1, rest = arguments.rest, { [callee] = true } }
  for i = 1, arguments.n do with_self[i + 1] = arguments[i] end
  for metamethod in next, type(callee) == "table" and self:get_metamethods(callee, "__call") or EMPTY do
    if is_function(metamethod) then results = self:call_object(metamethod, with_self) end
  end
  if results then return results end
  -- A table without `__call` is in the set only because the set is approximate.
  if type(callee) == "table" and get_kind(callee) ~= "summary" then return NO_VALUES end
  return self:call_unknown_function(arguments)
end

---@param callees table?
---@param arguments moonstage.ValueList
---@param literal? string
---@return moonstage.ValueList results
function Analysis:call(callees, arguments, literal)
  if not callees then
    -- Until the sets stop growing, a callee may be missing only because it has not been reached.
    return self.is_final_pass and self:call_unknown_function(arguments) or NO_VALUES
  end
  local first = next(callees)
  if next(callees, first) == nil then return self:call_object(first, arguments, literal) end
  local results = { n = 0 }
  for callee in next, callees do
    local list = self:call_object(callee, arguments, literal)
    for i = results.n + 1, list.n do results[i], results.n = results.rest, i end
    for i = 1, results.n do results[i] = self.sets:union(results[i], get_value(list, i)) end
    results.rest = self.sets:union(results.rest, list.rest)
  end
  return results
end

-- The interpreter. `registers[r]` is the set in register r, and `registers[-1 - r]` is CAPTURED
-- while a closure shares that variable. `literals[r]` is the constant string in r, and `keys[r]` the
-- constant key that r was read with; both hold only until the next jump target.

local function read(self, frame, r)
  local set = frame.registers[r]
  if frame.registers[-1 - r] then return self.sets:union(set, self.node.register_cells[r].value) end
  return set
end

local function assign(self, frame, r, set)
  local node = self.node
  frame.registers[r], frame.literals[r], frame.keys[r] = set, nil, nil
  if not set then return end
  if node.is_root then node.assigned[r] = self.sets:union(node.assigned[r], set) end
  if frame.registers[-1 - r] then self.sets:extend(node.register_cells[r], "value", set) end
end

---Assigns the result of an index or a call, which may be an object that was observed in `r`.
local function assign_result(self, frame, r, set)
  local observed = self.node.observed
  assign(self, frame, r, observed and self.sets:union(set, observed[r]) or set)
end

local function assign_results(self, frame, instruction, list)
  frame.open_register, frame.open_values = instruction.target, list
  for i = 1, instruction.target_count or 0 do
    assign_result(self, frame, instruction.target + i - 1, get_value(list, i))
  end
end

local function read_values(self, frame, instruction)
  local first = instruction.source
  local list = { n = instruction.source_count or frame.open_register - first }
  for i = 1, list.n do list[i] = read(self, frame, first + i - 1) end
  if instruction.is_open then
    local open = frame.open_values
    for i = 1, open.n do list[list.n + i] = open[i] end
    list.n, list.rest = list.n + open.n, open.rest
  end
  return list
end

local function read_table(self, frame, instruction)
  if instruction.object then return read(self, frame, instruction.object) end
  if instruction.upvalue then return self.node.cells[instruction.upvalue].value end
  return self.node.environment
end

local function read_key(frame, instruction) return instruction.key or frame.literals[instruction.key_register] end

local function call(self, frame, instruction)
  local callees = read(self, frame, instruction.object)
  if not callees and READ_ONLY_METHODS[frame.keys[instruction.object]] then return NO_VALUES end
  self.discards_results = instruction.op == "call" and instruction.target_count == 0
  local results = self:call(callees, read_values(self, frame, instruction), frame.literals[instruction.source])
  self.discards_results = false
  return results
end

---Records that the current function reads the members of `set`. Calling a module's function does not read the module.
---@param key? string|false The field that it reads. Nil if it only holds them, and may pass them to a builtin.
local function record_reads(self, set, key)
  for object in next, set or EMPTY do
    local is_lookup = key and type(object) == "table" and type(rawget(object, key)) == "function"
    if not is_lookup and (key ~= nil or not self.is_module[object]) then self.node.reads[object] = true end
  end
end

local OPERATIONS = {}

function OPERATIONS.clear(_, frame, instruction)
  for r = instruction.target, instruction.target + instruction.target_count - 1 do
    frame.registers[r], frame.literals[r], frame.keys[r] = nil, nil, nil
  end
end

function OPERATIONS.literal(self, frame, instruction)
  assign(self, frame, instruction.target, nil)
  frame.literals[instruction.target] = instruction.key or nil
end

function OPERATIONS.move(self, frame, instruction)
  assign(self, frame, instruction.target, read(self, frame, instruction.source))
end

function OPERATIONS.get_upvalue(self, frame, instruction)
  local cell = self.node.cells[instruction.upvalue]
  if cell.id then self.node.reads[cell.id] = true end
  record_reads(self, cell.value)
  assign(self, frame, instruction.target, cell.value)
end

function OPERATIONS.set_upvalue(self, frame, instruction)
  local cell = self.node.cells[instruction.upvalue]
  if cell.id then self:write({ [cell.id] = true }) end
  if instruction.source then self.sets:extend(cell, "value", read(self, frame, instruction.source)) end
end

function OPERATIONS.index(self, frame, instruction)
  local key, tables = read_key(frame, instruction), read_table(self, frame, instruction)
  local fields = self:index(tables, key)
  record_reads(self, tables, key or false)
  record_reads(self, fields)
  assign_result(self, frame, instruction.target, fields)
  frame.keys[instruction.target] = key
end

function OPERATIONS.method(self, frame, instruction)
  local receiver = read_table(self, frame, instruction)
  OPERATIONS.index(self, frame, instruction)
  assign(self, frame, instruction.target + 1, receiver)
end

function OPERATIONS.store(self, frame, instruction)
  local source, key_register = instruction.source, instruction.key_register
  Analysis.store(self, read_table(self, frame, instruction), read_key(frame, instruction),
    source and read(self, frame, source), key_register and read(self, frame, key_register))
end

function OPERATIONS.set_list(self, frame, instruction)
  self:store(read_table(self, frame, instruction), nil, self:merge_values(read_values(self, frame, instruction), 1))
end

function OPERATIONS.new_table(self, frame, instruction)
  local models = self.node.models
  models[instruction] = models[instruction] or { [new_model { kind = "table", fields = {} }] = true }
  assign(self, frame, instruction.target, models[instruction])
end

function OPERATIONS.closure(self, frame, instruction)
  local node, cells = self.node, {}
  for i, capture in ipairs(instruction.child.captures) do
    local r = capture.index
    if capture.is_register then
      node.register_cells[r] = node.register_cells[r] or {}
      -- A recursive local function captures its own register, before it is assigned.
      if r ~= instruction.target then self.sets:extend(node.register_cells[r], "value", frame.registers[r]) end
      frame.registers[-1 - r] = CAPTURED
    end
    cells[i - 1] = capture.is_register and node.register_cells[r] or node.cells[r]
  end
  if not node.models[instruction] then
    local model = new_model { kind = "closure", prototype = instruction.child, cells = cells, parent = node }
    node.models[instruction] = { [model] = true }
    self:get_node(model, node.is_local, node.foreign_depth) -- Code that is not analysed may call it.
  end
  assign(self, frame, instruction.target, node.models[instruction])
end

function OPERATIONS.close(_, frame, instruction)
  for key in next, frame.registers do
    if key <= -1 - instruction.source then frame.registers[key] = nil end
  end
end

function OPERATIONS.vararg(self, frame, instruction)
  local arguments, offset = self.node.arguments, self.node.prototype.parameter_count
  local list = { n = math.max(arguments.n - offset, 0), rest = arguments.rest }
  for i = 1, list.n do list[i] = arguments[offset + i] end
  assign_results(self, frame, instruction, list)
end

function OPERATIONS.call(self, frame, instruction)
  assign_results(self, frame, instruction, call(self, frame, instruction))
end

function OPERATIONS.tail_call(self, frame, instruction)
  self:extend_values(self.node.results, call(self, frame, instruction))
end

OPERATIONS["return"] = function(self, frame, instruction)
  self:extend_values(self.node.results, read_values(self, frame, instruction))
end

---Merges `registers` into the state at the jump target `pc`.
local function merge_state(self, registers, pc, is_backward)
  local states = self.node.entry_states
  local state = states[pc] or {}
  local has_changed = self.sets.has_changed or is_backward and not states[pc]
  states[pc] = state
  for r, set in next, registers do has_changed = self.sets:extend(state, r, set) and is_backward or has_changed end
  self.sets.has_changed = has_changed
  return state
end

---Interprets one function once, from its first instruction to its last.
---@param node table
function Analysis:interpret(node)
  local instructions = node.prototype.instructions
  local frame = { registers = {}, literals = {}, keys = {} }
  self.node = node
  self.sets:charge(#instructions)
  for i = 1, node.prototype.parameter_count do frame.registers[i - 1] = get_value(node.arguments, i) end
  for pc, instruction in ipairs(instructions) do
    if node.entry_states[pc] then
      local registers = {}
      for r, set in next, merge_state(self, frame.registers or EMPTY, pc, false) do registers[r] = set end
      frame.registers, frame.literals = registers, {}
    end
    if frame.registers then
      if instruction.op then OPERATIONS[instruction.op](self, frame, instruction) end
      if instruction.jump then merge_state(self, frame.registers, instruction.jump, instruction.jump <= pc) end
      if instruction.is_last then frame.registers = nil end
    end
  end
end

function Analysis:run()
  repeat
    self.sets.has_changed = false
    for _, node in ipairs(self.nodes) do self:interpret(node) end
    local is_done = self.is_final_pass
    self.is_final_pass = not self.sets.has_changed
  until is_done
  if next(self.foreign_writes) == nil then return end
  local observed_writer = call_sequences.find_observed_writer(self.foreign_entries, self.local_reads)
  self.writer = self.writer or observed_writer and observed_writer.owner
  local reachable = module_state.get_reachable(self.passed)
  for object, writer in next, self.foreign_writes do
    for real in next, (PointsTo.get_real_objects({ [object] = true })) do
      if reachable[real] then self.written[real], self.writer = true, self.writer or writer end
    end
  end
end

---Assumes that the functions in `roots` write every table in their upvalues, except other modules.
---@param roots moonstage.AnalysisRoot[]
function Analysis:assume_writes(roots)
  local is_other_module = {}
  for _, module in next, package.loaded do
    if type(module) == "table" then
      is_other_module[module] = true
      for _, f in next, module do
        if type(f) == "function" and core.get_function_source(f) == self.source then is_other_module[module] = false end
      end
    end
  end
  for _, root in ipairs(roots) do
    for _, cell in next, self:get_node(root.f, true, 0).cells do
      for object in next, cell.value or EMPTY do
        if self.sets:is_state(object) and not is_other_module[object] then self.written[object] = true end
      end
    end
  end
end

local effects = {}

---A function to start from, with the objects that its frames were observed to hold.
---@class moonstage.AnalysisRoot
---@field f function
---@field arguments? moonstage.ValueList
---@field locals? table<integer, table> Sets by register.

---@class moonstage.Effects
---@field writer? function A function that writes module-level state. Nil if there is none.
---@field is_incomplete? boolean The step limit was reached before any write was found; `writer` is the first root.
---@field written table<any, true> The objects written, or tables that they are reachable from.
---@field seeds_random_generator? boolean
---@field assigned table<integer, table> The set of everything assigned to each register of the first root.

---@param state moonstage.ModuleState
---@param roots moonstage.AnalysisRoot[] At least one.
---@return moonstage.Effects
function effects.analyse(state, roots)
  local analysis = setmetatable({
    sets = PointsTo.new(state.objects, MAX_STEP_COUNT), state = state, source = core.get_function_source(roots[1].f),
    written = {}, nodes = {}, nodes_by_function = { [true] = {}, [false] = {} }, cells = {}, passed = {},
    foreign_writes = {}, foreign_entries = {}, local_reads = {}, is_module = {},
  }, Analysis)
  for _, module in next, package.loaded do analysis.is_module[module] = true end
  for _, root in ipairs(roots) do
    local node = analysis:get_node(root.f, true, 0)
    node.observed = root.locals
    analysis:extend_values(node.arguments, root.arguments or NO_VALUES)
  end
  analysis.nodes[1].is_root = true
  local is_complete, err = pcall(analysis.run, analysis)
  if not is_complete then
    if err ~= PointsTo.STEP_LIMIT_ERROR then error(err, 0) end
    analysis:assume_writes(roots)
  end
  return {
    writer = analysis.writer or not is_complete and roots[1].f or nil,
    is_incomplete = not is_complete and not analysis.writer,
    written = (PointsTo.get_real_objects(analysis.written)),
    seeds_random_generator = analysis.seeds_random_generator,
    assigned = analysis.nodes[1].assigned,
  }
end

return effects
