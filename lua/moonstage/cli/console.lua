-- Input and output helpers for the command: the standard streams, error reporting and file reading.
local check = require "moonstage.util.check"
local style = require "moonstage.cli.render.style"
local terminal = require "moonstage.terminal"
local text = require "moonstage.util.text"

local console = {}

---The metatable of expected failures, which are printed without a traceback.
local CommandError = { __tostring = function(err) return err.message end }

---@param descriptor integer
---@return boolean
local function supports_escapes(descriptor)
  return terminal.is_terminal(descriptor) and os.getenv("TERM") ~= "dumb"
end

---@param descriptor integer
---@return boolean
local function supports_colour(descriptor)
  return supports_escapes(descriptor) and (os.getenv("NO_COLOR") or "") == ""
end

console.stdin_is_terminal = terminal.is_terminal(0)
---Whether line editing and full-screen output are possible.
console.is_interactive = console.stdin_is_terminal and supports_escapes(1)
console.stderr_is_terminal = terminal.is_terminal(2)
console.use_colour = supports_colour(1)
console.paint = style.create_painter(console.use_colour)

local paint_error = style.create_painter(supports_colour(2))

---@return integer columns
---@return integer rows
function console.get_size()
  local columns, rows
  if console.is_interactive then columns, rows = terminal.get_size() end
  return columns or 100, rows or 24
end

---@param bytes string
function console.write(bytes)
  io.stdout:write(bytes)
  io.stdout:flush()
end

---@param line string
function console.print_line(line)
  console.write(line .. "\n")
end

---@param prefix string
---@param err any
function console.print_error(prefix, err)
  io.stdout:flush()
  io.stderr:write(paint_error("red", prefix) .. " " .. text.printable_lines(err) .. "\n")
end

---Raises an error that ends the command with exit code 1, or ends the current entry at a prompt.
---@param format string
---@param ... any
---@return any never
function console.fail(format, ...)
  error(setmetatable({ message = format:format(...), exit_code = 1 }, CommandError), 0)
end

---Like `fail`, for a usage error, whose exit code is 2.
---@param format string
---@param ... any
---@return any never
function console.fail_usage(format, ...)
  error(setmetatable({ message = format:format(...), exit_code = 2 }, CommandError), 0)
end

---@param input string
---@param known_names table<string, any>
---@return string? suggestion Only if `input` looks like a typo of one of the keys.
function console.suggest_name(input, known_names)
  local name = check.suggest_name(input, known_names):match("^did you mean '(.-)'%?$") or ""
  -- An edit distance of 2 matches almost any short name, so short inputs must be more similar.
  local is_similar = #input > 4 or input:lower() == name
    or #input > 2 and math.abs(#input - #name) < 2 and input:lower():byte() == name:byte()
  return name ~= "" and is_similar and ("did you mean '%s'?"):format(name) or nil
end

---Returns the item called `name`. Fails with a suggestion, or the available names, if there is none.
---@param item_type string
---@param list { name: string }[]
---@param name string
---@return table
function console.find_by_name(item_type, list, name)
  local known_names, names = {}, {}
  for i, item in ipairs(list) do known_names[item.name], names[i] = item, item.name end
  return known_names[name] or console.fail("there is no %s '%s'; %s", item_type, name,
    console.suggest_name(name, known_names) or ("available: " .. table.concat(names, ", ")))
end

---Adds the directory of the file `path` to `package.path`.
---@param path string
function console.add_module_directory(path)
  local directory = path:match("^([^;?]*/)[^/]*$")
  if directory then package.path = ("%s;%s?.lua;%s?/init.lua"):format(package.path, directory, directory) end
end

---@param err any
---@return integer? exit_code Nil unless `fail` or `fail_usage` raised the error.
function console.get_exit_code(err)
  return getmetatable(err) == CommandError and err.exit_code or nil
end

---Returns an error's message, without its code and without a source position inside moonstage.
---@param err any
---@return string
function console.get_error_message(err)
  if type(err) == "table" and err.message then return tostring(err.message) end
  return (tostring(err):gsub("^[^\n]-moonstage[%w_/.]*:%d+: ", ""))
end

---Expands a leading `~/`. A shell does not expand it inside quotes or after `=`.
---@param path string
---@return string
function console.expand_home(path)
  local home = os.getenv("HOME")
  return home and path:find("^~/") and home .. path:sub(2) or path
end

---@param path string
---@param description string What the file is, for error messages.
---@return string text Without a byte order mark.
function console.read_file(path, description)
  local file, err = io.open(path, "rb")
  local content
  if file then
    content, err = file:read("*a")
    file:close()
  end
  if not content then console.fail("cannot read %s %s: %s", description, path, tostring(err):match("[^: ][^:]*$")) end
  if content:find("^\255\254.%z") or content:find("^\254\255%z.") then
    console.fail("%s %s is saved as UTF-16; save it as UTF-8", description, path)
  end
  return text.strip_bom(content)
end

return console
