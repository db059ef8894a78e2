-- The restart policy of one `restart` operator, and the count of its failures.
--
-- A scope is plain data. The stages in one actor share it, and each async segment gets its own copy.
local backoff = require "moonstage.util.backoff"
local ms = require "moonstage.actor.api"
local restart_policy = require "moonstage.supervision.restart_policy"
local schema = require "moonstage.util.options"

local restart_scope = {}

---The options of the `restart` operator.
---@class moonstage.RestartOptions
---@field backoff? moonstage.Backoff The delays between restarts.
---@field max_restarts? integer The maximum number of consecutive restarts; no limit by default.
---@field on_complete? boolean Also restarts a source that completes.
---@field retry_if? fun(err: moonstage.Error, restarts: integer): boolean Returns whether to restart.

local RESTART_OPTIONS = {
  backoff = { backoff.parse, default = backoff.DEFAULT }, max_restarts = schema.integer(0),
  on_complete = "boolean", retry_if = "function",
}

---@class moonstage.stream.RestartScope
---@field policy table From `parse_policy`.
---@field is_flow boolean
---@field backoff_state moonstage.BackoffState
---@field total_restarts integer
---@field rewrite fun(parts: moonstage.stream.Part[], scope: moonstage.stream.RestartScope): moonstage.stream.Part[]

---@param call_name string
---@param options? moonstage.RestartOptions
---@return table
function restart_scope.parse_policy(call_name, options)
  return schema.parse(call_name, options, RESTART_OPTIONS)
end

---@param policy table
---@param is_flow boolean
---@param rewrite function Prepares parts that are only known at run time, as those of `group_by` are.
---@return moonstage.stream.RestartScope
function restart_scope.new(policy, is_flow, rewrite)
  return {
    policy = policy, is_flow = is_flow, rewrite = rewrite,
    backoff_state = restart_policy.new_backoff_state(), total_restarts = 0,
  }
end

---Applies the policy to a failure, or to a completion if `err` is nil. A rejected `err` gets the field
---`restart_rejected`, so that the enclosing stages of the same `restart` pass it on.
---@param scope moonstage.stream.RestartScope
---@param err? moonstage.Error
---@param loss_description? string For the log.
---@return number? resume_time Nil if the policy allows no restart.
function restart_scope.request_restart(scope, err, loss_description)
  local policy = scope.policy
  local count = restart_policy.get_consecutive_restarts(scope.backoff_state, ms.now())
  if count == policy.max_restarts
    or err and (rawget(err, "restart_rejected") or policy.retry_if and not policy.retry_if(err, count)) then
    if err then rawset(err, "restart_rejected", true) end
    return nil
  end
  if err then
    ms.log.warn(("a part of the stream failed, and will restart%s:"):format(loss_description or ""), tostring(err))
  end
  local now = ms.now()
  scope.total_restarts = scope.total_restarts + 1
  return now + restart_policy.schedule_restart(scope.backoff_state, policy.backoff, now)
end

---@param count integer
---@return string loss_description
function restart_scope.describe_loss(count)
  return (" (%d element%s lost)"):format(count, count == 1 and "" or "s")
end

return restart_scope
