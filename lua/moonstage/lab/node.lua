-- The code that runs on a lab node. The node's main script executes the lab's jobs. A separate monitor actor receives
-- the lab's commands, so that it can respond while the script is busy. The lab sends a job only after the previous one
-- has finished, so a job never receives another job from the script's mailbox.
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage"

local native = core.lab_functions()

local node = {}

local JOB_TAG, SHUTDOWN_POLL_SECONDS, LOOKUP_TIMEOUT_SECONDS = "$lab.job", 0.05, 5

---Sends a timestamped report to the lab. session.lua has a handler for each `kind`.
---@param kind string
---@param ... any
local function report(kind, ...)
  native.report(native.encode(kind == "note" and "lab.note" or "lab:on", "value", -1, kind, ms.now(), ...))
end

node.report = report

---@param ... any
function node.note(...)
  report("note", ...)
end

---The monitor's handlers for the lab's commands. Each receives the main script's ref and the command's arguments.
local commands = {}

---@param script moonstage.Ref
---@param job string
function commands.job(script, job)
  script:tell(JOB_TAG, job)
end

---@param faults table[]
function commands.apply_faults(_, faults)
  for _, fault in ipairs(faults) do core.cluster_fault(fault.address, fault) end
  report("faults_applied")
end

---@param sample_id integer
function commands.sample(_, sample_id)
  local cluster = ms.cluster
  report("sample", sample_id, {
    status = cluster.status(), members = cluster.members(), links = cluster.links(),
    services = cluster.services(), stats = ms.stats(), tree = require("moonstage.actor.node_stats").get_trees(),
  })
end

---The behaviour of the monitor actor, which also forwards cluster events to the lab.
---@param script moonstage.Ref
---@return table handlers
function node.monitor(script)
  local function dispatch_command(command, ...) commands[command](script, ...) end
  ms.cluster.subscribe()
  return {
    lab_command = function(payload) dispatch_command(native.decode(payload)) end,
    role_leader_changed = function(role, member)
      report("membership_event", "role_leader_changed", member and member.name, member and member.uid, role)
    end,
    ms.otherwise(function(kind, member)
      report("membership_event", kind, member and member.name, member and member.uid)
    end),
  }
end

local function call(f, ...)
  return f(...)
end

---@async
---@param job string
local function run_job(job)
  return call(native.decode(job))
end

---Reports the results of a job's pcall. An error value that cannot be serialized is sent as a string.
local function report_result(ok, ...)
  if not ok and not pcall(report, "failed", (...)) then return report("failed", tostring((...))) end
  if not ok then return end
  local sent, err = pcall(report, "done", ...)
  if not sent then report("failed", err) end
end

---@async
local function serve_jobs()
  while true do
    -- A process's main script is not woken when an actor shuts the system down, so it must poll.
    if core.is_host and native.is_shutting_down() then os.exit(0) end
    local job = ms.receive(JOB_TAG, core.is_host and SHUTDOWN_POLL_SECONDS or nil)
    if job then report_result(pcall(run_job, job)) end
  end
end

---The main script of a node. It redefines `ms.wait` to finish the current job and serve the next ones.
---@async
function node.run_script()
  local script = ms.self()
  native.set_monitor(ms.spawn {
    node.monitor, script, name = "lab", internal = { system = true },
    near = not core.is_host and script or nil, isolated = core.is_host,
  })
  rawset(ms, "wait", function()
    report("done")
    serve_jobs()
  end)
  if core.is_host then native.start_relay() end
  report("ready")
  serve_jobs()
end

---The entry point of a node that is a process.
---@async
---@param name string
function node.run_process(name)
  ms.configure(native.decode(native.become_node(name)))
  node.run_script()
end

---@param options moonstage.JoinOptions
function node.join(options)
  ms.cluster.join(options)
end

---@async
---@param setup fun(name: string)
function node.run_setup(setup)
  setup(native.node_name())
end

---@async
---@param target moonstage.Ref|string
---@param ... any
---@return any ...
function node.ask(target, ...)
  local ref = type(target) ~= "string" and target or ms.lookup(target --[[@as string]], LOOKUP_TIMEOUT_SECONDS)
  if ref then return ref:ask(...) end
  error(errors.new("dead", ("lab:ask: node '%s' has no actor %s"):format(native.node_name(), target)))
end

---@async
function node.leave()
  ms.cluster.leave()
end

return node
