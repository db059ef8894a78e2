-- The communication between a lab and its nodes: the queue of jobs for each node, the handlers of their reports, and
-- the event loop in which the lab waits. Callers have already validated the arguments.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local Recorder = require "moonstage.lab.recorder"

local native = core.lab_functions()

---The operations that differ between simulated and real nodes.
---@class moonstage.LabDriver
---@field secret string
---@field state_directory? string The directory for the nodes' state files.
---@field epoch number The nodes' `ms.now()` when the lab was created.
---@field now fun(self): number
---@field new_addresses fun(self, count: integer): string[] In ascending order.
---@field start fun(self, incarnation: moonstage.LabIncarnation)
---@field send fun(self, incarnation: moonstage.LabIncarnation, payload: string)
---@field apply_faults fun(self, incarnation: moonstage.LabIncarnation, faults: table[])
---@field pause fun(self, incarnation: moonstage.LabIncarnation, paused: boolean)
---@field kill fun(self, incarnation: moonstage.LabIncarnation)
---@field stop fun(self, incarnation: moonstage.LabIncarnation, code: integer, seconds?: number)
---@field poll fun(self, deadline: number, on_message: function, on_exit: function) Returns by `deadline`.
---@field close fun(self)

---One run of a node, from its start to its exit.
---@class moonstage.LabIncarnation
---@field name string
---@field handle any The driver's data for this node.
---@field pid? integer
---@field ready? boolean Whether it accepts commands.
---@field paused? boolean
---@field left? boolean Whether `lab:leave` has removed it from the cluster.
---@field termination? "kill"|"stop" Set once termination has started. It then receives no commands.
---@field exit_code? integer Set once it has exited.
---@field member_uids table<string, string> The uid of each member that it currently sees, by name.
---@field jobs moonstage.LabJob[] The queue of jobs. The first one is running.
---@field setup? string The encoded setup job, which is submitted once the node is up.
---@field pending_fault_updates integer The number of link fault updates that it has not acknowledged.
---@field faults table<string, table> The link faults last sent to it, by the name of the receiving node.

---A function call in a node's main script.
---@class moonstage.LabJob
---@field payload string The encoded function and arguments.
---@field is_setup? boolean
---@field ok? boolean Nil until the job has finished.
---@field results? { n: integer, [integer]: any }

---@class moonstage.LabSession
---@field driver moonstage.LabDriver
---@field recorder moonstage.LabRecorder
---@field private periodic_task? fun(): number
---@field private next_task_time number
---@field private pending_error? any An error for the current or next `wait` to raise.
---@field private is_dispatching? boolean
local Session = {}
Session.__index = Session

-- Deadlines are floats and clocks count nanoseconds, so comparisons allow for rounding.
local TIME_EPSILON_SECONDS = 1e-7

---@param driver moonstage.LabDriver
---@param callback? fun(event: moonstage.LabEvent)
---@return moonstage.LabSession
function Session.new(driver, callback)
  return setmetatable({ driver = driver, recorder = Recorder.new(callback) }, Session)
end

---Records an action of the lab, at the current time.
---@param event table
function Session:record_action(event)
  event.time = self.driver:now()
  self.recorder:add_event(event)
end

---Sends a command to the node's monitor actor, unless the node is terminating.
---@param incarnation moonstage.LabIncarnation
---@param ... any
function Session:send_command(incarnation, ...)
  if not incarnation.termination then self.driver:send(incarnation, native.encode("the lab", "value", 1, ...)) end
end

