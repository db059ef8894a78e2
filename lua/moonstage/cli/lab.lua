-- Starts and replays sessions of the lab's prompt. Saved sessions call `replay` by this module's name, so neither name
-- can change.
local commands = require "moonstage.cli.lab.commands"
local console = require "moonstage.cli.console"
local Lab = require "moonstage.lab"
local lab_options = require "moonstage.lab.options"
local prompt = require "moonstage.cli.repl.prompt"
local replay = require "moonstage.lab.replay"
local sampling = require "moonstage.lab.sampling"
local Session = require "moonstage.cli.lab.session"
local text = require "moonstage.util.text"
local topology = require "moonstage.cli.lab.topology"

local launcher = {}

local DEFAULT_FAILURE_TIMEOUT_SECONDS, SIMULATED_ENTRY_TIMEOUT_SECONDS = 5.5, 120
local DESCRIPTION = [[
Type a command, or Lua in which `lab` is the cluster. For example:

  function ids() local n = 0 return { next = function() n = n + 1 return n end } end
  singleton ids
  on c ids:ask("next")
  partition a | b c
  run
  report]]

---Set while `load_saved` runs a saved session. `replay` then stores its argument here instead of replaying it.
---@type { config: moonstage.LabConfig? }?
local capture

---Calls `f(...)`. If it raises an error, fails with `prefix` and the message, without the name of the library call.
---@param prefix string
---@param f function
---@param ... any
---@return any
local function call_or_fail(prefix, f, ...)
  local ok, result = pcall(f, ...)
  if ok then return result end
  local message = console.get_error_message(result):gsub("^lab[.:]%a+: ", ""):gsub("^ms%.[%a.]+: ", "")
  return console.fail("%s%s", prefix, message)
end

---Starts a lab, and applies the topology's link faults and deployments.
---@param config moonstage.LabConfig Its `steps` is reset, to record the new session.
---@return moonstage.LabPrompt
---@return moonstage.LabStep[] steps The steps to pass to `run_steps`.
function launcher.open(config)
  local builtin_globals, error_prefix = Session.set_globals(), config.file and config.file .. ": " or ""
  console.add_module_directory(config.file or "")
  if not config.real then
    -- The topology and the prompt's own Lua must be deterministic too.
    math.randomseed(config.seed or 1)
    replay.order_tables()
  end
  local plan = topology.load(config.topology or "return {}", config.file or "")
  local options, steps = plan.options, config.steps or plan.steps
  for _, field in ipairs { "nodes", "seed", "real", "patience", "log_level" } do
    options[field] = config[field] or options[field]
  end
  local node_count = type(options.nodes) == "table" and #options.nodes or tonumber(options.nodes)
    or lab_options.DEFAULT_NODE_COUNT
  if node_count == 0 then console.fail_usage("%sa lab needs at least one node", error_prefix) end
  options.sample = options.sample or sampling.get_min_period(node_count)
  options.timeout = options.timeout or not options.real and SIMULATED_ENTRY_TIMEOUT_SECONDS or nil
  prompt.open(options.real)
  local lab = call_or_fail(error_prefix, Lab.new, options)
  config.steps = {}
  local session = Session.new(lab, {
    commands = commands.LIST, description = DESCRIPTION, config = config, builtin_globals = builtin_globals,
    failure_timeout = options.patience or DEFAULT_FAILURE_TIMEOUT_SECONDS,
  })
  for _, link in ipairs(plan.links) do
    local fault = {}
    for key, value in pairs(link) do fault[key] = key ~= 1 and key ~= 2 and value or nil end
    call_or_fail(error_prefix .. "links: ", lab.link, lab, link[1], link[2], fault)
  end
  for _, deployment in ipairs(plan.deployments) do
    call_or_fail(("%s%s: "):format(error_prefix, deployment.spec.name), session.deploy, session, deployment)
  end
  return session, steps
end

---Prints the initial deployments, and then echoes and runs each step as if it had been typed.
---@async
---@param session moonstage.LabPrompt
---@param steps moonstage.LabStep[]
---@return boolean succeeded Whether every step succeeded.
function launcher.run_steps(session, steps)
  local succeeded = true
  commands.print_deployments(session, session.deployments)
  session:flush()
  for _, step in ipairs(steps) do
    local entry = type(step) == "string" and step or "reload"
    local label = session:get_label() .. ">"
    console.print_line(console.paint("blue", label) .. " "
      .. text.printable_lines(entry):gsub("\n", "\n" .. console.paint("blue", ("."):rep(#label)) .. " "))
    session.reload_source = type(step) == "table" and step.reload or nil
    succeeded = prompt.run_entry(session, entry) == nil and succeeded
    session.reload_source = nil
  end
  return succeeded
end

---Returns the configuration in a saved session, without replaying it.
---@param path string
---@return moonstage.LabConfig
function launcher.load_saved(path)
  local captured = {}
  capture = captured
  call_or_fail("", dofile, path)
  capture = nil
  return captured.config or console.fail("%s has the header of a saved session, but does not call replay", path)
end

---The entry point of a saved session. Exits with 1 if a step fails.
---@async
---@param config moonstage.LabConfig
function launcher.replay(config)
  if capture then
    capture.config = config
    return
  end
  local session, steps = launcher.open(config)
  local succeeded = launcher.run_steps(session, steps)
  session.lab:close()
  if not succeeded then os.exit(1) end
end

return launcher
