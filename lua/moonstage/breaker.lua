-- The public module `moonstage.breaker`. resilience/breaker.lua implements it.
local implementation = require "moonstage.resilience.breaker"

local breaker = {}

---Returns the state of a breaker actor.
---@type async fun(ref: moonstage.Ref): moonstage.BreakerState
breaker.state = implementation.get_state

return breaker
