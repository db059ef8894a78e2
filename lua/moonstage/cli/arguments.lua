-- Parses a subcommand's arguments and formats its help text, both from the subcommand's description.
local check = require "moonstage.util.check"
local console = require "moonstage.cli.console"
local style = require "moonstage.cli.render.style"

local arguments = {}

---@class moonstage.Flag
---@field [1] string The name, without the dashes.
---@field [2] string The help text.
---@field value? string The placeholder for the value in the help text. A flag without one is a boolean switch.
---@field parse? fun(argument: string): any, string? Returns the value, or nil and the expected form.
---@field variable? string The environment variable that is used if the flag is absent.

---@class moonstage.Subcommand
---@field operands? string The operands, as shown in the usage line.
---@field min_operands? integer
---@field max_operands? integer
---@field stops_at_operand? boolean Whether all arguments after the first operand are operands too.
---@field description string
---@field flags moonstage.Flag[]
---@field run fun(options: table, operands: string[], is_explicit: table<string, boolean>): integer?

---The length of each time unit, by name.
arguments.SECONDS_PER_UNIT = {}
for names, seconds in pairs {
  ["ms msec millisecond milliseconds"] = 0.001, ["s sec secs second seconds"] = 1,
  ["m min mins minute minutes"] = 60, ["h hr hour hours"] = 3600,
} do
  for name in names:gmatch("%S+") do arguments.SECONDS_PER_UNIT[name] = seconds end
end

---@param argument string Such as "1.5", "200ms", "30s", "5m" or "2h".
---@return number? seconds
---@return string expected
function arguments.parse_duration(argument)
  local digits, unit = argument:lower():match("^([%d.]+)%s*(%a*)$")
  local number, scale = tonumber(digits or ""), unit == "" and 1 or arguments.SECONDS_PER_UNIT[unit]
  return number and scale and number * scale < 1e9 and number * scale or nil, "a time such as 10, 200ms or 5m"
end

---@param argument string
---@return number? seconds
---@return string expected
function arguments.parse_positive_duration(argument)
  local seconds = arguments.parse_duration(argument)
  return seconds ~= 0 and seconds or nil, "a time above 0, such as 10, 200ms or 5m"
end

---@param argument string
---@return integer?
---@return string expected
function arguments.parse_integer(argument)
  return #argument <= 15 and argument:find("^%d+$") and tonumber(argument) or nil, "a whole number"
end

