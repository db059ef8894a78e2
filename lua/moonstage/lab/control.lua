-- Creates and closes a lab, and defines its methods for calls, time and events.
local base = require "moonstage.lab.base"
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local lab_options = require "moonstage.lab.options"
local lifecycle = require "moonstage.lab.lifecycle"
local node_agent = require "moonstage.lab.node"
local sampling = require "moonstage.lab.sampling"
local Session = require "moonstage.lab.session"

local native = core.lab_functions()

---@class moonstage.Lab
local Lab = base.Lab

local control = {}

local AWAIT_POLL_SECONDS, REAL_TIMEOUT_SECONDS, SIMULATED_TIMEOUT_SECONDS = 0.05, 60, 3600

---@param options? moonstage.LabOptions
---@return moonstage.Lab
function control.new(options)
  if not core.is_host then check.fail("lab.new is for the script, not for actors") end
  local settings, node_config = lab_options.parse_lab(options)
  local setup = settings.setup and native.encode("lab.new: setup", "value", 1, node_agent.run_setup, settings.setup)
  local driver = settings.real and require("moonstage.lab.drivers.process").new(node_config)
    or require("moonstage.lab.drivers.simulated").new(settings.seed, node_config, settings.one_vm)
  local lab = setmetatable({
    secret = driver.secret, seed = settings.seed, real = settings.real, seeds = {}, list = {}, by_name = {},
    session = Session.new(driver, settings.on_event), setup = setup,
    joins = settings.join ~= false,
    timeout = settings.timeout or settings.real and REAL_TIMEOUT_SECONDS or SIMULATED_TIMEOUT_SECONDS,
    join = lab_options.merge(settings.join or {}, { patience = settings.patience, coordinator = settings.coordinator }),
  }, Lab)
  lab:sample_every(settings.sample or nil)
  local ok, err = pcall(lifecycle.bootstrap, lab, settings.nodes)
  if not ok then
    lab:close()
    error(err, 0)
  end
  if settings.sample == nil then sampling.start_adaptive(lab) end
  return lab
end

---@return string
function Lab:__tostring()
  return ("<%s lab of %d node%s>"):format(self.closed_at and "closed" or self.real and "real" or "simulated",
    #self.list, #self.list == 1 and "" or "s")
end

---Kills the nodes. Events and samples remain readable.
function Lab:close()
  check.method_call("lab:close", self, Lab)
  if self.closed_at then return end
  base.check_open(self, "lab:close")
  self.closed_at = self:now()
  for _, node in ipairs(self.list) do node.incarnation.termination = node.incarnation.termination or "kill" end
  self.session.driver:close()
end

Lab.__close = Lab.close

---Calls a copy of `f(...)` in the node's main script. Returns its results or raises its error.
---@param name string
---@param f function
---@param ... any
---@return any ...
function Lab:on(name, f, ...)
  local incarnation = base.get_incarnation(self, "lab:on", name)
  check.type("lab:on: f", f, "function")
  return base.call(self, "lab:on", incarnation, f, ...)
end

---Asks an actor from the node's main script. Returns the reply or raises the error.
---@param name string
---@param target moonstage.Ref|string A path is looked up on that node, with a timeout of 5 s.
---@param ... any
---@return any ...
function Lab:ask(name, target, ...)
  local incarnation = base.get_incarnation(self, "lab:ask", name)
  if type(target) ~= "string" and not core.is_ref(target) then
    check.fail_mismatch("lab:ask: target", "a ref or a path", target)
  end
  return base.call(self, "lab:ask", incarnation, node_agent.ask, target, ...)
end

---Calls `f(...)` on those nodes concurrently. After all have finished, raises the first error, if any.
---@param names string[]
---@param f function
---@param ... any
---@return table<string, any> results The first result of each node, by name.
function Lab:on_each(names, f, ...)
  base.check_open(self, "lab:on_each")
  check.type("lab:on_each: names", names, "table")
  check.type("lab:on_each: f", f, "function")
  local incarnations = {}
  for i, name in ipairs(names) do incarnations[i] = base.get_incarnation(self, "lab:on_each", name) end
  return base.call_on_each(self, "lab:on_each", incarnations, f, ...)
end

---Runs the cluster for `seconds`.
---@param seconds number
function Lab:run(seconds)
  base.check_open(self, "lab:run")
  check.duration("lab:run: seconds", seconds)
  self.session:wait(seconds)
end

---Runs the cluster until `condition()` is true. Raises `timeout` after `seconds`.
---@param condition fun(): any It runs in the lab's own script, and may call `lab:on`.
---@param seconds? number 60 by default.
---@return number seconds The elapsed time.
function Lab:await(condition, seconds)
  base.check_open(self, "lab:await")
  check.type("lab:await: condition", condition, "function")
  if seconds == nil then seconds = base.DEFAULT_TIMEOUT_SECONDS end
  check.duration("lab:await: seconds", seconds)
  local start = self:now()
  while not condition() do
    local remaining = start + seconds - self:now()
    if remaining < 1e-6 then
      base.raise("timeout", "lab:await: the condition is still false after %g s", seconds)
    end
    self:run(math.min(remaining, AWAIT_POLL_SECONDS))
  end
  return self:now() - start
end

---Returns the seconds since the lab was created.
---@return number
function Lab:now()
  check.method_call("lab:now", self, Lab)
  return self.closed_at or self.session.driver:now()
end

---Returns the lab's actions and the nodes' observations, sorted by time. The list grows while the lab runs.
---@return moonstage.LabEvent[]
function Lab:events()
  check.method_call("lab:events", self, Lab)
  return self.session.recorder.events
end

---Sets the callback that receives each new event while the lab waits. Nil removes it.
---@param callback? fun(event: moonstage.LabEvent)
function Lab:on_event(callback)
  check.method_call("lab:on_event", self, Lab)
  if callback ~= nil then check.type("lab:on_event: callback", callback, "function") end
  self.session.recorder.callback = callback
end

---Writes the events and samples as a self-contained HTML page.
---@param path string
function Lab:report(path)
  check.method_call("lab:report", self, Lab)
  check.type("lab:report: path", path, "string")
  return require("moonstage.lab.report.page").write(self, path)
end

return control
