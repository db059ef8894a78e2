-- The stages that wait for replies from other actors: map_async, ask, S.to_actor and S.future.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local failure = require "moonstage.stream.runtime.failure"
local Fifo = require "moonstage.util.fifo"
local ms = require "moonstage.actor.api"

local calls = {}

---@param call_name string
---@param ref any A ref, or an entity's handle.
---@param tag any
function calls.check_target(call_name, ref, tag)
  if not (type(ref) == "table" and ref.ask_async) then check.ref(call_name .. ": the actor", ref) end
  check.type(call_name .. ": the tag", tag, "string")
end

---Returns a turn that keeps up to `parallelism` calls in progress or waiting to be emitted. A nil
---result is skipped.
---@param stage moonstage.stream.Stage
---@param parallelism integer
---@param ordered boolean
---@param call fun(element: any, done: fun(ok: boolean, result: any))
---@return moonstage.stream.Turn
local function run_concurrent_calls(stage, parallelism, ordered, call)
  local input, out, slots, active_count = stage.inputs[1], stage.outputs[1], Fifo.new(), 0
  -- In a restarting flow, the calls in progress finish before the failure of one is reported.
  local defers_failure, first_error = stage.restart_scope and stage.restart_scope.is_flow, nil
  function stage.holds_elements() return active_count > 0 end
  local function start_call(element)
    local slot = {}
    active_count = active_count + 1
    if ordered then slots:add(slot) end
    local function finish_call(ok, result)
      if not ok then
        if not defers_failure then return stage:stop(result) end
        first_error, stage.failed_count, result = first_error or result, (stage.failed_count or 0) + 1, nil
      end
      slot.done, slot.result = true, result
      if not ordered then slots:add(slot) end
    end
    if not defers_failure then return call(element, finish_call) end
    local err = failure.catch(call, element, finish_call)
    if not err then return end
    finish_call(false, err)
    stage:wake()
  end
  return function()
    while slots:size() > 0 and slots:peek().done and (out.demand > 0 or slots:peek().result == nil) do
      local result = slots:take().result
      active_count = active_count - 1
      if result ~= nil then out.push(result) end
    end
    if input.error and not stage.restart_scope or out.closed then return end
    while active_count < parallelism and input:size() > 0 and not first_error do start_call(input:take()) end
    if first_error then return active_count == 0 and stage:stop(first_error) or nil end
    if input:is_exhausted() and active_count == 0 then return stage:stop() end
    input:request_up_to(parallelism - active_count)
  end
end

---The behaviour of a worker of `map_async`.
---@package
---@param f function
---@return table handlers
function calls.worker_behaviour(f)
  local function call(element)
    local result = f(element)
    if core.is_future(result) then result = result:await() end
    return result
  end
  return { call = function(element) failure.reply_with(call, element) end }
end

---@param stage moonstage.stream.Stage
---@param parallelism integer
---@param f function
---@param options moonstage.MapAsyncOptions
---@return moonstage.stream.Turn
function calls.map_async(stage, parallelism, f, options)
  local workers, idle_workers = {}, {}
  function stage.on_stop()
    for _, worker in ipairs(workers) do worker:stop() end
  end
  return run_concurrent_calls(stage, parallelism, options.ordered ~= false, function(element, done)
    local worker = table.remove(idle_workers)
    if not worker then
      worker = ms.spawn { calls.worker_behaviour, f, isolated = options.isolated, dispatcher = options.dispatcher }
      workers[#workers + 1] = worker
    end
    stage:await(worker:ask_async("call", element), options.timeout or math.huge, function(ok, result)
      idle_workers[#idle_workers + 1] = worker
      done(ok, result)
    end)
  end)
end

---@param stage moonstage.stream.Stage
---@param ref moonstage.Ref
---@param tag string
---@param options moonstage.AskOptions
---@return moonstage.stream.Turn
function calls.ask(stage, ref, tag, options)
  return run_concurrent_calls(stage, options.parallelism or 1, options.ordered ~= false, function(element, done)
    stage:await(ref:ask_async(tag, element), options.timeout, done)
  end)
end

---@param stage moonstage.stream.Stage
---@param ref moonstage.Ref
---@param tag string
---@param options moonstage.ToActorOptions
---@return moonstage.stream.Turn
function calls.to_actor(stage, ref, tag, options)
  local input, is_waiting, sent_completion, exit_error = stage.inputs[1], false, false, nil
  local function ask(...)
    is_waiting = true
    stage:await(ref:ask_async(...), options.timeout, function(ok, err)
      if ok then is_waiting = false else stage:stop(err) end
    end)
  end
  function stage.on.terminated(_, reason) exit_error = failure.from_exit("the actor of S.to_actor", reason) end
  function stage.on_stop(err)
    if not (err and options.on_failure) then return end
    failure.send_error(err, function(cause) ref:tell(options.on_failure, cause) end)
  end
  if core.is_ref(ref) then stage:watch(ref) end
  return function()
    if is_waiting then return end
    if input:is_exhausted() and (sent_completion or not options.on_complete) then return stage:stop() end
    if exit_error then return stage:stop(exit_error) end
    if input:size() > 0 then return ask(tag, input:take()) end
    if not input:is_exhausted() then return input:request_up_to(1) end
    sent_completion = true
    ask(options.on_complete)
  end
end

---@param stage moonstage.stream.Stage
---@param factory fun(): moonstage.Future
---@param seconds? number
---@return moonstage.stream.Turn
function calls.future(stage, factory, seconds)
  local out, asked, answered, value = stage.outputs[1], false, false, nil
  return function()
    if not asked then
      asked = true
      local future = factory()
      if not core.is_future(future) then
        error("S.future: the function must return a future, got " .. check.format_value(future), 0)
      end
      stage:await(future, seconds, function(ok, result)
        if ok then answered, value = true, result else stage:stop(result) end
      end)
    end
    if not answered or value ~= nil and out.demand <= 0 then return end
    if value ~= nil then out.push(value) end
    stage:stop()
  end
end

return calls
