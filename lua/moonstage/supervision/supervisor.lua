-- `ms.supervisor`: starts children in order, restarts them by a strategy, and stops them in reverse.
--
-- A child that fails is suspended, keeping its ref and its mailbox, and is restarted from here. A child that has
-- terminated is spawned again. Each notification changes one child's state, and `advance` then takes the next step, so
-- a failure during a restart is no special case and the supervisor never blocks.
local backoff = require "moonstage.util.backoff"
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local restart_policy = require "moonstage.supervision.restart_policy"
local schema = require "moonstage.util.options"
local setup = require "moonstage.vm.setup"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"

local supervisor = {}

---The spec of a child of `ms.supervisor`.
---@class moonstage.ChildSpec: moonstage.Spec
---@field restart? "permanent"|"transient"|"temporary" Restart always (the default), after an error only, or never.
---@field await_start? boolean False lets later children start at once, for a child that never waits for a message.

---The argument of `ms.supervisor`.
---@class moonstage.SupervisorOptions: moonstage.Spec
---@field [integer] moonstage.ChildSpec|moonstage.Spec|function The children, in start order.
---@field strategy? "one_for_one"|"one_for_all"|"rest_for_one" Which children restart; "one_for_one" by default.
---@field max_restarts? integer It fails after more restarts than this in `within` seconds; 10 by default.
---@field within? number The time window of the limit; 10 s by default.
---@field backoff? moonstage.Backoff Delays between restarts. Without `max_restarts` or `within` there is then no limit.

---@class (private) moonstage.Child
---@field spec moonstage.Spec
---@field restart string
---@field await_start boolean
---@field state "down"|"starting"|"up"|"suspending"|"stopping" One that is down has a ref only if suspended.
---@field ref? moonstage.Ref
---@field pending_action? "restart"|"remove" What follows once it is down.
---@field timer? table Pending during the backoff delay.
---@field is_node_unreachable? boolean Its node is not in the cluster.
---@field restarts integer
---@field backoff_state moonstage.BackoffState
---@field start_reply? table The reply handle of the "start_child" ask that waits for it.
---@field stop_replies? table[] The reply handles of the "stop_child" asks that wait for it.
---@field id integer
---@field previous? moonstage.Child
---@field next? moonstage.Child

local OPTIONS = spec_wrapper.build_schema {
  strategy = { schema.choice { one_for_one = true, one_for_all = true, rest_for_one = true }, default = "one_for_one" },
  max_restarts = { schema.integer(0), default = 10 },
  within = { check.duration, default = 10 },
  backoff = backoff.parse,
}
local DELAY_ENDED = "$supervisor.due"
local SLOW_START_SECONDS, NODE_RETRY_SECONDS = 5, 1

---@param call_name string
---@param child_spec moonstage.ChildSpec|function
---@return { spec: moonstage.Spec, restart: string, await_start: boolean }
local function parse_child(call_name, child_spec)
  local child = spec.copy(call_name, child_spec, spec.CHILD_SCHEMA) --[[@as moonstage.ChildSpec]]
  local restart = child.restart or "permanent"
  local await_start = child.await_start ~= false
  local internal = child.internal --[[@as table]]
  if internal.stops_by_default and child.supervise == "stop" then child.supervise = nil end
  child.restart, child.await_start, internal.managed = nil, nil, true
  return { spec = child, restart = restart, await_start = await_start }
end

---@param reason any
---@return boolean
local function is_normal_exit(reason)
  return reason == "normal" or reason == "shutdown"
end

---Fails a request, and logs the error because the request may have been a tell.
---@param reply_handle table
---@param err any
local function reject_request(reply_handle, err)
  ms.log.warn(err)
  reply_handle:fail(err)
end

---@class (private) moonstage.Supervisor
---@field settings table
---@field first? moonstage.Child
---@field last? moonstage.Child
---@field first_pending? moonstage.Child The children before it are up, with no pending action.
---@field last_pending_id integer The same holds for the children with a higher id.
---@field last_to_stop? moonstage.Child The children after it have no pending action.
---@field by_ref table<moonstage.Ref, moonstage.Child>
---@field by_name table<string, moonstage.Child>
---@field by_id table<integer, moonstage.Child>
---@field last_id integer
---@field is_starting boolean
---@field restart_window? moonstage.RestartWindow Nil if there is no limit.
local Supervisor = {}
Supervisor.__index = Supervisor

