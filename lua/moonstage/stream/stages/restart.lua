-- The logic of the `restart` operator, and of the units that restart_plan.lua divides a flow into.
local Connection = require "moonstage.stream.runtime.connection"
local failure = require "moonstage.stream.runtime.failure"
local launch = require "moonstage.stream.runtime.launch"
local ms = require "moonstage.actor.api"
local restart_plan = require "moonstage.stream.runtime.restart_plan"
local restart_scope = require "moonstage.stream.runtime.restart_scope"

local restart = {}

local min = math.min

---Runs the parts of a unit between the ports of a stage, and starts them again after each failure.
---@class moonstage.stream.Restarter
---@field stage moonstage.stream.Stage
---@field unit moonstage.stream.RestartUnit
---@field scope moonstage.stream.RestartScope
---@field input? moonstage.stream.Connection Nil for a source.
---@field out? moonstage.stream.Connection Nil for a sink.
---@field is_outermost? boolean
---@field contains_units? boolean
---@field resume_time number
---@field instance? moonstage.stream.RestartInstance Nil during the backoff.
local Restarter = {}
Restarter.__index = Restarter

---One start of a unit's parts.
---@class moonstage.stream.RestartInstance
---@field to_inner? moonstage.stream.Connection
---@field from_inner? moonstage.stream.Connection
---@field input_count integer
---@field output_count integer
---@field total_restarts integer The scope's `total_restarts` when this instance started.
---@field sink_ended? boolean
---@field sink_error? moonstage.Error

---@async
function Restarter:start_instance()
  local stage, input = self.stage, self.input
  local instance = { input_count = 0, output_count = 0, total_restarts = self.scope.total_restarts }
  local to_inner, from_inner = launch.start_inner(stage, self.unit.parts, input ~= nil, self.out ~= nil, function(err)
    instance.sink_ended, instance.sink_error = true, err
    if err and instance.from_inner then instance.from_inner:fail(err) end
    stage:wake()
  end)
  if input and to_inner ~= from_inner and to_inner.step_count == 0 then
    -- The first stage has not processed the elements in its queue, so the next instance gets them.
    function to_inner.before_cancel()
      instance.input_count = instance.input_count - to_inner:size()
      input:prepend_all(to_inner)
    end
  end
  instance.to_inner, instance.from_inner, self.instance = to_inner, from_inner, instance
end

---@param err? moonstage.Error
function Restarter:stop_instance(err)
  local instance = self.instance
  self.instance = nil
  if not instance then return end
  if instance.from_inner then instance.from_inner:cancel() end
  if instance.to_inner and err then instance.to_inner:fail(err) end
end

---@return string?
function Restarter:describe_loss()
  local instance, loss = self.instance, self.unit.loss
  if not (instance and instance.to_inner) then return nil end
  if loss == "all" then return restart_scope.describe_loss(instance.input_count) end
  if loss then return restart_scope.describe_loss(instance.to_inner.to.failed_count or min(1, instance.input_count)) end
  return (" (the elements inside it are lost: %d entered, %d left)"):format(instance.input_count, instance.output_count)
end

---@param err? moonstage.Error
function Restarter:stop_stage(err)
  if err and self.is_outermost then rawset(err, "restart_rejected", nil) end
  self.stage:stop(err)
end

---@param err? moonstage.Error Nil after a completion.
function Restarter:schedule_restart(err)
  local loss_description = self:describe_loss()
  self:stop_instance(err)
  local resume_time = restart_scope.request_restart(self.scope, err, loss_description)
  if not resume_time then return self:stop_stage(err) end
  self.resume_time = resume_time
  self.stage:wake_at(resume_time)
end

---@return boolean
function Restarter:can_push()
  local to_inner = self.instance and self.instance.to_inner
  if not to_inner or to_inner.demand <= 0 or self.input:size() == 0 then return false end
  return not (self.unit.pushes_singly and to_inner ~= self.instance.from_inner and to_inner:size() > 0)
end

function Restarter:push_elements()
  local input, instance = self.input, self.instance
  ---@cast input -nil
  ---@cast instance -nil
  local to_inner, count = instance.to_inner --[[@as moonstage.stream.Connection]], 0
  local limit = self:can_push() and (self.unit.pushes_singly and 1 or input:size()) or 0
  while count < limit and to_inner.demand > 0 do
    count = count + 1
    to_inner:push_protected(input:take())
  end
  instance.input_count = instance.input_count + count
  if input:is_exhausted() then to_inner:complete() end
