-- Wraps the binding's functions that suspend the calling actor. On Lua 5.4 the C function yields and resumes by itself.
-- LuaJIT cannot resume a C function after a yield, so there it returns true and its results, or false to have this
-- module yield and call `core.continue`.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local yield, continue = coroutine.yield, core.continue

local wait = {}

local MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.001, 0.02

---@async
---@param subject any The call's first argument, which `core.continue` needs.
---@param is_done boolean
---@param ... any
---@return any ...
local function complete_call(subject, is_done, ...)
  if is_done then return ... end
  yield()
  return complete_call(subject, continue(subject))
end

wait.complete_call = complete_call

---Returns a function that calls `start`, a waiting function of the binding, and returns its final results.
---@param start function
---@return function
function wait.on(start)
  if not compat.is_luajit then return start end
  return function(...) return complete_call((...), start(...)) end
end

local sleep = wait.on(core.sleep)

---Calls `attempt` at growing intervals until it returns a true value or `seconds` have passed.
---@async
---@generic T
---@param seconds number
---@param attempt fun(argument: any, seconds_left: number): T?
---@param argument? any
---@return T?
function wait.poll(seconds, attempt, argument)
  local deadline, interval = core.now() + seconds, MIN_POLL_SECONDS
  local result = attempt(argument, seconds)
  while not result and core.now() < deadline do
    sleep(math.max(0, math.min(interval, deadline - core.now())) + 1e-9)
    result, interval = attempt(argument, math.max(deadline - core.now(), 1e-9)),
      math.min(2 * interval, MAX_POLL_SECONDS)
  end
  return result
end

return wait
