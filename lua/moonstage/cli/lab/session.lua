-- The state of the lab's prompt: the selected node, the deployments, the events still to be printed, and the entries to
-- be saved.
local completion = require "moonstage.cli.repl.completion"
local console = require "moonstage.cli.console"
local errors = require "moonstage.util.errors"
local ms = require "moonstage"
local node_agent = require "moonstage.cli.lab.node_agent"
local remote_evaluator = require "moonstage.cli.repl.remote_evaluator"
local scope = require "moonstage.cli.repl.scope"
local text = require "moonstage.util.text"
local timeline = require "moonstage.lab.report.timeline"
local values = require "moonstage.cli.render.values"

local paint = console.paint

---@class moonstage.LabPrompt: moonstage.PromptSession
---@field lab table
---@field config moonstage.LabConfig Each entry is appended to its `steps`.
---@field variables moonstage.Scope
---@field node? string The node on which Lua entries run. Nil for the lab's own script.
---@field deployments moonstage.Deployment[]
---@field tracing? { path_filter: string? }
---@field step_override? string|table|false The step to save instead of the current entry; false for none.
---@field reload_source? string The saved topology that a replayed `reload` uses instead of the file.
---@field failure_timeout number
---@field last_change_time number When a node last reported a change.
---@field shown_hints table<string, boolean>
---@field package timeline moonstage.Timeline
---@field package last_sample_time number The time of the last sample that was added to the timeline.
---@field package needs_deployment table<string, boolean> Nodes that have started or missed a deployment.
---@field package outlines table<string, table> Each node's variables, for completion.
---@field package builtin_globals table<string, boolean> Globals that the user did not define.
local Session = {}
Session.__index = Session

local COLOURS = { action = "bold", good = "green", warning = "yellow", bad = "red", move = "cyan" }
local REAL_REPORT_DELAY_SECONDS, MAX_SAMPLE_AGE_SECONDS, MAX_ROW_BYTES = 0.5, 1, 90

---Defines the global `ms`. Call it before any user code runs.
---@return table<string, boolean> names The names of the built-in globals.
function Session.set_globals()
  local builtin_globals = { lab = true, _ = true }
  rawset(_G, "ms", ms)
  for name in pairs(_G) do builtin_globals[name] = true end
  return builtin_globals
end

---@param lab table
---@param fields table
---@return moonstage.LabPrompt
function Session.new(lab, fields)
  local session = setmetatable(fields, Session)
  session.lab, session.variables, session.timeline, session.last_sample_time = lab, scope.new(_G), timeline.new(), -1
  session.needs_deployment, session.outlines, session.shown_hints, session.last_change_time = {}, {}, {}, 0
  session.deployments = {}
  for _, event in ipairs(lab:events()) do session.timeline:add_event(event) end
  session.timeline:take_lines(math.huge)
  lab:on_event(function(event)
    if session.timeline:add_event(event) then session.last_change_time = event.time end
    if event.kind == "start" then session.needs_deployment[event.node], session.outlines[event.node] = true, nil end
  end)
  rawset(_G, "lab", lab)
  return session
end

function Session:get_label()
  return (self.node or "lab") .. (self.lab.real and "" or (" %.1fs"):format(self.lab:now()))
end

---Prints `hint` at most once, and only if stdin is a terminal.
---@param hint string
function Session:show_hint(hint)
  if console.stdin_is_terminal and not self.shown_hints[hint] then
    self:flush()
    console.print_line(paint("dim", hint))
  end
  self.shown_hints[hint] = true
end

