-- LuaJIT's fast path and dispatch loop. A call of a Lua C function ends a trace and an FFI call does not, so this
-- module lets a handler and its `tell` compile as one trace. It handles scalars, refs and small plain tables. Any
-- other message takes the slow path through the C API.
--
-- C decodes a message into the *view*, a struct that this module reads through the FFI. The *shape* of a message with
-- tables is its keys and value types; constructors.lua generates a function that builds each recurring shape.
local core = require "moonstage.core"
local ffi = require "ffi"
local wait = require "moonstage.vm.wait"

local select, type, getmetatable, yield, to_string = select, type, debug.getmetatable, coroutine.yield, ffi.string
local complete_call, RefMeta, send_request = wait.complete_call, core.RefMeta, core.send_request

-- The full encoder decides whether a module's table keeps its identity.
local exported = core.exports

-- The declarations come from ffi_calls.c, which documents them.
local interface = core.get_ffi_interface()

---@param name string
---@return any
local function import(name)
  return interface[name] or error(("moonstage.core has no FFI declaration '%s'"):format(name))
end

---@param name string
---@return any cdata
local function import_pointer(name)
  local declaration = import(name)
  return ffi.cast(declaration[1], declaration[2])
end

local refs, handler_tables, states = import "refs", import "handler_tables", import "states"

local TYPE_FALSE, TYPE_TRUE, TYPE_NUMBER = import "TYPE_FALSE", import "TYPE_TRUE", import "TYPE_NUMBER"
local TYPE_STRING, TYPE_REF = import "TYPE_STRING", import "TYPE_REF"
local SLOW_PATH, YIELD, HAS_SHAPE = import "SLOW_PATH", import "YIELD", import "HAS_SHAPE"
local SENT, DECLINED = import "SENT", import "DECLINED"
local HAS_PREDICATES, DEFAULT_ASK_SECONDS = import "HAS_PREDICATES", import "DEFAULT_ASK_SECONDS"
local MAX_ARGUMENTS, MAX_FIELDS = import "MAX_ARGUMENTS", 12
assert(MAX_ARGUMENTS == 6 and import "MAX_TABLES" == 4, "the encoder is unrolled for 6 arguments and 4 tables")

-- The view is the first member of the VM, so it is also the `vm` argument of each C function.
local vm = import_pointer "view"
local types, sizes, numbers, strings, shape_bytes = vm.types, vm.sizes, vm.numbers, vm.strings, vm.shape

local c_decode_next_message = import_pointer "decode_next_message"
local c_decline_message = import_pointer "decline_message"
local c_has_pending_reply = import_pointer "has_pending_reply"
local c_begin_message = import_pointer "begin_message"
local c_write_nil = import_pointer "write_nil"
local c_write_boolean = import_pointer "write_boolean"
local c_write_number = import_pointer "write_number"
local c_write_string = import_pointer "write_string"
local c_write_ref = import_pointer "write_ref"
local c_begin_table = import_pointer "begin_table"
local c_add_item = import_pointer "add_item"
local c_write_key = import_pointer "write_key"
local c_end_table = import_pointer "end_table"
local c_send_tell = import_pointer "send_tell"
local c_send_reply = import_pointer "send_reply"
local c_prepare_request = import_pointer "prepare_request"
local c_decode_reply = import_pointer "decode_reply"

local fast_path = {}

---@param value any
---@return boolean
local function is_ref(value)
  return type(value) == "userdata" and getmetatable(value) == RefMeta
end

local write_table

