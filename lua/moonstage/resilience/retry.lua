-- `ms.retry`: calls a function again, with backoff, until it does not raise.
local backoff = require "moonstage.util.backoff"
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local ms = require "moonstage.actor.api"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"

local retry = {}

---The argument of `ms.retry`, when it has options.
---@class moonstage.RetryOptions
---@field [integer] any The function, then its arguments.
---@field n? integer The number of positional values, needed if the last ones are nil.
---@field attempts? integer The maximum number of calls; 3 by default, or no limit if `within` is set.
---@field within? number No call starts more than this many seconds after the first.
---@field backoff? moonstage.Backoff The delays between calls.
---@field retry_if? fun(err: any, attempt: integer): boolean Returns whether to retry; always, by default.

local OPTIONS = {
  n = "any", attempts = schema.integer(1), within = check.duration, retry_if = "function",
  backoff = { backoff.parse, default = backoff.DEFAULT },
}

---Implements `ms.retry`. It takes `f, ...` or `{ f, ..., option = value }`.
---@async
---@param options moonstage.RetryOptions|function
---@param ... any
---@return any ... What `f` returns.
function retry.call(options, ...)
  local call_name = "ms.retry"
  if type(options) == "function" then
    options = compat.pack(options, ...)
  elseif select("#", ...) > 0 then
    check.fail("%s: with options, the function and its arguments go inside the table", call_name)
  end
  local settings = schema.parse_mixed(call_name, options, OPTIONS)
  check.type(call_name .. ": the function, which comes first,", options[1], "function")
  local length = spec.get_length(call_name, options)
  local attempts = settings.attempts or settings.within and math.huge or 3
  local deadline = ms.now() + (settings.within or math.huge)
  local attempt = 1
  while true do
    local outcome = compat.pack(pcall(compat.unpack(options, 1, length)))
    if outcome[1] then return compat.unpack(outcome, 2, outcome.n) end
    local err, delay = outcome[2], backoff.get_delay(settings.backoff, attempt - 1)
    if attempt >= attempts or ms.now() + delay > deadline then error(err, 0) end
    if settings.retry_if and not settings.retry_if(err, attempt) then error(err, 0) end
    ms.sleep(delay)
    attempt = attempt + 1
  end
end

return retry
