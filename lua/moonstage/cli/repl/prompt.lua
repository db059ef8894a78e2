-- The read-eval-print loop that all prompts share. It reads entries from a terminal or a pipe, and runs each as a
-- command or as Lua. An entry is one command or one complete piece of Lua, and may span several lines.
local completion = require "moonstage.cli.repl.completion"
local console = require "moonstage.cli.console"
local core = require "moonstage.core"
local KEYWORDS = require "moonstage.cli.keywords"
local ms = require "moonstage.actor.api"
local scope = require "moonstage.cli.repl.scope"
local style = require "moonstage.cli.render.style"
local terminal = require "moonstage.terminal"
local text = require "moonstage.util.text"
local traceback = require "moonstage.cli.traceback"

local prompt = {}

---A command of a prompt. `run` receives its operands, and the unsplit text after its name.
---@class moonstage.PromptCommand
---@field [1] string The usage line, which starts with the name.
---@field [2] string The help text.
---@field min_operands? integer
---@field max_operands? number
---@field takes_lua? boolean Whether the first operand is followed by Lua source, which may span several lines.
---@field run fun(session: any, operands: string[], rest: string)

---The part of a prompt that differs between `shell`, `attach` and `lab`.
---@class moonstage.PromptSession
---@field commands moonstage.PromptCommand[]
---@field description string The introduction that `help` prints.
---@field get_label fun(self): string The prompt text, without ">".
---@field evaluate fun(self, statements: string, format_options: moonstage.FormatOptions): string? Returns the output.
---@field get_candidates fun(self, line: string): string[] Completions for a line of Lua.
---@field get_operand_candidates? fun(self, command: string): string[] Completions for a command's operands.
---@field on_idle? fun(self) Called periodically while there is no input.
---@field flush? fun(self) Prints pending output, before a result or an error is printed.
---@field on_entry_finished? fun(self, entry: string, err: string?) Called after each entry that ran.
---@field is_done? boolean Set to end the loop.

---@param session moonstage.PromptSession
---@param operands string[]
local function show_help(session, operands)
  local rows, commands = {}, prompt.get_commands(session)
  local selected = commands[operands[1] or ""]
  for i, command in ipairs(selected and { selected } or commands) do
    rows[i] = { "", (command[1]:gsub("^%S+", function(name) return console.paint("cyan", name) end)), command[2] }
  end
  if selected then return console.print_line(style.align_columns(rows)[1]) end
  console.print_line(("%s\n\n%s\n\n%s"):format(session.description, table.concat(style.align_columns(rows), "\n"),
    "Locals persist, and _ is the last result. Tab completes, Ctrl-R searches, and Ctrl-C interrupts."))
end

