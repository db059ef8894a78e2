-- Converts the failures of a stream into error objects, and sends them to other actors.
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"

local failure = {}

local record_traceback = core.record_traceback

---Returns an error object unchanged, and wraps any other value in one with the code `failed`.
---@param raised any
---@return moonstage.Error
function failure.to_error(raised)
  if errors.is(raised) then return raised end
  local is_printable, text = pcall(tostring, raised)
  local err = errors.new("failed", is_printable and text or "raised a " .. type(raised))
  err.error, err.traceback = raised, core.get_traceback(raised)
  return err
end

---Calls `f(...)`. Returns an error object if it raises, and otherwise nil and its first result.
---@param f function
---@param ... any
---@return moonstage.Error?
---@return any
function failure.catch(f, ...)
  local ok, result = xpcall(f, record_traceback, ...)
  if ok then return nil, result end
  return failure.to_error(result)
end

---Calls `send(err)`. If that raises, because the error holds a value that cannot be serialized,
---sends a copy with only its text.
---@param err moonstage.Error?
---@param send fun(err: moonstage.Error?)
function failure.send_error(err, send)
  if not err then return send(nil) end
  if pcall(send, err) then return end
  local text_only = errors.new(err.code, tostring(err.message))
  text_only.error, text_only.traceback = text_only.message, err.traceback
  send(text_only)
end

---Answers the current ask with the result or the error of `f(argument)`. This actor does not fail
---or log, because the stream reports the error.
---@param f function
---@param argument any
function failure.reply_with(f, argument)
  local reply = core.defer()
  local err, result = failure.catch(f, argument)
  err = err or failure.catch(reply.reply, reply, result)
  if err then failure.send_error(err, function(cause) reply:fail(cause) end) end
end

---Returns the error for the exit of a watched actor.
---@param actor_description string
---@param reason any
---@return moonstage.Error
function failure.from_exit(actor_description, reason)
  if reason == "unreachable" then
    return errors.new("unreachable", actor_description .. " was on a node that is unreachable")
  end
  return errors.new("dead", ("%s has stopped (%s)"):format(actor_description, tostring(reason)))
end

return failure
