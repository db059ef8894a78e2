-- The entry point of the `moonstage` command: runs the subcommand, and converts its result to an exit code.
local arguments = require "moonstage.cli.arguments"
local check = require "moonstage.util.check"
local console = require "moonstage.cli.console"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local style = require "moonstage.cli.render.style"

local main = {}

---The subcommands, grouped as in the help text. Each is implemented by the module of that name in commands/.
local GROUPS = {
  {
    title = "Development",
    { "run", "run a script, standalone or as a cluster node" },
    { "shell", "open a Lua prompt, with actors running in the background" },
    { "lab", "open a prompt that controls a test cluster and injects faults" },
  },
  {
    title = "Running clusters",
    { "members", "list the nodes" },
    { "tree", "show the actors of a node" },
    { "top", "watch the busiest actors, mailboxes, restarts and links" },
    { "attach", "open a Lua prompt on a node" },
    { "leave", "make a node hand over its work and leave" },
    { "metrics", "print metrics for Prometheus" },
  },
}

---@return string
local function format_overview()
  local paint = console.paint
  local lines = { paint("bold", "Usage:") .. " moonstage COMMAND [options]" }
  for _, group in ipairs(GROUPS) do
    local rows = {}
    for i, entry in ipairs(group) do rows[i] = { "", paint("cyan", ("%-7s"):format(entry[1])), entry[2] } end
    lines[#lines + 1] = paint("bold", group.title .. ":") .. "\n" .. table.concat(style.align_columns(rows), "\n")
  end
  lines[#lines + 1] = "'moonstage COMMAND --help' describes a command, and 'moonstage --version' prints the version.\n"
    .. "New here? Try 'moonstage lab'."
  return table.concat(lines, "\n\n")
end

---@param name string
---@return moonstage.Subcommand
local function load_command(name)
  local known_names = {}
  for _, group in ipairs(GROUPS) do
    for _, entry in ipairs(group) do known_names[entry[1]] = true end
  end
  if known_names[name] then return require("moonstage.cli.commands." .. name) end
  if name:find("%.lua$") then console.fail_usage("to run a script, use 'moonstage run %s'", name) end
  if name:find("^%-") then
    console.fail_usage("'%s' must follow a command; see 'moonstage --help'", name:match("^[^=]*"))
  end
  return console.fail_usage("unknown command '%s'; %s", name, check.suggest_name(name, known_names))
end

---@param argv string[]
---@return integer?
local function dispatch(argv)
  local name = table.remove(argv, 1)
  if name == "--version" or name == "-v" or name == "-V" or name == "version" then
    local jit = rawget(_G, "jit")
    return console.print_line(("moonstage %s (%s)"):format(ms.version, jit and jit.version or _VERSION))
  elseif name == "help" and argv[1] then
    name, argv = argv[1], { "--help" }
  elseif not name or name == "help" or name == "--help" or name == "-h" then
    return console.print_line(format_overview())
  end
  local command = load_command(name)
  local options, operands, is_explicit = arguments.parse(name, command, argv)
  if options.help then return console.print_line(arguments.format_help(name, command)) end
  return command.run(options, operands, is_explicit)
end

---Adds a traceback to a string error, which indicates a bug. Expected failures are error objects.
---@param err any
---@return any
local function add_traceback(err)
  return type(err) == "string" and debug.traceback(err, 2) or err
end

---Exits with 1 after a failure, and with 2 after a usage error. On success it returns instead of calling `os.exit`, so
---that actors can finish their work without a deadline.
---@param command_line string[]
function main.main(command_line)
  local argv = {}
  for i, argument in ipairs(command_line) do argv[i] = argument end
  ---@type boolean, any
  local ok, result = xpcall(dispatch, add_traceback, argv)
  if not ok then
    console.print_error("moonstage:", errors.is(result) and result.message or result)
    result = console.get_exit_code(result) or 1
  end
  if result and result ~= 0 then os.exit(result) end
end

return main