---Adds the child to the range that `advance` scans. Scanning all children each time would take quadratic time.
---@param child moonstage.Child
function Supervisor:mark_pending(child)
  if not self.first_pending or child.id < self.first_pending.id then self.first_pending = child end
  if child.pending_action and (not self.last_to_stop or child.id > self.last_to_stop.id) then
    self.last_to_stop = child
  end
  self.last_pending_id = math.max(self.last_pending_id, child.id)
end

---@param parsed { spec: moonstage.Spec, restart: string, await_start: boolean }
---@return moonstage.Child
function Supervisor:add(parsed)
  self.last_id = self.last_id + 1
  local child = {
    spec = parsed.spec, restart = parsed.restart, await_start = parsed.await_start, state = "down",
    restarts = 0, backoff_state = restart_policy.new_backoff_state(), id = self.last_id, previous = self.last,
  }
  if self.last then self.last.next = child else self.first = child end
  self.last, self.by_id[child.id] = child, child
  if child.spec.name then self.by_name[child.spec.name] = child end
  return child
end

---@param child moonstage.Child
function Supervisor:remove(child)
  if child.previous then child.previous.next = child.next else self.first = child.next end
  if child.next then child.next.previous = child.previous else self.last = child.previous end
  if self.first_pending == child then self.first_pending = child.next end
  if self.last_to_stop == child then self.last_to_stop = child.previous end
  self.by_id[child.id] = nil
  if child.spec.name then self.by_name[child.spec.name] = nil end
  if child.timer then child.timer:cancel() end
  if child.start_reply then
    child.start_reply:fail(errors.new("dead", "the child was stopped before it had started"))
  end
  for _, stop_reply in ipairs(child.stop_replies or {}) do stop_reply:reply(true) end
end

---@param child moonstage.Child
local function mark_up(child)
  if child.start_reply then child.start_reply:reply(child.ref) end
  child.state, child.start_reply = "up", nil
end

---@param child moonstage.Child
function Supervisor:start_one(child)
  if child.ref then
    core.send_child_command(child.ref, "restart")
  else
    ---@type boolean, any
    local ok, result = pcall(spec.spawn, child.spec)
    if not ok and not child.start_reply and errors.is(result) and result.code == "unreachable" then
      -- The child has not failed, so this does not count as a restart.
      if not child.is_node_unreachable then ms.log.warn("waiting for the node of a child:", result.message) end
      child.timer, child.is_node_unreachable = ms.after(NODE_RETRY_SECONDS, DELAY_ENDED, child.id), true
      return
    elseif not ok then
      if not child.start_reply then error(result, 0) end
      reject_request(child.start_reply, result)
      child.start_reply = nil
      return self:remove(child)
    end
    child.ref, self.by_ref[result], child.is_node_unreachable = result, child, nil
    ms.watch(result)
  end
  if child.await_start then child.state = "starting" else mark_up(child) end
end

---Stops a child whether or not it is suspended. Each of the two calls has no effect in the other case.
---@param ref moonstage.Ref
local function stop_actor(ref)
  core.send_child_command(ref, "stop")
  ref:stop()
end

---Takes the next step of the child's pending action. Returns true if later steps must wait for the child.
---@param child moonstage.Child
---@return boolean
function Supervisor:stop_one(child)
  if child.pending_action == "remove" and not child.ref then
    self:remove(child)
  elseif child.pending_action == "remove" and child.state ~= "stopping" then
    child.state = "stopping"
    stop_actor(child.ref)
  elseif child.pending_action == "restart" and (child.state == "up" or child.state == "starting") then
    child.state = "suspending"
    core.send_child_command(child.ref, "suspend")
  end
  return child.state == "suspending" or child.state == "stopping"
end

---Starts the child if it is down and its delay is over. Returns true if later children must wait for it.
---@param child moonstage.Child
---@return boolean
function Supervisor:start_if_due(child)
  if child.state == "down" and not child.timer and self.by_id[child.id] then self:start_one(child) end
  return child.state ~= "up" and self.by_id[child.id] ~= nil
end

---Stops the marked children, newest first, and then starts those that are down, oldest first, until one must be
---awaited.
---@param changed? moonstage.Child
function Supervisor:advance(changed)
  if changed and self.settings.strategy == "one_for_one" and not self.is_starting then
    if self.by_id[changed.id] and not self:stop_one(changed) then self:start_if_due(changed) end
    return
  end
  if changed then self:mark_pending(changed) end
  while self.last_to_stop and self.first_pending and self.last_to_stop.id >= self.first_pending.id do
    local child = self.last_to_stop --[[@as moonstage.Child]]
    if self:stop_one(child) then return end
    self.last_to_stop = child.previous
  end
  self.last_to_stop = nil
  while self.first_pending and self.first_pending.id <= self.last_pending_id do
    local child = self.first_pending --[[@as moonstage.Child]]
    if self:start_if_due(child) then return end
    self.first_pending = child.next
  end
  self.first_pending, self.last_pending_id, self.is_starting = nil, 0, false
