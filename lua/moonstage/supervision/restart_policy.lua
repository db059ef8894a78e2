-- The restart rules of supervisors, pools and streams: backoff between restarts, and a limit on restarts in a time
-- window. The core applies the same rules to the `supervise` option. All state is plain data, so it can be sent.
local backoff = require "moonstage.util.backoff"

local restart_policy = {}

---@class moonstage.BackoffState
---@field restart_count integer Consecutive restarts.
---@field reset_at number When `restart_count` returns to 0.

---@return moonstage.BackoffState
function restart_policy.new_backoff_state()
  return { restart_count = 0, reset_at = 0 }
end

---@param state moonstage.BackoffState
function restart_policy.reset_backoff(state)
  state.restart_count = 0
end

---Returns the number of consecutive restarts. It is 0 again once a run has lasted as long as the longest delay.
---@param state moonstage.BackoffState
---@param now number
---@return integer
function restart_policy.get_consecutive_restarts(state, now)
  return now < state.reset_at and state.restart_count or 0
end

---Records a restart, and returns the delay before it.
---@param state moonstage.BackoffState
---@param settings moonstage.BackoffSettings
---@param now number
---@param immediate_count? integer How many consecutive restarts have no delay; 0 by default.
---@return number seconds
function restart_policy.schedule_restart(state, settings, now, immediate_count)
  local count = restart_policy.get_consecutive_restarts(state, now)
  local delayed_count = count - (immediate_count or 0)
  local delay = delayed_count >= 0 and backoff.get_delay(settings, delayed_count) or 0
  state.restart_count, state.reset_at = count + 1, now + delay + settings.max
  return delay
end

---A queue of the times of recent restarts.
---@class moonstage.RestartWindow
---@field max_restarts integer
---@field seconds number
---@field first integer
---@field last integer
---@field [integer] number

---@param max_restarts integer
---@param seconds number
---@return moonstage.RestartWindow
function restart_policy.new_window(max_restarts, seconds)
  return { max_restarts = max_restarts, seconds = seconds, first = 1, last = 0 }
end

---Records a restart in the window.
---@param window moonstage.RestartWindow
---@param now number
---@return boolean exceeds_limit The window now holds more than `max_restarts`.
function restart_policy.record_restart(window, now)
  while window[window.first] and now - window[window.first] >= window.seconds do
    window[window.first], window.first = nil, window.first + 1
  end
  window.last = window.last + 1
  window[window.last] = now
  return window.last - window.first >= window.max_restarts
end

return restart_policy
