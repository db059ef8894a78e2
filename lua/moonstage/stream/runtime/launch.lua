-- Starts a blueprint: builds its stages, spawns an actor for each further segment, and collects the
-- results of its sinks.
--
-- Segment 1, the root, is the actor that starts the stream. The others are its children, possibly
-- on other nodes.
local compat = require "moonstage.util.compat"
local Connection = require "moonstage.stream.runtime.connection"
local core = require "moonstage.core"
local dsl = require "moonstage.stream.dsl.parts"
local endpoints = require "moonstage.stream.stages.endpoints"
local failure = require "moonstage.stream.runtime.failure"
local link = require "moonstage.stream.runtime.link"
local ms = require "moonstage.actor.api"
local plan = require "moonstage.stream.runtime.plan"
local Segment = require "moonstage.stream.runtime.segment"
local Stage = require "moonstage.stream.runtime.stage"

local launch = {}

local START = "$stream.start"
-- How long a finished stream lets its child segments propagate the cancellation, and how long a
-- child waits for START.
local GRACE_SECONDS = 30

---The state that the segments of one run share.
---@class moonstage.stream.RunContext
---@field refs table<integer, moonstage.Ref> By segment index.
---@field name string Unique to this run.
---@field collector_id integer The id of the stage in the root segment that collects the sinks' results.

local function do_nothing() end

---Creates and starts the stages and connections of `layout`. `owner` is the stage that runs them as
---an inner stream, if any.
---@param segment moonstage.stream.Segment
---@param layout moonstage.stream.Layout
---@param context moonstage.stream.RunContext?
---@param report fun(id: integer, err: moonstage.Error?, result: any)
---@param owner? moonstage.stream.Stage
---@return moonstage.stream.Connection? to_inner
---@return moonstage.stream.Connection? from_inner
local function build_segment(segment, layout, context, report, owner)
  local stages, connections, setup_errors, to_inner, from_inner = {}, {}, {}, nil, nil
  for i, entry in ipairs(layout.stages) do stages[i] = entry.part == plan.EXTERNAL and owner or Stage.new(segment) end
  for i, entry in ipairs(layout.connections) do
    local from, to = stages[entry.from], stages[entry.to]
    connections[i] = Connection.new(from, to)
    if from == owner then to_inner = connections[i] else from:set_output(entry.output, connections[i]) end
    if to == owner then from_inner = connections[i] else to.inputs[entry.input] = connections[i] end
  end
  -- Start downstream stages first, so that there is demand before a source has its turn.
  for i = #stages, 1, -1 do
    local stage, entry, part = stages[i], layout.stages[i], layout.stages[i].part
    if part.restart_scope then stage.restart_scope = part.restart_scope end
    if part.is_sink then stage.report = function(err, result) report(entry.id, err, result) end end
    if part.link and context then
      local link_spec = { peer = context.refs[entry.peer], key = context.name .. "." .. entry.key, limit = entry.limit }
      setup_errors[i], stage.turn = failure.catch(link[part.link], stage, link_spec)
    elseif stage ~= owner then
      setup_errors[i], stage.turn = failure.catch(part.logic, stage, compat.unpack(part.args, 1, part.args.n))
    end
    stage:wake()
  end
  for i, connection in ipairs(connections) do connection:fuse_steps(layout.connections[i].steps) end
  for _, connection in ipairs(connections) do connection:start() end
  for i, stage in ipairs(stages) do
    if setup_errors[i] then stage:stop(setup_errors[i]) end
  end
  return to_inner, from_inner
end

---The behaviour of every segment except the root.
---@async
---@package
---@param layout moonstage.stream.Layout
---@return table handlers
function launch.child_behaviour(layout)
  local context = ms.receive(START, GRACE_SECONDS)
  if not context then error("the start message of this stream segment did not arrive", 0) end
  local segment = Segment.new()
  build_segment(segment, layout, context, function(id, err, result)
    if segment.is_stopping then return end
    local function send(cause, value)
      context.refs[1]:tell(Stage.TAG, context.collector_id, "result", id, cause, value)
    end
    err = err or failure.catch(send, nil, result)
    if err then failure.send_error(err, send) end
  end)
  segment:run()
  return segment:make_handlers {}
