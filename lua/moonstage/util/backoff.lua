-- Exponential backoff with jitter: the `backoff` option, and the delay before each attempt.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local schema = require "moonstage.util.options"

local backoff = {}

---Delays that double from `min` to `max`.
---@class moonstage.Backoff
---@field min? number The first delay; 0.1 s by default.
---@field max? number The longest delay, before jitter; 30 s by default.
---@field jitter? number Each delay grows by a random fraction of itself, up to this; 0.2 by default.

---A `moonstage.Backoff` with its defaults filled in.
---@class moonstage.BackoffSettings
---@field min number
---@field max number
---@field jitter number

local DEFAULT_MIN_SECONDS, DEFAULT_MAX_SECONDS, MAX_DOUBLINGS = 0.1, 30, 62

---@type moonstage.BackoffSettings
backoff.DEFAULT = { min = DEFAULT_MIN_SECONDS, max = DEFAULT_MAX_SECONDS, jitter = 0.2 }

---@param name string
---@param value any
local function check_fraction(name, value)
  if type(value) ~= "number" or not (value >= 0 and value <= 1) then
    check.fail_mismatch(name, "a number from 0 to 1", value)
  end
end

local parse_fields = schema.nested {
  min = check.duration, max = check.duration, jitter = { check_fraction, default = backoff.DEFAULT.jitter },
}

---The validator of a `backoff` option.
---@param name string As in "ms.retry: backoff".
---@param options moonstage.Backoff
---@return moonstage.BackoffSettings
function backoff.parse(name, options)
  local settings = parse_fields(name, options)
  settings.min = settings.min or math.min(DEFAULT_MIN_SECONDS, settings.max or math.huge)
  settings.max = settings.max or math.max(DEFAULT_MAX_SECONDS, settings.min)
  if settings.max < settings.min then
    check.fail("%s.max is less than min (%g s < %g s)", name, settings.max, settings.min)
  end
  return settings
end

---@param settings moonstage.BackoffSettings
---@param previous_count integer The number of consecutive delays before this one.
---@return number seconds
function backoff.get_delay(settings, previous_count)
  local delay = math.min(settings.min * 2 ^ math.min(previous_count, MAX_DOUBLINGS), settings.max)
  return delay * (1 + settings.jitter * core.random())
end

return backoff