---@param argument string
---@return string[]
function arguments.parse_list(argument)
  local items = {}
  for item in argument:gmatch("[^,;%s]+") do items[#items + 1] = item end
  return items
end

---@param ... string
---@return fun(argument: string): string?, string parse Accepts one of the choices, ignoring case.
function arguments.create_choice_parser(...)
  local choices = { ... }
  local expected = table.concat(choices, ", ", 1, #choices - 1) .. " or " .. choices[#choices]
  return function(argument)
    for _, choice in ipairs(choices) do
      if argument:lower() == choice then return choice, expected end
    end
    return nil, expected
  end
end

arguments.parse_log_level = arguments.create_choice_parser("debug", "info", "warn", "error", "off")

---Concatenates lists of flags.
---@param ... moonstage.Flag[]
---@return moonstage.Flag[]
function arguments.concat_flags(...)
  local all = {}
  for _, flags in ipairs { ... } do
    for _, flag in ipairs(flags) do all[#all + 1] = flag end
  end
  return all
end

arguments.JSON_FLAGS = { { "json", "print JSON" } }

---@param flag moonstage.Flag
---@param source string The flag or environment variable, for the error message.
---@param argument string
---@return any
local function parse_value(flag, source, argument)
  argument = argument:match("^%s*(.*%S)") or "" -- An environment file may have CRLF line endings.
  if not flag.parse then return argument end
  local value, expected = flag.parse(argument)
  if value == nil then console.fail_usage("%s must be %s, got %s", source, expected, check.format_value(argument)) end
  return value
end

---@param name string
---@param flags_by_name table<string, moonstage.Flag>
---@param command string
local function fail_unknown_flag(name, flags_by_name, command)
  if name == "--secret" and flags_by_name["--secret-file"] then
    console.fail_usage("--secret is not supported, because other users can read a command line; "
      .. "use --secret-file or MOONSTAGE_SECRET")
  end
  local suggestion = console.suggest_name(name, flags_by_name)
  console.fail_usage("unknown option '%s'; %s", name, suggestion or ("see 'moonstage %s --help'"):format(command))
end

---Returns a flag's value. A list may be split over several arguments, as in `--seeds a --seeds b` or `--seeds a, b`.
---@param flag moonstage.Flag
---@param inline_value string? The text after "=".
---@param argv string[] The remaining arguments. Those that form the value are removed.
---@param previous_value any
---@return any
local function take_value(flag, inline_value, argv, previous_value)
  local flag_name = "--" .. flag[1]
  if inline_value and not flag.value then console.fail_usage("%s takes no value", flag_name) end
  if not flag.value then return true end
  local function take_argument() return argv[1] and not argv[1]:find("^%-%-") and table.remove(argv, 1) or "" end
  local argument = inline_value or take_argument()
  if not argument:find("%S") then console.fail_usage("%s needs a value: %s %s", flag_name, flag_name, flag.value) end
  if flag.parse == arguments.parse_list then
    while argument:find(",$") do argument = argument .. " " .. take_argument() end
    argument = table.concat(previous_value or {}, " ") .. " " .. argument
  end
  return parse_value(flag, flag_name, argument)
end

---@param name string
---@param command moonstage.Subcommand
---@param argv string[] Parsed arguments are removed from it.
---@return table options By name, with "-" replaced by "_". Contains only `help` if help was requested.
---@return string[] operands
---@return table<string, boolean> is_explicit The options that came from the command line, not from the environment.
function arguments.parse(name, command, argv)
  local flags_by_name, options, operands, is_explicit = { ["--help"] = { "help", "" } }, {}, {}, {}
  for _, flag in ipairs(command.flags) do flags_by_name["--" .. flag[1]] = flag end
  while argv[1] do
    local argument = table.remove(argv, 1)
    if argument == "--" or not argument:find("^%-.") then
      operands[#operands + 1] = argument ~= "--" and argument or nil
      if argument == "--" or command.stops_at_operand then break end
    elseif argument:lower() == "--help" or argument == "-h" then
      return { help = true }, {}, {}
    else
      local flag_name = argument:match("^[^=]*"):lower():gsub("_", "-")
      local flag = flags_by_name[flag_name]
      if not flag then fail_unknown_flag(flag_name, flags_by_name, name) end
      local key = flag[1]:gsub("-", "_")
      options[key], is_explicit[key] = take_value(flag, argument:match("=(.*)"), argv, options[key]), true
    end
  end
  for _, argument in ipairs(argv) do operands[#operands + 1] = argument end
  for _, flag in ipairs(command.flags) do
    local key, argument = flag[1]:gsub("-", "_"), flag.variable and os.getenv(flag.variable) or ""
    if argument:find("%S") and not is_explicit[key] then options[key] = parse_value(flag, flag.variable, argument) end
  end
  local extra_operand = not command.stops_at_operand and operands[(command.max_operands or 0) + 1]
  if extra_operand and flags_by_name["--seeds"] and extra_operand:find(":%d+$") then
    console.fail_usage("unexpected '%s'; pass addresses as --seeds HOST:PORT,HOST:PORT", extra_operand)
  elseif extra_operand or #operands < (command.min_operands or 0) then
    local message = extra_operand and ("unexpected '%s'"):format(extra_operand) or "an argument is missing"
    console.fail_usage("%s; usage: %s", message, arguments.format_usage(name, command))
  end
  return options, operands, is_explicit
end

---@param name string
---@param command moonstage.Subcommand
---@return string
function arguments.format_usage(name, command)
  return ("moonstage %s [options]%s"):format(name, command.operands and " " .. command.operands or "")
end

---@param name string
---@param command moonstage.Subcommand
---@return string
function arguments.format_help(name, command)
  local paint, rows = console.paint, {}
  for i, flag in ipairs(arguments.concat_flags(command.flags, { { "help", "show this help" } })) do
    rows[i] = {
      "", paint("cyan", "--" .. flag[1]) .. (flag.value and " " .. flag.value or ""),
      flag[2] .. (flag.variable and paint("dim", " [$" .. flag.variable .. "]") or ""),
    }
  end
  return ("%s %s\n\n%s\n\n%s\n%s"):format(paint("bold", "Usage:"), arguments.format_usage(name, command),
    command.description, paint("bold", "Options:"), table.concat(style.align_columns(rows), "\n"))
end

return arguments