end

---Returns `outcome` with each sink's id replaced by its result.
---@param outcome moonstage.stream.Outcome?
---@param results table<integer, any>
---@return any
local function resolve_outcome(outcome, results)
  if type(outcome) ~= "table" then return results[outcome] end
  local resolved = {}
  for name, inner in pairs(outcome) do resolved[name] = resolve_outcome(inner, results) end
  return resolved
end

---Creates the stage that waits until every sink has finished or one has failed, calls `finish`, and
---then waits for the child segments to end.
---@param segment moonstage.stream.Segment
---@param graph moonstage.stream.Plan
---@param children table<moonstage.Ref, integer> The segment index of each child actor.
---@param finish fun(err: moonstage.Error?, result: any)
---@return moonstage.stream.Stage
local function new_collector(segment, graph, children, finish)
  local collector, pending, results, sink_count = Stage.new(segment), {}, {}, 0
  for _, node in ipairs(graph.nodes) do
    if node.part.is_sink then pending[node.id], sink_count = node.segment, sink_count + 1 end
  end
  collector.turn, collector.outlives_stop = do_nothing, true
  local function stop_children()
    for ref in pairs(children) do ref:stop() end
  end
  local function release_if_no_children()
    if next(children) then return end
    collector:release()
  end
  function collector.on.result(id, err, result)
    pending[id], results[id] = nil, result
    if err or not next(pending) then collector:stop(err) end
  end
  function collector.on.terminated(ref, reason)
    for id, segment_index in pairs(pending) do
      if segment_index == children[ref] then
        collector.on.result(id, failure.from_exit("a sink of the stream", reason))
      end
    end
    children[ref] = nil
    if collector.stopped or sink_count == 0 then release_if_no_children() end
  end
  collector.on.timer = stop_children
  function collector.on_stop(err)
    finish(err, not err and resolve_outcome(graph.outcome, results) or nil)
    -- With one sink, the cancellation reaches every segment. With several, it may not.
    if err and sink_count ~= 1 then stop_children() end
    if next(children) and not segment.is_stopping then collector:wake_at(ms.now() + GRACE_SECONDS) end
    release_if_no_children()
  end
  return collector
end

---Returns a copy of `context` with only the refs of the root and of the neighbours of `layout`.
---Sending every ref to every segment would take quadratic space.
---@param layout moonstage.stream.Layout
---@param context moonstage.stream.RunContext
---@return moonstage.stream.RunContext
local function get_context_for(layout, context)
  local refs = { context.refs[1] }
  for _, entry in ipairs(layout.stages) do
    if entry.peer then refs[entry.peer] = context.refs[entry.peer] end
  end
  return { refs = refs, name = context.name, collector_id = context.collector_id }
end

---@param graph moonstage.stream.Plan
---@return boolean
local function has_sink(graph)
  for _, node in ipairs(graph.nodes) do
    if node.part.is_sink then return true end
  end
  return false
end

---Starts `graph`, with `segment` as its root.
---@async
---@param segment moonstage.stream.Segment
---@param graph moonstage.stream.Plan
---@param finish fun(err: moonstage.Error?, result: any)
---@param owner? moonstage.stream.Stage
---@return moonstage.stream.Connection? to_inner
---@return moonstage.stream.Connection? from_inner
local function start_graph(segment, graph, finish, owner)
  local layouts, children, is_sinkless = plan.build_layouts(graph), {}, not has_sink(graph)
  if is_sinkless and #graph.segments == 1 then return build_segment(segment, layouts[1], nil, do_nothing, owner) end

  local collector = new_collector(segment, graph, children, finish)
  local context = { refs = { ms.self() }, name = link.new_key(segment), collector_id = collector.id }
  local err = failure.catch(function()
    endpoints.check_file_conflicts(graph)
    for index = 2, #graph.segments do
      local options = graph.segments[index]
      if layouts[index] then
        local ref = ms.spawn { launch.child_behaviour, layouts[index], supervise = "stop", name = options.name,
          node = options.node, isolated = options.isolated, dispatcher = options.dispatcher }
        context.refs[index], children[ref] = ref, index
        collector:watch(ref)
      end
    end
  end)
  for index = 2, #graph.segments do
    local ref = context.refs[index]
    if ref and err then ref:stop() elseif ref then ref:tell(START, get_context_for(layouts[index], context)) end
  end
  if err then
    collector:stop(err)
    error(err, 0)
  end
  if is_sinkless and not next(children) then collector:release() end
  local to_inner, from_inner = build_segment(segment, layouts[1] or { stages = {}, connections = {} }, context,
    collector.on.result, owner)
  if is_sinkless and from_inner then function from_inner.on_cancel() collector:stop() end end
  return to_inner, from_inner