end

function Restarter:emit_elements()
  local instance = self.instance
  if not (instance and instance.from_inner) then return end
  local size = instance.from_inner:size()
  instance.from_inner:transfer_to(self.out)
  instance.output_count = instance.output_count + size - instance.from_inner:size()
end

---An upstream failure is never restarted. It is forwarded after the elements for which there is
---demand.
function Restarter:forward_input_failure()
  local instance, err = self.instance, self.input.error --[[@as moonstage.Error]]
  self:emit_elements()
  if self.contains_units and instance and self.out.demand > 0 and not instance.from_inner.ended then
    if self.input:size() == 0 then instance.to_inner:fail(err) end
    return instance.from_inner:forward_demand(self.out)
  end
  self.stage:stop(err)
end

---Restarts a unit with state after another unit's restart, once it has emitted its earlier results.
---@return boolean can_continue
function Restarter:reset_stale_state()
  local instance = self.instance
  if not (self.unit.has_state and instance) or instance.from_inner.ended then return true end
  if instance.total_restarts == self.scope.total_restarts then return true end
  self:emit_elements()
  if instance.from_inner:size() > 0 then return false end
  self:stop_instance()
  return true
end

---@async
---@return boolean? more
function Restarter:take_turn()
  local input, out = self.input, self.out
  if input and input.error and not self:can_push() then return self:forward_input_failure() end
  if input and input:size() > 0 and not self:reset_stale_state() then return end
  if not self.instance then
    if ms.now() < self.resume_time then return self.stage:wake_at(self.resume_time) end
    local err = failure.catch(self.start_instance, self)
    if err then return self:schedule_restart(err) end
  end
  local instance = self.instance --[[@as moonstage.stream.RestartInstance]]
  local to_inner, from_inner = instance.to_inner, instance.from_inner
  if to_inner then self:push_elements() end
  self:emit_elements()
  if out and out.closed then return end
  if from_inner and from_inner.ended and from_inner:size() == 0 or not from_inner and instance.sink_ended then
    local err = from_inner and from_inner.error or instance.sink_error
    if err or self.scope.policy.on_complete then return self:schedule_restart(err) end
    return self.stage:stop()
  end
  if from_inner and out then from_inner:forward_demand(out) end
  if not (input and to_inner) then return end
  input:request_up_to(min(to_inner.demand, Connection.MAX_PREFETCH))
  return input.error ~= nil or self:can_push()
end

---@param stage moonstage.stream.Stage
---@param restarter table The fields of a restarter that depend on its role.
---@return moonstage.stream.Turn
local function make_turn(stage, restarter)
  restarter.stage, restarter.input, restarter.out, restarter.resume_time = stage, stage.inputs[1], stage.outputs[1], 0
  stage.handles_failure = true
  setmetatable(restarter, Restarter)
  ---@async
  return function() return restarter:take_turn() end
end

---@package
---@param stage moonstage.stream.Stage
---@param unit moonstage.stream.RestartUnit
---@param scope moonstage.stream.RestartScope
---@return moonstage.stream.Turn
function restart.run_unit(stage, unit, scope)
  return make_turn(stage, { unit = unit, scope = scope })
end

---@package
---@param parts moonstage.stream.Part[]
---@param scope moonstage.stream.RestartScope
---@return moonstage.stream.Part[]
function restart.rewrite_flow(parts, scope)
  return restart_plan.rewrite_flow(parts, scope, restart.run_unit)
end

---The logic of the `restart` operator itself. Around the units of a flow, it handles the failures
---that they cannot, such as the loss of a node.
---@param stage moonstage.stream.Stage
---@param parts moonstage.stream.Part[]
---@param policy table
---@return moonstage.stream.Turn
function restart.run_blueprint(stage, parts, policy)
  local is_flow = stage.inputs[1] ~= nil
  local scope = restart_scope.new(policy, is_flow, is_flow and restart.rewrite_flow or restart_plan.rewrite_source)
  local rewritten = scope.rewrite(parts, scope)
  if #rewritten == 1 and rewritten[1].logic == restart.run_unit then
    return make_turn(stage, { unit = rewritten[1].args[1], scope = scope, is_outermost = true })
  end
  local unit = { parts = rewritten }
  return make_turn(stage, { unit = unit, scope = scope, is_outermost = true, contains_units = is_flow })
end

return restart