end

---Marks the siblings that the strategy stops along with a failed child.
---@param failed_child moonstage.Child
function Supervisor:mark_siblings(failed_child)
  local strategy = self.settings.strategy
  if strategy ~= "one_for_one" then self:mark_pending(failed_child) end
  local sibling = strategy == "one_for_all" and self.first or strategy == "rest_for_one" and failed_child.next or nil
  while sibling do
    if sibling.state ~= "down" and not sibling.pending_action then
      sibling.pending_action = sibling.restart == "temporary" and "remove" or "restart"
      self:mark_pending(sibling)
    end
    sibling = sibling.next
  end
end

---Applies the restart policy to a child that failed or stopped without a request from the supervisor.
---@param child moonstage.Child
---@param ref moonstage.Ref
---@param reason any
function Supervisor:on_child_exit(child, ref, reason)
  local start_reply, is_normal = child.start_reply, is_normal_exit(reason)
  child.start_reply = nil
  if start_reply and is_normal then start_reply:reply(ref) elseif start_reply then start_reply:fail(reason) end
  if child.restart == "temporary" or (is_normal and child.restart == "transient")
    or (start_reply and not is_normal) then
    if not is_normal then ms.log.info("not restarting", ref:path()) end
    child.pending_action = "remove"
    return
  end
  local settings, now, delay_text = self.settings, ms.now(), "now"
  child.restarts = child.restarts + 1
  self:mark_siblings(child)
  if self.restart_window and restart_policy.record_restart(self.restart_window, now) then
    child.timer = ms.after(settings.within, DELAY_ENDED, child.id) -- In case this supervisor is told to resume.
    error(("gave up restarting (the limit is %d in %g s); %s %s"):format(settings.max_restarts, settings.within,
      ref:path(), errors.is(reason) and tostring(reason) or "stopped: " .. tostring(reason)), 0)
  elseif settings.backoff then
    local delay = restart_policy.schedule_restart(child.backoff_state, settings.backoff, now)
    child.timer, delay_text = ms.after(delay, DELAY_ENDED, child.id), ("in %.3g s"):format(delay)
  end
  if core.is_log_level_enabled(setup.LOG_LEVELS.info) then
    ms.log.info(("restarting %s %s (%s)"):format(ref:path(), delay_text, settings.strategy))
  end
end

---Returns the handlers for the core's notifications and the timers. Those about unknown children, from before a restart
---of the supervisor, are ignored.
---@return table handlers
function Supervisor:get_notification_handlers()
  return {
    child_up = function(ref)
      local child = self.by_ref[ref]
      if not child or child.state ~= "starting" then return end
      mark_up(child)
      self:advance(child)
    end,
    child_down = function(ref, reason)
      local child = self.by_ref[ref]
      if not child then return end
      if child.state == "stopping" then return core.send_child_command(ref, "stop") end
      child.state = "down"
      if child.pending_action == "restart" then
        child.pending_action, child.restarts = nil, child.restarts + 1
      elseif not child.pending_action then
        self:on_child_exit(child, ref, reason)
      end
      self:advance(child)
    end,
    terminated = function(ref, reason)
      local child = self.by_ref[ref]
      if not child then return end
      local expected = child.pending_action or child.state == "down"
      child.state, child.ref, self.by_ref[ref] = "down", nil, nil
      if not expected then
        self:on_child_exit(child, ref, reason)
      elseif child.pending_action ~= "remove" then
        child.pending_action = child.restart == "transient" and is_normal_exit(reason) and "remove" or nil
      end
      self:advance(child)
    end,
    [DELAY_ENDED] = function(id)
      local child = self.by_id[id]
      child.timer = nil
      self:advance(child)
    end,
  }
end