end

---The logic of a stage that forwards elements, but delays completion until `barrier.is_open`.
---@param stage moonstage.stream.Stage
---@param barrier { is_open: boolean?, stage: moonstage.stream.Stage? }
---@return moonstage.stream.Turn
local function delay_completion(stage, barrier)
  local input, out = stage.inputs[1], stage.outputs[1]
  barrier.stage = stage
  return function()
    input:transfer_to(out)
    if input:is_exhausted() and barrier.is_open then return stage:stop() end
    input:forward_demand(out)
  end
end

---Starts an inner stream in the stage `owner`, and returns the connections to and from it.
---@async
---@param owner moonstage.stream.Stage
---@param parts moonstage.stream.Part[]
---@param has_inlet boolean
---@param has_outlet boolean
---@param on_sinks_ended? fun(err: moonstage.Error?) Without it, the failure of an inner sink fails `owner`.
---@return moonstage.stream.Connection to_inner
---@return moonstage.stream.Connection from_inner
function launch.start_inner(owner, parts, has_inlet, has_outlet, on_sinks_ended)
  local graph, barrier = plan.flatten(parts, has_inlet, has_outlet), {}
  if has_outlet and has_sink(graph) then
    -- The inner stream completes only after its side sinks have.
    graph = plan.flatten(dsl.concat_parts(parts, { dsl.new_stage("completion barrier", delay_completion, barrier) }),
      has_inlet, has_outlet)
  end
  local to_inner, from_inner = start_graph(owner.segment, graph, function(err)
    if on_sinks_ended then on_sinks_ended(err) elseif err then owner:stop(err) end
    if err then return end
    barrier.is_open = true
    if barrier.stage then barrier.stage:wake() end
  end, owner)
  return to_inner --[[@as moonstage.stream.Connection]], from_inner --[[@as moonstage.stream.Connection]]
end

---The behaviour of the root segment. Its first message is an ask, whose reply is the stream's
---result.
---@package
---@param parts moonstage.stream.Part[]
---@return table handlers
function launch.root_behaviour(parts)
  local segment = Segment.new()
  return segment:make_handlers {
    [START] = function()
      local reply = ms.defer()
      -- The collector has already reported a failure to start, so the error is ignored here.
      failure.catch(start_graph, segment, plan.flatten(parts), function(err, result)
        err = err or failure.catch(reply.reply, reply, result)
        if not err then return end
        -- Log the failure, because the future may never be awaited.
        local log = segment.is_stopping and ms.log.debug or ms.log.error
        log(("the stream failed: %s%s"):format(err, err.traceback and "\n" .. err.traceback or ""))
        failure.send_error(err, function(cause) reply:fail(cause) end)
        segment:abort(err)
      end)
    end,
  }
end

---Runs a blueprint with no unconnected port, as a child of the caller.
---@param parts moonstage.stream.Part[]
---@param options? table The spec options for the name and placement of the root actor.
---@return moonstage.Future
---@return moonstage.Ref
function launch.run(parts, options)
  local spec = { launch.root_behaviour, parts, supervise = "stop" }
  for name, value in pairs(options or {}) do spec[name] = value end
  local ref = ms.spawn(spec)
  return core.disable_default_timeout(ref:ask_async(START)), ref
end

return launch
