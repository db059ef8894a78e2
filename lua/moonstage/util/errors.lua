-- The error objects that asks, I/O calls and other waits raise.
local core = require "moonstage.core"

---@alias moonstage.ErrorCode
---| "timeout" No reply arrived before the timeout.
---| "dead" The actor had stopped, or stopped before it replied.
---| "failed" The handler raised an error.
---| "unhandled" No handler matched.
---| "full" A mailbox or a rate limit is exceeded.
---| "unreachable" The node cannot be reached.
---| "refused" A node could not join its cluster.
---| "open" A circuit breaker is open.
---| "closed" An I/O handle was closed on this side.
---| "limit" The input exceeds its size limit.
---| "io" A system call failed.
---| "lost" A message of a stream between nodes did not arrive.
---| "protocol" The peer violated the protocol.
---| "status" An HTTP response had an error status.
---| "deadlock" The wait could never end.

---What a failed wait raises. `tostring` and `..` format it.
---@class moonstage.Error
---@field code moonstage.ErrorCode The kind of failure.
---@field message string A description for people.
---@field where? string The `file:line: ` of the call that raised it.
---@field error? any For `failed`: the value that the handler raised.
---@field errno? string For `io`: a name such as "ENOENT".
---@field status? integer For `status`: the HTTP status code.
---@field traceback? string For `failed`: the handler's stack traceback.
local Error = core.Error

---@return string
function Error:__tostring()
  return ("%s%s: %s"):format(self.where or "", tostring(self.code), tostring(self.message))
end

---@param left any
---@param right any
---@return string
function Error.__concat(left, right)
  return tostring(left) .. tostring(right)
end

local errors = {}

---@param code moonstage.ErrorCode
---@param message string
---@return moonstage.Error
function errors.new(code, message)
  return setmetatable({ code = code, message = message }, Error)
end

---Raises an error object, with `where` set to the line of the user's code that called the library.
---@type fun(err: moonstage.Error)
errors.raise = core.throw

---@param value any
---@return boolean
function errors.is(value)
  return getmetatable(value) == Error
end

return errors
