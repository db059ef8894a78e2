-- A token bucket. Its only state is the time at which it was, or will be, empty, so it needs no timer to refill.

---@class (private) moonstage.RateLimiter
---@field rate number Tokens per second.
---@field capacity number
---@field slack number
---@field empty_at number
local RateLimiter = {}
RateLimiter.__index = RateLimiter

---Keeps a floating-point error from delaying a token that is due exactly now.
local EPSILON_SECONDS = 1e-9

---Returns a full bucket.
---@param rate number Tokens per second.
---@param capacity number The most tokens that accumulate.
---@param slack? number For this many seconds a full bucket keeps filling, so that late timers do not lower the rate.
---@return moonstage.RateLimiter
function RateLimiter.new(rate, capacity, slack)
  return setmetatable({ rate = rate, capacity = capacity, slack = slack or 0, empty_at = -math.huge }, RateLimiter)
end

---@param now number
---@return number tokens Negative while reserved tokens are not yet available.
function RateLimiter:get_tokens(now)
  return math.min(self.capacity, (now - self.empty_at) * self.rate)
end

---@param now number
---@return number seconds Until one token is available; 0 or less if one is.
function RateLimiter:get_delay(now)
  return self.empty_at + 1 / self.rate - EPSILON_SECONDS - now
end

---Takes `cost` tokens, even if the bucket has fewer.
---@param now number
---@param cost number
---@return number available_at The time from which the caller may use the tokens.
function RateLimiter:reserve(now, cost)
  local earliest = now - self.capacity / self.rate
  self.empty_at = (earliest - self.empty_at > self.slack and earliest or self.empty_at) + cost / self.rate
  return self.empty_at - EPSILON_SECONDS
end

return RateLimiter