---@param session moonstage.PromptSession
---@return moonstage.PromptCommand[] commands A list that is also indexed by name.
function prompt.get_commands(session)
  local commands = {}
  for i, command in ipairs(session.commands) do commands[i] = command end
  commands[#commands + 1] = { "help", "show this help", max_operands = math.huge, run = show_help }
  commands[#commands + 1] = { "exit", "exit the prompt; quit and Ctrl-D do the same",
    run = function() session.is_done = true end }
  commands.quit, commands["?"] = commands[#commands], commands[#commands - 1]
  for _, command in ipairs(commands) do commands[command[1]:match("%S+")] = command end
  return commands
end

---Returns the command that `entry` invokes, if any. Command names are not reserved: `name = ...` and `name(...)` are
---Lua.
---@param session moonstage.PromptSession
---@param entry string
---@return moonstage.PromptCommand?
---@return string rest
local function find_command(session, entry)
  local name, rest = entry:match("^%s*([%w_?]+)(.*)$")
  local is_command = name and (rest == "" or rest:find("^%s") and not rest:find("^%s*[=(,]"))
  return is_command and prompt.get_commands(session)[name] or nil, rest
end

---@param rest string
---@return string[] operands Split at white space, except inside quotes.
local function split_operands(rest)
  local operands, position = {}, rest:find("%S")
  while position do
    local _, last, _, word = rest:find("^(['\"])(.-)%1", position)
    if not last then _, last, word = rest:find("^(%S+)", position) end
    operands[#operands + 1], position = word, rest:find("%S", last + 1)
  end
  return operands
end

---@param session moonstage.PromptSession
---@param entry string
---@return string? suggestion If the entry looks like a mistyped command.
local function suggest_command(session, entry)
  local word, names = entry:match("^%s*(%a%a+)%s+[%w/]") or entry:match("^%s*(%a%a+)%s*$"), {}
  if not word or KEYWORDS[word] then return nil end
  for _, command in ipairs(prompt.get_commands(session)) do names[command[1]:match("%S+")] = true end
  return console.suggest_name(word, names) or not entry:find("[=(]") and "'help' lists the commands" or nil
end

---@return moonstage.FormatOptions
function prompt.get_format_options()
  return { use_colour = console.use_colour, width = console.get_size() }
end

---@async
---@param session moonstage.PromptSession
---@param entry string
---@param statements string
local function evaluate(session, entry, statements)
  local output = session:evaluate(statements, prompt.get_format_options())
  if session.flush then session:flush() end
  local suggestion = console.stdin_is_terminal and output == console.paint("dim", "nil")
    and suggest_command(session, entry)
  if output then console.print_line(suggestion and output .. console.paint("dim", "  -- " .. suggestion) or output) end
end

---@param session moonstage.PromptSession
---@param entry string
---@return (async fun())? action
---@return string? parse_error
local function parse_entry(session, entry)
  local command, rest = find_command(session, entry)
  if command then
    local operands = split_operands(rest)
    if #operands < (command.min_operands or 0) or not command.takes_lua and #operands > (command.max_operands or 0) then
      return nil, "usage: " .. command[1]
    end
    return function() return command.run(session, operands, rest) end
  end
  local statements, err = scope.parse(entry)
  ---@async
  if statements then return function() return evaluate(session, entry, statements) end end
  local suggestion = suggest_command(session, entry)
  return nil, suggestion and ("unknown command '%s'; %s"):format(entry:match("%a+"), suggestion) or err
end

---@param session moonstage.PromptSession
---@param entry string
---@param err string
---@return string err The message, replaced by a usage hint if a command was called as a function.
local function explain_command_call(session, entry, err)
  local name = entry:match("^%s*(%a+)%s*%(")
  local command = name and err:find("attempt to call.*global '" .. name .. "'") and prompt.get_commands(session)[name]
  return command and ("%s is a command, not a function; usage: %s"):format(name, command[1]) or err
end

---Runs one complete entry, and prints its error if it fails.
---@async
---@param session moonstage.PromptSession
---@param entry string
---@return string? err
function prompt.run_entry(session, entry)
  local action, parse_error = parse_entry(session, entry)
  if not action then
    console.print_error("error:", parse_error)
    return parse_error
  end
  local ok, err = terminal.call_interruptible(action, traceback.format_error)
  if session.flush then session:flush() end
  if ok then
    err = nil
  elseif err:find("^interrupted") then
    err = "interrupted"
    console.print_line(console.paint("dim", " interrupted"))
  else
    console.print_error("error:", explain_command_call(session, entry, err))
  end
  if session.on_entry_finished then session:on_entry_finished(entry, err) end
  return err
end

---@param session moonstage.PromptSession
---@param entry string
---@return boolean
local function is_incomplete(session, entry)
  local command, rest = find_command(session, entry)
  if command and not command.takes_lua then return false end
  return select(3, scope.parse(command and rest:gsub("^%s*%S+", "") or entry)) == true
end

---@param session moonstage.PromptSession
---@param line string
---@return string insertion
---@return string? listing
local function complete_line(session, line)
  if not line:find("%S") then return "  " end
  local command, rest = find_command(session, line)
  local word = line:match("[%w_]*$")
  local names
  if command and rest ~= "" and not (command.takes_lua and rest:find("%S%s")) then
    word = line:match("[^%s,|]*$")
    names = session.get_operand_candidates and session:get_operand_candidates(line:match("%S+")) or {}
  else
    names = session:get_candidates(line)
    for _, candidate in ipairs(line:find("^%s*[%w_]+$") and prompt.get_commands(session) or {}) do
      names[#names + 1] = candidate[1]:match("%S+")
    end
  end
  return completion.match_prefix(word, names, (console.get_size()))
end

---@param session moonstage.PromptSession
---@return fun(label: string): string|false|nil read_line Returns a line, false after Ctrl-C, or nil at end of input.
local function open_input(session)
  if not console.is_interactive then
    return function(label)
      if console.stdin_is_terminal then io.stderr:write(label, " ") end
      local line = io.stdin:read("*l")
      return line and (text.strip_bom(line):gsub("\r$", ""))
    end
  end
  ---@async
  local function on_idle()
    ms.sleep(0) -- The script handles an exit request, and runs its stop hooks, only while it waits.
    if session.on_idle then session:on_idle() end
  end
  return function(label)
    local escaped_label = console.paint("blue", label):gsub("\27%[%d+m", "\1%0\1")
    return terminal.read_line(escaped_label .. " ", function(line) return complete_line(session, line) end, on_idle)
  end
end

---Opens the line editor if the prompt is interactive. Call it before `run_loop`.
---@param has_children? boolean Whether child processes will write to the terminal during editing.
function prompt.open(has_children)
  if not console.is_interactive then return end
  local home = os.getenv("HOME")
  local history = os.getenv("MOONSTAGE_HISTORY") or home and home .. "/.moonstage_history"
  terminal.open_editor(history ~= "" and history or nil)
  if has_children then terminal.redirect_output() end
end

---Runs entries until the input ends or the user exits.
---@async
---@param session moonstage.PromptSession
---@param banner? string
---@return integer exit_code 1 if the input is not a terminal and an entry failed.
function prompt.run_loop(session, banner)
  if console.stdin_is_terminal then
    terminal.catch_interrupts(true)
    core.set_interactive()
    if banner then console.print_line(banner) end
  end
  local read_line, entry, failed = open_input(session), nil, false
  while not session.is_done do
    local label = text.printable(session:get_label()) .. ">"
    local line = read_line(entry and ("."):rep(style.get_width(label)) or label)
    entry = line and (entry and entry .. "\n" .. line or line) or line == nil and entry or nil
    if entry and (line == nil or not is_incomplete(session, entry)) then
      if entry:find("%S") then
        if console.is_interactive then terminal.add_history(entry) end
        failed = prompt.run_entry(session, entry) ~= nil or failed
      end
      entry = nil
    end
    if line == nil then break end
  end
  if console.stdin_is_terminal then terminal.catch_interrupts(false) end
  return failed and not console.stdin_is_terminal and 1 or 0
end

return prompt