---Prints the timeline up to `delay` seconds ago. Newer lines are held back, because more reports may be merged into
---them.
---@param delay number
function Session:print_events(delay)
  local samples, now = self.lab:samples(), self.lab:now()
  local first = #samples + 1
  while samples[first - 1] and samples[first - 1].time > self.last_sample_time do first = first - 1 end
  for i = first, #samples do
    if self.lab.real and samples[i].time > now - REAL_REPORT_DELAY_SECONDS then break end -- May be incomplete.
    self.timeline:add_sample(samples[i])
    self.last_sample_time = samples[i].time
  end
  local rows = {}
  for _, line in ipairs(self.timeline:take_lines(delay > 0 and now - delay or math.huge)) do
    local timestamp, message, row = ("%6.1fs"):format(line.time), text.printable(line.text), rows[#rows]
    local can_merge = line.severity ~= "note" and line.severity ~= "action"
    local fits_last_row = row and row.can_merge and row.timestamp == timestamp and row.size + #message < MAX_ROW_BYTES
    if not (can_merge and fits_last_row) then
      row = { timestamp = timestamp, can_merge = can_merge, size = 0 }
      rows[#rows + 1] = row
    end
    row[#row + 1], row.size = paint(COLOURS[line.severity], message), row.size + #message
  end
  for _, row in ipairs(rows) do console.print_line(paint("dim", row.timestamp) .. "  " .. table.concat(row, "; ")) end
end

---Takes a sample if the latest one is stale. A large lab samples rarely, and only samples show moves of singletons and
---shards.
function Session:refresh_sample()
  local samples = self.lab:samples()
  if samples[#samples].time < self.lab:now() - MAX_SAMPLE_AGE_SECONDS then self.lab:sample() end
end

function Session:flush()
  self:print_events(0)
end

function Session:on_idle()
  if not self.lab.real then return end
  self.lab:run(0)
  self:print_events(REAL_REPORT_DELAY_SECONDS)
end

---@param name string
---@return table node An item of `lab:nodes()`.
function Session:get_node(name)
  return console.find_by_name("node", self.lab:nodes(), name)
end

---Fails if the node has ended or is paused.
---@param name string
---@return string name
function Session:require_responsive(name)
  local state = self:get_node(name).state
  if state == "ended" then console.fail("%s has ended; 'start %s' starts it again", name, name) end
  if state == "paused" then console.fail("%s is paused; 'resume %s' resumes it", name, name) end
  return name
end

---@return table[] nodes Those whose state is "running".
function Session:get_running_nodes()
  local nodes = {}
  for _, node in ipairs(self.lab:nodes()) do nodes[#nodes + 1] = node.state == "running" and node or nil end
  return nodes
end

---Evaluates an entry on a node, with copies of the lab's variables that the entry mentions.
---@param name string
---@param statements string
---@param format_options moonstage.FormatOptions
---@return string?
function Session:evaluate_on(name, statements, format_options)
  local copies = {}
  for _, variable in ipairs(scope.find_identifiers(statements)) do
    if not self.builtin_globals[variable] then copies[variable] = self.variables:get(variable) end
  end
  local ok, result = pcall(self.lab.on, self.lab, self:require_responsive(name), remote_evaluator.evaluate, statements,
    format_options, copies)
  if not ok and errors.is(result) and result.code == "timeout" then
    console.fail("%s is still busy with an entry; 'run' gives it more time, and 'restart %s' aborts it", name, name)
  elseif not ok then
    error(result, 0)
  end
  self.outlines[name] = result.outline
  if not result.ok then console.fail("%s", result.text) end
  return result.text
end

---@async
function Session:evaluate(statements, format_options)
  if self.node then return self:evaluate_on(self.node, statements, format_options) end
  for _, deployment in ipairs(self.deployments) do
    local name = deployment.spec.name
    if statements:match("^return%s+([%w_]+):") == name and type(self.variables:get(name) or print) == "function" then
      console.fail("%s is a ref only on the nodes; prefix the entry with 'on %s'", name,
        (self:get_running_nodes()[1] or { name = "NODE" }).name)
    end
  end
  return values.format(self.variables:run(statements), format_options)
end

function Session:get_candidates(line)
  local name = line:match("^%s*on%s+(%S+)") or self.node
  if not name then return completion.get_candidates(self.variables, line) end
  local variables = remote_evaluator.create_completion_scope(self.outlines[name], _G)
  for _, deployment in ipairs(self.deployments) do variables.globals[deployment.spec.name] = ms.self() end
  return completion.get_candidates(variables, line)
end

function Session:get_operand_candidates(command)
  local candidates = { command == "on" and "all" or command == "trace" and "off" or nil }
  if command == "deploy" or command == "singleton" or command == "sharded" then
    for _, name in ipairs(completion.get_candidates(self.variables, "")) do
      candidates[#candidates + 1] = not self.builtin_globals[name] and type(self.variables:get(name)) == "function"
        and name or nil
    end
  else
    for _, node in ipairs(self.lab:nodes()) do candidates[#candidates + 1] = node.name end
  end
  return candidates
end

---@param node table
---@param targets string[]? Node names and roles. Nil matches every node.
---@return boolean
local function matches_target(node, targets)
  for _, target in ipairs(targets or {}) do
    if target == node.name then return true end
    for _, role in ipairs(node.roles) do
      if target == role then return true end
    end
  end
  return targets == nil
end

---@param nodes table[]
---@param deployment moonstage.Deployment
function Session:deploy_on(nodes, deployment)
  local names, is_target = {}, {}
  for i, node in ipairs(nodes) do names[i], is_target[node.name] = node.name, matches_target(node, deployment.on) end
  local lab = self.lab
  local ok, outcomes = pcall(lab.on_each, lab, names, node_agent.deploy, deployment.kind, deployment.spec, is_target)
  if not ok then
    console.fail("%s", (console.get_error_message(outcomes):gsub("^lab:on_each: argument %d%[1%]", "the behaviour")))
  end
  deployment.outcomes = outcomes
end

---@param node table
function Session:apply_tracing(node)
  self.lab:on(node.name, node_agent.set_tracing, self.tracing ~= nil, self.tracing and self.tracing.path_filter)
end

---Deploys on the running nodes, and stores the deployment for nodes that start later.
---@param deployment moonstage.Deployment
function Session:deploy(deployment)
  local name, index = deployment.spec.name, #self.deployments + 1
  for i, existing in ipairs(self.deployments) do
    if existing.spec.name == name then
      if existing.kind ~= deployment.kind then
        console.fail("'%s' is already deployed with the kind '%s'", name, existing.kind)
      end
      if existing.spec.role ~= deployment.spec.role then console.fail("the role of '%s' cannot change", name) end
      index = i
    end
  end
  for _, target in ipairs(deployment.on or { deployment.spec.role }) do
    local found = false
    for _, node in ipairs(self.lab:nodes()) do
      found = found or matches_target(deployment.on and node or { roles = node.roles }, { target })
    end
    if not found then console.fail("no node has the %s '%s'", deployment.on and "name or role" or "role", target) end
  end
  self:deploy_on(self:get_running_nodes(), deployment)
  for _, node in ipairs(self.lab:nodes()) do
    if node.state ~= "running" then self.needs_deployment[node.name] = true end
  end
  self.deployments[index] = deployment
end

---Applies all deployments to the running nodes that have missed any.
function Session:deploy_pending()
  for _, node in ipairs(self:get_running_nodes()) do
    if self.needs_deployment[node.name] then
      self.needs_deployment[node.name] = nil
      for _, deployment in ipairs(self.deployments) do self:deploy_on({ node }, deployment) end
      if self.tracing then self:apply_tracing(node) end
    end
  end
end

function Session:on_entry_finished(entry, err)
  local step = self.step_override
  if step == nil and err == "interrupted" then step = "-- interrupted: " .. entry:gsub("\n", "\n-- ") end
  if step == nil then step = not (entry:find("^%s*help%f[^%w_]%s*%a*%s*$") or entry:find("^%s*%?")) and entry end
  self.config.steps[#self.config.steps + 1], self.step_override = step or nil, nil
  local ok, deploy_error = pcall(self.deploy_pending, self)
  self:flush()
  if not ok then console.print_error("error:", console.get_error_message(deploy_error)) end
end

return Session
