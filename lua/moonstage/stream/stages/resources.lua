-- Sources and sinks for a resource that is opened, read or written, and closed.
--
-- A child actor makes these calls, so that a read that waits indefinitely delays neither timers nor
-- a cancellation.
local batcher = require "moonstage.stream.runtime.batcher"
local failure = require "moonstage.stream.runtime.failure"
local ms = require "moonstage.actor.api"

local resources = {}

local MAX_BATCH_BYTES, MAX_BATCH_COUNT = 2 ^ 18, 2048
-- A sink requests no more than it writes in about this time, so that parallel sinks get their share
-- of the elements.
local BATCH_SECONDS = 0.04
-- How long an upstream failure waits for the preceding elements to be written. A peer may never
-- read them.
local DRAIN_TIMEOUT_SECONDS = 2

---The functions of `S.resource` and `S.to_resource`.
---@class moonstage.Resource
---@field open fun(): any Returns the handle that the other functions receive.
---@field read? fun(handle: any): any For a source: returns the next element, or nil at the end.
---@field write? fun(handle: any, element: any) For a sink: writes one element.
---@field close? fun(handle: any, completed: boolean): any Runs once. For a sink, it returns the result.
---@field isolated? boolean Runs the calls in their own VM, for calls that block the thread.

---@package
---@param resource moonstage.Resource|table
---@return table handlers
function resources.behaviour(resource)
  local handle, is_open, can_write = nil, false, false
  local function close(completed)
    if not is_open then return end
    is_open = false
    if resource.close then return (resource.close(handle, completed)) end
  end
  ms.on_stop(function() close(false) end)
  local actions = {
    open = function()
      handle = resource.open()
      is_open, can_write = true, true
    end,
    read = function()
      local element = resource.read(handle)
      if element == nil then close(true) end
      return element
    end,
    write = function(batch)
      -- This batch may have been in flight when an earlier one failed.
      if not can_write then return end
      can_write = false
      if resource.write_all then
        resource.write_all(handle, batch)
      else
        for _, element in ipairs(batch) do resource.write(handle, element) end
      end
      can_write = true
    end,
    close = function() return close(true) end,
  }
  return { perform = function(action, value) failure.reply_with(actions[action], value) end }
end

---Spawns the child actor. Returns a function that sends it one action, and a function that returns
---whether it is idle.
---@param stage moonstage.stream.Stage
---@param resource moonstage.Resource
---@param stop_method "kill"|"stop"
---@return fun(action: string, value: any, done: function?)
---@return fun(): boolean
local function spawn_resource_actor(stage, resource, stop_method)
  local child = ms.spawn { resources.behaviour, resource, isolated = resource.isolated, supervise = "stop" }
  local pending_count = 0
  function stage.on_stop() child[stop_method](child) end
  local function perform(action, value, done)
    local future = child:ask_async("perform", action, value)
    pending_count = pending_count + 1
    stage:await(future, math.huge, function(ok, result)
      pending_count = pending_count - 1
      if not ok then return stage:stop(result) end
      if done then done(result) end
    end)
  end
  perform("open")
  return perform, function() return pending_count == 0 end
end

---@param stage moonstage.stream.Stage
---@param resource moonstage.Resource
---@return moonstage.stream.Turn
function resources.source(stage, resource)
  local out, buffered = stage.outputs[1], nil
  local perform, is_idle = spawn_resource_actor(stage, resource, "kill")
  local function on_read(element)
    if element == nil then stage:stop() end
    buffered = element
  end
  return function()
    if out.demand > 0 and buffered ~= nil then
      local element = buffered
      buffered = nil
      out.push(element)
    end
    if out.demand > 0 and is_idle() then perform("read", nil, on_read) end
  end
end

---@param stage moonstage.stream.Stage
---@param resource moonstage.Resource
---@return moonstage.stream.Turn
function resources.sink(stage, resource)
  local input, batch, send_error, drain_deadline = stage.inputs[1], batcher.new(stage), nil, nil
  local perform, is_idle = spawn_resource_actor(stage, resource, "stop")
  local function on_closed(result)
    stage.result = result
    stage:stop()
  end
  local batch_limit = 1
  function stage.flush()
    local list = not send_error and batch.take()
    if not list then return end
    local count, started_at = #list, ms.now()
    send_error = failure.catch(perform, "write", list, function()
      local count_in_time = math.ceil(count * BATCH_SECONDS / math.max(ms.now() - started_at, 1e-9))
      batch_limit = math.min(math.max(2 * count, batch_limit), count_in_time, MAX_BATCH_COUNT)
    end)
  end
  stage.handles_failure = true
  return function()
    local was_idle = is_idle()
    if was_idle then stage.flush() end
    if send_error then error(send_error, 0) end
    if input.error then
      drain_deadline = drain_deadline or ms.now() + DRAIN_TIMEOUT_SECONDS
      if is_idle() or ms.now() >= drain_deadline then return stage:stop(input.error) end
      return stage:wake_at(drain_deadline)
    end
    if not was_idle then return end
    if is_idle() and input:is_exhausted() then return perform("close", nil, on_closed) end
    batch.allow(batch_limit, MAX_BATCH_BYTES)
  end
end

return resources
