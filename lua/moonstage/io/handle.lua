-- The base classes of moonstage.io: Handle (closing and ownership) and Stream (reading and
-- writing).
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local schema = require "moonstage.util.options"
local wait = require "moonstage.vm.wait"

local handle = {}


local DEFAULT_WINDOW = 16

---An operating system resource. It closes when its owner stops or restarts. When the owner sends
---it, the receiver becomes the owner.
---@class moonstage.io.Handle
---@field id integer
---@field shared? boolean
local Handle = { __io = true }

---@param self any
---@return boolean
local function is_handle(self)
  local meta = type(self) == "table" and getmetatable(self)
  return type(meta) == "table" and meta.__io == true
end

---Applies `operation` to a handle and to the handles in its fields, which are a process's pipes.
---Returns the result for the handle itself.
---@param self moonstage.io.Handle
---@param operation fun(part: moonstage.io.Handle): any
---@return any
local function apply_to_parts(self, operation)
  local result = operation(self)
  for _, part in pairs(self) do
    if is_handle(part) then operation(part) end
  end
  return result
end

---@param part moonstage.io.Handle
local function close_part(part)
  local errno, description = core.io_close(part)
  if not errno then return end
  local close_error = errors.new("io", ("cannot close %s: %s"):format(tostring(part), description))
  close_error.errno = errno
  errors.raise(close_error)
end

---Closes the handle. It never suspends the actor, and may be called again. Raises if a file's data
---could not be stored.
function Handle:close()
  apply_to_parts(self, close_part)
end

Handle.__close = Handle.close

---Makes the caller the owner. Returns false if the handle is closed.
---@return boolean open
function Handle:own()
  return apply_to_parts(self, core.io_own)
end

---Returns a copy that can be sent without transferring ownership.
---@generic T
---@param self T
---@return T
function Handle.share(self)
  if not is_handle(self) then check.fail_mismatch("handle:share: its first argument", "a handle", self) end
  local copy = { shared = true }
  for key, value in pairs(self) do copy[key] = is_handle(value) and Handle.share(value) or value end
  return setmetatable(copy, getmetatable(self))
end

---@param a moonstage.io.Handle
---@param b moonstage.io.Handle
---@return boolean
function Handle.__eq(a, b)
  return rawget(a, "id") == rawget(b, "id")
end

---@return string
function Handle:__tostring()
  local label = rawget(self, "peer") or rawget(self, "address") or rawget(self, "path") or rawget(self, "pid")
  return getmetatable(self).__name .. (label and " " .. tostring(label) or "")
end

---Returns a new class, which is its own `__index`, with the methods of `base` (Handle by default).
---@param name string
---@param base? table
---@return any
function handle.new_class(name, base)
  local class = {}
  for key, value in pairs(base or Handle) do class[key] = value end
  class.__index, class.__name = class, name
  return class
end

---Calls `use(opened, ...)` and then closes `opened`, even if `use` raises.
---@async
---@param opened moonstage.io.Handle
---@param use function
---@param ... any
---@return any
function handle.call_and_close(opened, use, ...)
  local ok, result = pcall(use, opened, ...)
  local is_closed, close_error = pcall(opened.close, opened)
  if not ok then error(result, 0) end
  if not is_closed then error(close_error, 0) end
  return result
end

local deliver = wait.on(core.io_deliver)

---Starts sending the input of `self` to the caller as messages.
---@async
---@param self moonstage.io.Handle
---@param options moonstage.io.Delivery
---@param unit "chunk"|"count"|"line"
---@param size? integer
---@param tag string
function handle.start_delivery(self, options, unit, size, tag)
  local context = { options.context }
  deliver(self, unit, size, options.window or DEFAULT_WINDOW, options.tag or tag, options.end_tag or "closed",
    compat.unpack(context, 1, options.context == nil and 0 or 1))
end

---A connection, a file or a pipe.
---@class moonstage.io.Stream: moonstage.io.Handle
local Stream = handle.new_class("stream")
handle.Stream = Stream

---Returns `count` bytes, or fewer only at the end of the stream; without `count`, the available
---bytes. Returns nil at the end.
---@type async fun(self: moonstage.io.Stream, count?: integer, seconds?: number): string?
Stream.read = wait.on(core.io_read)

---Returns a line of up to `limit` bytes (1 MiB) without its "\n" or "\r\n", or nil at the end.
---@type async fun(self: moonstage.io.Stream, seconds?: number, limit?: integer): string?
Stream.read_line = wait.on(core.io_read_line)

---Returns the rest of the stream, up to `limit` bytes (64 MiB).
---@type async fun(self: moonstage.io.Stream, seconds?: number, limit?: integer): string
Stream.read_all = wait.on(core.io_read_all)

---Waits until the operating system has accepted all of `data`. A timeout closes the stream.
---@type async fun(self: moonstage.io.Stream, data: string, seconds?: number)
Stream.write = wait.on(core.io_write)

---Closes the writing side: the peer reads the end of the stream, and this side can still read.
---@type async fun(self: moonstage.io.Stream)
Stream.close_write = wait.on(core.io_close_write)

---Closes a connection so that its peer gets `ECONNRESET`. Data that the peer has not read may be
---lost.
---@type fun(self: moonstage.io.Stream)
Stream.reset = core.io_reset

---Returns an iterator that calls `read_line`.
---@param seconds? number For each line.
---@param limit? integer
---@return async fun(): string?
function Stream:lines(seconds, limit)
  if not is_handle(self) then check.fail_mismatch("stream:lines: its first argument", "a handle", self) end
  return function() return self:read_line(seconds, limit) end
end

---The options of `stream:deliver`.
---@class moonstage.io.Delivery
---@field by? "chunk"|"line"|integer The unit of one message; an integer is a byte count. "chunk" by default.
---@field limit? integer The maximum line length in bytes.
---@field window? integer The maximum number of these messages in the mailbox; 16 by default.
---@field tag? string The tag of the data messages; "data" by default.
---@field end_tag? string The tag of the final message; "closed" by default.
---@field context? any The last value of each message.

-- The binding validates the values that are not checked in `Stream:deliver`.
local DELIVERY_OPTIONS = { by = "any", limit = "any", window = "any", tag = "any", end_tag = "any", context = "any" }
local UNITS = { chunk = "chunk", line = "line" }

---Sends the caller `tag, data, context` for each piece of input, and finally `end_tag, error or
---nil, context`.
---@async
---@param options? moonstage.io.Delivery
function Stream:deliver(options)
  options = schema.parse("stream:deliver", options, DELIVERY_OPTIONS)
  local by = options.by or "chunk"
  if options.limit ~= nil and by ~= "line" then check.fail("stream:deliver: option 'limit' requires by = \"line\"") end
  if type(by) == "number" then
    check.integer("stream:deliver: by", by, 1)
    return handle.start_delivery(self, options, "count", by, "data")
  end
  return handle.start_delivery(self, options, check.choice("stream:deliver: by", by, UNITS), options.limit, "data")
end

return handle
