-- `moonstage lab`: a prompt that controls a simulated or real test cluster.
local arguments = require "moonstage.cli.arguments"
local console = require "moonstage.cli.console"
local lab_options = require "moonstage.lab.options"
local launcher = require "moonstage.cli.lab"
local prompt = require "moonstage.cli.repl.prompt"
local saved_session = require "moonstage.cli.lab.saved_session"
local timeline = require "moonstage.lab.report.timeline"

---@param lab moonstage.Lab
---@return string
local function format_banner(lab)
  local names = {}
  for i, node in ipairs(lab:nodes()) do names[i] = node.name end
  return ("%s %s up, %s. Type Lua, or help; Ctrl-D exits."):format(timeline.format_names(names),
    #names == 1 and "is" or "are", lab.real and "as real processes" or ("simulated from seed %.0f"):format(lab.seed))
end

---@param operand string? A node count, a topology file or a saved session.
---@return moonstage.LabConfig
local function load_config(operand)
  if not operand then return {} end
  if tonumber(operand) then
    local node_count = arguments.parse_integer(operand) or 0
    if node_count < 1 or node_count > lab_options.MAX_NODES then
      console.fail_usage("a lab has 1 to %d nodes, got %s", lab_options.MAX_NODES, operand)
    end
    return { nodes = node_count }
  end
  local source = console.read_file(operand, "the topology")
  if source:sub(1, #saved_session.HEADER) == saved_session.HEADER then return launcher.load_saved(operand) end
  return { topology = source, file = operand }
end

---@type moonstage.Subcommand
local command = {
  operands = "[N | FILE]",
  max_operands = 1,
  description = [[
A prompt with a running cluster: N nodes (3 by default), or those of a topology file or a saved session.
The cluster is simulated on a virtual clock, and the same seed reproduces the same run. Type help at the
prompt for its commands.]],
  flags = {
    { "real", "run each node as a process, on loopback" },
    { "seed", "seeds all randomness in the simulation; 1 by default", value = "N", parse = arguments.parse_integer },
    { "patience", "the failure timeout, after which a node is removed; 5.5 s by default", value = "TIME",
      parse = arguments.parse_positive_duration },
    { "log-level", "the nodes' log level: debug, info, warn, error (the default) or off", value = "LEVEL",
      parse = arguments.parse_log_level },
  },
  ---@async
  run = function(options, operands)
    if options.real and options.seed then
      console.fail_usage("--seed is for a simulation, and cannot be combined with --real")
    end
    local config = load_config(operands[1])
    for field, value in pairs(options) do config[field] = value end
    local session, steps = launcher.open(config)
    if console.stdin_is_terminal then console.print_line(format_banner(session.lab)) end
    local succeeded = launcher.run_steps(session, steps)
    local exit_code = prompt.run_loop(session)
    session.lab:close()
    return (succeeded or console.stdin_is_terminal) and exit_code or 1
  end,
}

return command
