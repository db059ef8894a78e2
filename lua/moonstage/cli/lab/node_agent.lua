-- The functions that the lab's prompt runs on each node, to deploy behaviours and to trace messages.
local cluster = require "moonstage.cluster"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local lab = require "moonstage.lab"
local ms = require "moonstage.actor.api"
local remote_evaluator = require "moonstage.cli.repl.remote_evaluator"
local wait = require "moonstage.vm.wait"

local native = core.lab_functions()
local variables = remote_evaluator.variables

local node_agent = {}

local TRACE_TOPIC, MAX_TRACES_PER_SECOND, START_TIMEOUT_SECONDS, STOP_TIMEOUT_SECONDS = "$trace", 50, 1, 10

---@type table<string, { ref: any, code_holder: moonstage.Ref? }> By name.
local deployed = {}
---@type moonstage.Ref?
local tracer

---The behaviour of an actor that stores a service's current code. A service cannot be redeclared, so each of its
---entities fetches the code from this actor when it starts.
---@param call table The behaviour and its arguments.
---@return table handlers
function node_agent.code_holder(call)
  return { get = function() return call end, set = function(new) call = new end }
end

---@async
---@param code_holder moonstage.Ref
---@return any ...
function node_agent.singleton(code_holder)
  local call = code_holder:ask("get")
  return call[1](compat.unpack(call, 2, call.n))
end

---@async
---@param id string|integer
---@param code_holder moonstage.Ref
---@return any ...
function node_agent.sharded(id, code_holder)
  local call = code_holder:ask("get")
  return call[1](id, compat.unpack(call, 2, call.n))
end

---@async
---@param ref moonstage.Ref
local function stop_and_wait(ref)
  ms.watch(ref)
  ref:stop()
  ms.receive(ms.handlers { ms.case("terminated", ref, function() end) }, STOP_TIMEOUT_SECONDS)
end

---Waits for a new actor to finish starting, and returns whether it is still alive.
---@async
---@param ref moonstage.Ref
---@return boolean
local function survives_start(ref)
  wait.poll(START_TIMEOUT_SECONDS, function()
    local stats = core.actor_stats(ref)
    return not stats or stats.state == "idle" or stats.state == "waiting"
  end)
  return core.actor_stats(ref) ~= nil
end

---Declares a service, or replaces its code and restarts its local entities.
---@async
---@param kind string "singleton" or "sharded".
---@param spec table
---@return table deployed
local function deploy_service(kind, spec)
  local call, options, existing = { n = spec.n or #spec }, {}, deployed[spec.name]
  for key, value in pairs(spec) do
    if type(key) == "number" then call[key] = value elseif key ~= "n" then options[key] = value end
  end
  if existing then
    assert(existing.code_holder):ask("set", call)
    for _, entity in ipairs(ms.children(existing.ref)) do entity:stop() end
    return existing
  end
  local code_holder = ms.spawn { node_agent.code_holder, call, name = "lab-code-" .. spec.name,
    internal = { system = true } }
  options[1], options[2] = node_agent[kind], code_holder
  local ok, ref = pcall(cluster[kind], options)
  if ok then return { ref = ref, code_holder = code_holder } end
  stop_and_wait(code_holder)
  error(ref, 0)
end

---Deploys `spec` on this node, replacing any deployment of that name, and stores its ref in a prompt variable of that
---name.
---@async
---@param kind "actor"|"singleton"|"sharded"
---@param spec table A spec with a name.
---@param is_target table<string, boolean> By node name: whether an actor should run there.
---@return "runs"|"replaced"|"ended"|nil outcome Nil for an actor that does not target this node.
function node_agent.deploy(kind, spec, is_target)
  local name, outcome = spec.name, deployed[spec.name] and "replaced" or "runs"
  if kind ~= "actor" then
    deployed[name] = deploy_service(kind, spec)
  else
    if deployed[name] then stop_and_wait(deployed[name].ref) end
    deployed[name] = is_target[native.node_name()] and { ref = ms.spawn(spec) } or nil
  end
  variables.cells[name], variables.globals[name] = nil, deployed[name] and deployed[name].ref
  if not deployed[name] then return nil end
  return (kind ~= "actor" or survives_start(deployed[name].ref)) and outcome or "ended"
end

---@param name string
---@return function?
function node_agent.get_behaviour(name)
  local value = variables.cells[name] and variables:get(name) or rawget(variables.globals, name)
  return type(value) == "function" and value or nil
end

---The behaviour that records traced messages as lab notes, with a rate limit.
---@param path_filter string? A substring of the paths to trace. By default: `/user`, singletons and entities.
---@return table handlers
function node_agent.tracer(path_filter)
  local count = 0
  local function is_traced(path)
    if path_filter then return path:find(path_filter, 1, true) end
    return path:find("^/user") or path:find("^/system/singleton%-.*/") or path:find("^/system/sharded%-.*/")
  end
  ms.subscribe(TRACE_TOPIC)
  return {
    [TRACE_TOPIC] = function(path, kind, values)
      if not is_traced(path) or values:find('^"%$lab%.') then return end
      count = count + 1
      if count == 1 then ms.after(1, "end_window") end
      if count <= MAX_TRACES_PER_SECOND then lab.note(TRACE_TOPIC, ("%s ← %s %s"):format(path, kind, values)) end
    end,
    end_window = function()
      if count > MAX_TRACES_PER_SECOND then
        lab.note(TRACE_TOPIC, (" %d more messages in that second"):format(count - MAX_TRACES_PER_SECOND))
      end
      count = 0
    end,
  }
end

---@param enabled boolean
---@param path_filter string?
function node_agent.set_tracing(enabled, path_filter)
  if tracer then tracer:kill() end
  tracer = enabled and ms.spawn { node_agent.tracer, path_filter, near = ms.self(), internal = { system = true } }
    or nil
  core.trace(enabled)
end

return node_agent