---@param value any
---@return boolean
local function write_value(value)
  local value_type = type(value)
  if value_type == "string" then
    c_write_string(vm, value, #value)
  elseif value_type == "number" then
    c_write_number(vm, value)
  elseif value_type == "table" then
    return write_table(value)
  elseif value_type == "boolean" then
    c_write_boolean(vm, value)
  elseif value_type == "nil" then
    c_write_nil(vm)
  elseif is_ref(value) then
    c_write_ref(vm, value)
  else
    return false
  end
  return true
end

-- The tables that the current message has so far. A repeated table, or a fifth one, needs the full encoder.
local first, second, third, fourth

---@param key any
---@param value any
---@return boolean
local function write_field(key, value)
  if type(key) == "string" then
    c_write_key(vm, key, #key)
  elseif type(key) ~= "number" or not c_add_item(vm, key) then
    return false
  end
  return write_value(value)
end

-- Unrolled, because a loop here would keep every caller, and so every send, from being compiled.
local WRITE_NEXT_FIELD = [[
  key, value = next(t, key)
  if key == nil then return true elseif not write_field(key, value) then return false end
]]
local write_fields = assert(load(
  "local next, write_field = ... return function(t) local key, value "
    .. WRITE_NEXT_FIELD:rep(MAX_FIELDS + 1) .. "end",
  debug.getinfo(1, "S").source))(next, write_field)

---@param t table
---@return boolean
function write_table(t)
  if fourth or getmetatable(t) or exported[t] or #t > MAX_FIELDS then return false end
  if rawequal(t, first) or rawequal(t, second) or rawequal(t, third) then return false end
  first, second, third, fourth = t, first, second, third
  c_begin_table(vm)
  if not write_fields(t) then return false end
  c_end_table(vm)
  return true
end

---Sets `vm.is_writing`: a finalizer can run wherever a trace exits, and its send must not use the message in progress.
---Fixed parameters, because only such a function can start a trace when its caller is interpreted.
---@param count integer
---@return boolean
local function write_message(count, a, b, c, d, e, f)
  vm.is_writing = 1
  c_begin_message(vm)
  local done = count <= MAX_ARGUMENTS and (count < 1 or write_value(a) and (count < 2 or write_value(b)
    and (count < 3 or write_value(c) and (count < 4 or write_value(d)
    and (count < 5 or write_value(e) and (count < 6 or write_value(f)))))))
  if first then first, second, third, fourth = nil, nil, nil, nil end
  return done
end

---@param position integer
---@return any
local function read_value(position)
  local value_type = types[position]
  if value_type == TYPE_NUMBER then return numbers[position] end
  if value_type == TYPE_STRING then return (to_string(strings[position], sizes[position])) end
  if value_type == TYPE_REF then return refs[numbers[position]] or core.get_ref_by_id(numbers[position]) end
  if value_type == TYPE_TRUE or value_type == TYPE_FALSE then return value_type == TYPE_TRUE end
  return nil
end

---@param first_index integer
---@param count integer
---@return any ...
local function read_values(first_index, count)
  if count == 1 then return (read_value(first_index)) end
  if count == 0 then return end
  if count == 2 then return read_value(first_index), (read_value(first_index + 1)) end
  if count == 3 then return read_value(first_index), read_value(first_index + 1), (read_value(first_index + 2)) end
  return read_value(first_index), read_value(first_index + 1), read_value(first_index + 2),
    read_values(first_index + 3, count - 3)
end

---@type table<string, function>
local constructors = {}

---Returns the constructor for the shape in the view, or nil if it has none yet.
---@return function?
local function get_constructor()
  local shape = to_string(shape_bytes, vm.shape_size)
  return constructors[shape]
    or require("moonstage.vm.luajit.constructors").record_shape(constructors, shape, vm, read_value)
end

---@return integer
local function try_tell(to, count, a, b, c, d, e, f)
  if vm.is_writing ~= 0 or not is_ref(to) then return DECLINED end
  local status = write_message(count, a, b, c, d, e, f) and c_send_tell(vm, to) or DECLINED
  vm.is_writing = 0
  return status
end

---@async
function fast_path.tell(to, ...)
  local status = try_tell(to, select("#", ...), ...)
  if status == DECLINED then
    complete_call(to, core.tell(to, ...))
  elseif status ~= SENT then
    complete_call(to, core.after_tell(to, status))
  end
end

---Writes the message of an ask. If this returns true, `await_reply` must follow.
---@return boolean
local function write_request(to, seconds, count, a, b, c, d, e, f)
  if vm.is_writing ~= 0 or not is_ref(to) or type(seconds) ~= "number" then return false end
  if write_message(count, a, b, c, d, e, f) and c_prepare_request(vm, to, seconds) then return true end
  vm.is_writing = 0
  return false
end

---@async
---@return any ...
local function await_reply()
  send_request()
  local count = c_decode_reply(vm)
  if count == SLOW_PATH then return complete_call(nil, core.continue()) end
  return read_values(0, count)
end

---@async
function fast_path.ask(to, ...)
  if not write_request(to, DEFAULT_ASK_SECONDS, select("#", ...), ...) then
    return complete_call(to, core.ask(to, ...))
  end
  return await_reply()
end

---@async
function fast_path.ask_within(to, seconds, ...)
  if not write_request(to, seconds, select("#", ...), ...) then
    return complete_call(to, core.ask_within(to, seconds, ...))
  end
  return await_reply()
end

if core.is_host then -- The script blocks in its waits, so a trace would gain nothing.
  fast_path.ask, fast_path.ask_within = wait.on(core.ask), wait.on(core.ask_within)
end

---@return boolean
local function try_reply(count, a, b, c, d, e, f)
  local replied = write_message(count, a, b, c, d, e, f) and c_send_reply(vm)
  vm.is_writing = 0
  return replied
end

local function send_reply(...)
  if c_has_pending_reply(vm) and not try_reply(select("#", ...), ...) then core.finish(...) end
end

local function call_prepared(handler, ...)
  if handler then core.finish(handler(...)) end
end

---@async
---@param handler function
---@param state any
local function call_handler(handler, state, ...)
  if state == nil then send_reply(handler(...)) else send_reply(handler(state, ...)) end
end

---@async
---@param selector function
---@param state any
---@param tag string
local function call_selected_handler(selector, state, tag, ...)
  local handler, takes_tag = selector(tag, ...)
  if not handler then
    core.unhandled()
  elseif takes_tag then
    call_handler(handler, state, tag, ...)
  else
    call_handler(handler, state, ...)
  end
end

---Handles the message in the view. Returns false if it must take the slow path.
---@async
---@param count integer
---@return boolean
local function handle_decoded_message(count)
  local index, tag = vm.actor_index, to_string(strings[0], sizes[0])
  local handlers, state = handler_tables[index], states[index]
  local handler, construct = handlers[tag], count == HAS_SHAPE and get_constructor()
  if count == HAS_SHAPE and not construct then return false end
  if handler then
    if construct then
      call_handler(handler, state, construct())
    else
      call_handler(handler, state, read_values(1, count))
    end
  elseif not handlers[false] or handlers[HAS_PREDICATES] then
    return false
  elseif construct then
    call_selected_handler(handlers[false], state, tag, construct())
  else
    call_selected_handler(handlers[false], state, tag, read_values(1, count))
  end
  return true
end

---Handles one event. Returns false if there is none, and the fiber must yield.
---@async
---@return boolean
local function handle_next_event()
  local count = c_decode_next_message(vm)
  if count == YIELD then return false end
  if count ~= SLOW_PATH then
    if handle_decoded_message(count) then return true end
    c_decline_message(vm)
  end
  call_prepared(core.prepare())
  return true
end

---@async
local function dispatch_events()
  while true do
    if not handle_next_event() then yield() end
  end
end

---The function that each fiber runs. It never returns.
---@async
function fast_path.run_dispatch_loop()
  while true do
    vm.is_writing = 0
    core.fail_with(select(2, xpcall(dispatch_events, core.record_traceback)))
  end
end

return fast_path