---Queues a job, and sends it if the node is idle.
---@param incarnation moonstage.LabIncarnation
---@param job moonstage.LabJob
---@return moonstage.LabJob
function Session:submit_job(incarnation, job)
  incarnation.jobs[#incarnation.jobs + 1] = job
  if #incarnation.jobs == 1 then self:send_command(incarnation, "job", job.payload) end
  return job
end

---Submits the node's setup job, at most once.
---@param incarnation moonstage.LabIncarnation
function Session:submit_setup(incarnation)
  if incarnation.setup then self:submit_job(incarnation, { payload = incarnation.setup, is_setup = true }) end
  incarnation.setup = nil
end

---Stores the outcome of the running job, and sends the next one.
---@param incarnation moonstage.LabIncarnation
---@param ok boolean
---@param ... any
function Session:finish_job(incarnation, ok, ...)
  local job = table.remove(incarnation.jobs, 1)
  job.ok, job.results = ok, compat.pack(...)
  if job.is_setup and not ok then
    local message = ("the setup of node '%s' failed: %s"):format(incarnation.name, tostring((...)))
    self.pending_error = errors.new("failed", message)
    self.pending_error.error = ...
  end
  if incarnation.jobs[1] then self:send_command(incarnation, "job", incarnation.jobs[1].payload) end
end

---The handler of each kind of report that node.lua sends.
---@type table<string, fun(session: moonstage.LabSession, source: moonstage.LabIncarnation, time: number, ...: any)>
local report_handlers = {}

function report_handlers.ready(_, incarnation) incarnation.ready = true end

function report_handlers.faults_applied(_, incarnation)
  incarnation.pending_fault_updates = incarnation.pending_fault_updates - 1
end

function report_handlers.done(session, incarnation, _, ...) session:finish_job(incarnation, true, ...) end

function report_handlers.failed(session, incarnation, _, err) session:finish_job(incarnation, false, err) end

function report_handlers.note(session, incarnation, time, ...)
  session.recorder:add_event { time = time, kind = "note", node = incarnation.name, values = compat.pack(...) }
end

function report_handlers.membership_event(session, incarnation, time, kind, member, uid, role)
  session.recorder:add_event {
    time = time, kind = kind, node = incarnation.name, member = member, uid = uid, role = role,
  }
  if kind == "member_removed" and incarnation.member_uids[member] == uid then incarnation.member_uids[member] = nil end
  if kind == "member_up" then incarnation.member_uids[member] = uid end
  if incarnation.member_uids[incarnation.name] then session:submit_setup(incarnation) end
end

function report_handlers.sample(session, incarnation, _, sample_id, fields)
  local sample = session.recorder.samples_by_id[sample_id]
  for key, value in pairs(sample and fields or {}) do sample.nodes[incarnation.name][key] = value end
end

function report_handlers.exit(session, incarnation, _, code, seconds)
  if incarnation.termination then return end
  incarnation.termination = "stop"
  session.driver:stop(incarnation, code, seconds)
end

---Dispatches a report. If `is_decoded` is false, `kind` is the decoding error.
---@param incarnation moonstage.LabIncarnation
---@param is_decoded boolean
---@param kind any
---@param time number
---@param ... any
function Session:handle_report(incarnation, is_decoded, kind, time, ...)
  if is_decoded then return report_handlers[kind](self, incarnation, time - self.driver.epoch, ...) end
  -- Decoding fails, for example, if a result refers to a module that the lab's script cannot load.
  if incarnation.jobs[1] then return self:finish_job(incarnation, false, kind) end
  self.pending_error = kind
end

---Records a node's exit, and fails its unfinished jobs.
---@param incarnation moonstage.LabIncarnation
---@param code integer
function Session:handle_exit(incarnation, code)
  if incarnation.termination ~= "kill" then
    self:record_action { kind = "exit", node = incarnation.name, code = code }
  end
  incarnation.termination, incarnation.exit_code, incarnation.paused = incarnation.termination or "stop", code, false
  for _, job in ipairs(incarnation.jobs) do
    job.ok, job.results = false, { errors.new("dead", ("node '%s' ended with code %d"):format(incarnation.name, code)) }
  end
  incarnation.jobs = {}
end

---Passes new events to the `on_event` callback. A nested call does nothing.
function Session:dispatch_events()
  if self.is_dispatching or not self.recorder.callback then return end
  self.is_dispatching = true
  local ok, err = pcall(self.recorder.dispatch_events, self.recorder)
  self.is_dispatching = false
  if not ok then error(err, 0) end
end

---@param call_name string
function Session:check_can_wait(call_name)
  if self.is_dispatching then check.fail("%s: cannot be called from an on_event callback", call_name) end
end

---@param task? fun(): number Called while the lab waits. It returns the seconds until its next call.
function Session:set_periodic_task(task)
  self.periodic_task, self.next_task_time = task, self.driver:now()
end

---Runs the nodes until `is_done()` returns true, or for `seconds`.
---@param seconds number
---@param is_done? fun(): any
---@return boolean done
function Session:wait(seconds, is_done)
  local driver = self.driver
  local deadline = driver:now() + seconds
  local function on_message(incarnation, payload) self:handle_report(incarnation, pcall(native.decode, payload)) end
  local function on_exit(incarnation, code) self:handle_exit(incarnation, code) end
  local has_expired = false
  while true do
    core.check_exit_request()
    self:dispatch_events()
    local err = self.pending_error
    self.pending_error = nil
    if err then error(err, 0) end
    if is_done and is_done() then return true end
    if has_expired then return false end
    if self.periodic_task and driver:now() >= self.next_task_time - TIME_EPSILON_SECONDS then
      local period = self.periodic_task()
      self.next_task_time = math.max(self.next_task_time, driver:now() - period / 2) + period
    end
    driver:poll(self.periodic_task and math.min(deadline, self.next_task_time) or deadline, on_message, on_exit)
    has_expired = driver:now() >= deadline - TIME_EPSILON_SECONDS
  end
end

return Session
