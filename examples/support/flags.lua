-- Parses the command lines of the applications.
local flags = {}

---@class examples.Flag
---@field [1] string The name, without its dashes.
---@field [2] "switch"|"count"|"seconds"|"text"
---@field [3] string The description for --help.
---@field default? any

local function parse_positive(text)
  local number = tonumber(text)
  return number and number > 0 and number < 2 ^ 31 and number or nil
end

local KINDS = {
  text = { expected = "a value", read = function(text) return text end },
  seconds = { expected = "a number of seconds above 0", read = parse_positive },
  count = {
    expected = "a whole number above 0", read = function(text) return text:find("^%d+$") and parse_positive(text) end,
  },
}

---Reports a mistake in the arguments, and exits.
---@param format string
function flags.exit_with_usage_error(format, ...)
  io.stderr:write(format:format(...), "; try --help\n")
  os.exit(2)
end

local function print_help(spec)
  print(("usage: %s [OPTION...] %s"):format(arg[0], spec.operands or ""))
  for _, flag in ipairs(spec) do
    local form = flag[2] == "switch" and flag[1] or flag[1] .. " " .. flag[2]:upper()
    print(("  --%-18s %s%s"):format(form, flag[3], flag.default and (" (%s)"):format(flag.default) or ""))
  end
  os.exit(0)
end

---Reads `arg`.
---@param spec { [integer]: examples.Flag, operands: string? }
---@return table options By name, with the operands as its list.
function flags.parse(spec)
  local options, known = {}, {}
  for _, flag in ipairs(spec) do options[flag[1]], known["--" .. flag[1]] = flag.default, flag end
  local i = 1
  while arg[i] do
    local argument, value = arg[i]:match("^(%-%-[^=]+)=(.*)")
    argument = argument or arg[i]
    local flag = known[argument]
    if argument == "--help" or argument == "-h" then
      print_help(spec)
    elseif not flag then
      if argument:find("^%-") or not spec.operands then flags.exit_with_usage_error("unknown argument %q", argument) end
      options[#options + 1] = argument
    elseif flag[2] == "switch" then
      if value then flags.exit_with_usage_error("%s takes no value", argument) end
      options[flag[1]] = true
    else
      if not value then i, value = i + 1, arg[i + 1] end
      local kind = KINDS[flag[2]]
      options[flag[1]] = value and kind.read(value)
        or flags.exit_with_usage_error("%s needs %s", argument, kind.expected)
    end
    i = i + 1
  end
  return options
end

return flags