---Returns the handlers for users' requests. An invalid request fails its ask, and never the supervisor.
---@return table handlers
function Supervisor:get_request_handlers()
  return {
    start_child = function(child_spec)
      local ok, parsed = pcall(parse_child, "start_child", child_spec)
      if not ok then return reject_request(ms.defer(), parsed) end
      if self.by_name[parsed.spec.name] then
        return reject_request(ms.defer(), ("start_child: there is already a child named %q"):format(parsed.spec.name))
      end
      parsed.spec.internal.start_rank = core.reserve_start_rank()
      local child = self:add(parsed)
      child.start_reply = ms.defer()
      self:advance(child)
    end,
    stop_child = function(name_or_ref)
      local child = self.by_name[name_or_ref] or self.by_ref[name_or_ref]
      if not child then return false end
      child.pending_action, child.stop_replies = "remove", child.stop_replies or {}
      table.insert(child.stop_replies, ms.defer())
      self:advance(child)
    end,
    children = function()
      local list, child = {}, self.first
      while child do
        local state = child.state == "up" and "running" or child.state == "stopping" and "stopping"
          or child.restarts == 0 and child.state ~= "suspending" and "starting" or "restarting"
        list[#list + 1] = {
          name = child.spec.name, ref = child.ref, restart = child.restart, restarts = child.restarts, state = state,
        }
        child = child.next
      end
      return list
    end,
  }
end

---Stops the children one at a time, newest first. The core kills one that exceeds its `stop_timeout`.
---@async
function Supervisor:stop_children()
  local notification_handlers = ms.handlers {
    child_up = function() end,
    child_down = function(ref) if self.by_ref[ref] then core.send_child_command(ref, "stop") end end,
    terminated = function(ref) self.by_ref[ref] = nil end,
  }
  local child = self.last
  while child do
    if child.timer then child.timer:cancel() end
    if self.by_ref[child.ref] then
      ms.watch(child.ref) -- Again, in case a kill interrupted the handler of its notification.
      stop_actor(child.ref)
      repeat ms.receive(notification_handlers) until not self.by_ref[child.ref]
    end
    for _, stop_reply in ipairs(child.stop_replies or {}) do stop_reply:reply(true) end
    child = child.previous
  end
end

---Handles notifications until every child has started, and warns about a child that starts slowly.
---@async
---@param notification_handlers moonstage.Handlers
function Supervisor:start_children(notification_handlers)
  local timeout = SLOW_START_SECONDS ---@type number?
  self:advance()
  while self.is_starting do
    if select(2, ms.receive(notification_handlers, timeout)) == "timeout" then
      local child = self.first_pending --[[@as moonstage.Child]]
      if child.state == "starting" then
        ms.log.warn("still waiting for", child.ref:path(), "to return its handlers or to wait in ms.receive;",
          "if it never will, set await_start = false in its spec")
      end
      timeout = nil
    end
  end
end

---The behaviour of a supervisor. It returns, and so counts as started, once all its children have.
---@package
---@async
---@param settings table
---@return moonstage.Handlers
function supervisor.behaviour(settings)
  local self = setmetatable({
    settings = settings, by_ref = {}, by_name = {}, by_id = {}, last_id = 0, last_pending_id = 0, is_starting = true,
    restart_window = settings.max_restarts and restart_policy.new_window(settings.max_restarts, settings.within),
  }, Supervisor)
  ms.on_stop(function() self:stop_children() end)
  for _, parsed in ipairs(settings.children) do self:mark_pending(self:add(parsed)) end
  local notification_handlers = ms.handlers(self:get_notification_handlers())
  self:start_children(notification_handlers)
  return ms.or_else(notification_handlers, self:get_request_handlers())
end

---Implements `ms.supervisor`.
---@param options moonstage.SupervisorOptions
---@return moonstage.Spec
function supervisor.new_spec(options)
  local call_name = "ms.supervisor"
  local parsed = schema.parse_mixed(call_name, options, OPTIONS)
  local settings = { strategy = parsed.strategy, backoff = parsed.backoff, children = {} }
  if not options.backoff or options.max_restarts or options.within then
    settings.max_restarts, settings.within = parsed.max_restarts, parsed.within
  end
  local names = {}
  for i = 1, spec.get_length(call_name, options) do
    local child = parse_child(("%s: child %d"):format(call_name, i), options[i] --[[@as moonstage.ChildSpec]])
    local name = child.spec.name
    if names[name] then check.fail("%s: children %d and %d are both named %q", call_name, names[name], i, name) end
    if name then names[name] = i end
    settings.children[i] = child
  end
  -- By default a parent would restart a supervisor that exceeded its limit, and repeat the failure indefinitely.
  local internal = { cleanup_first = true, stops_by_default = options.supervise == nil }
  local result = spec_wrapper.build_outer(call_name, options, { supervisor.behaviour, settings, internal = internal })
  result.supervise = result.supervise or "stop"
  return result
end

return supervisor
