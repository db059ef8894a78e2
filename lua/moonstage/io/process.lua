-- Child processes. No shell is involved, so arguments are never interpreted.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local handle = require "moonstage.io.handle"
local schema = require "moonstage.util.options"
local wait = require "moonstage.vm.wait"

local signal, spawn = wait.on(core.io_signal), wait.on(core.io_spawn)

---Where a standard stream of a child process is connected.
---@alias moonstage.io.Stdio "pipe"|"inherit"|"null"

---A program with its arguments and options.
---@class moonstage.io.Command
---@field [integer] string|number The program, and then its arguments.
---@field env? table<string, string|number|false> Changes to the environment; false unsets a variable.
---@field clear_env? boolean Starts from an empty environment.
---@field cwd? string The working directory.
---@field group? boolean Starts a new process group, which gets the child's signals and is killed when it exits.
---@field stdin? moonstage.io.Stdio "pipe" by default, but "null" for `io.run` without `input`.
---@field stdout? moonstage.io.Stdio "pipe" by default.
---@field stderr? moonstage.io.Stdio|"stdout" "inherit" by default for `io.spawn`, and "pipe" for `io.run`.
---@field input? string For `io.run`: the data to write to standard input.
---@field timeout? number For `io.run`: the time limit; none by default.
---@field limit? integer For `io.run`: the maximum size of each output in bytes; 64 MiB by default.

local STDIO_MODES = { pipe = true, inherit = true, null = true }
local STDERR_MODES = { pipe = true, inherit = true, null = true, stdout = true }
local SIGNALS, DEFAULT_MAX_OUTPUT_BYTES = core.io_signal_names(), 64 * 1024 * 1024

local SPAWN_OPTIONS = {
  env = schema.or_false("table"), clear_env = "boolean", cwd = "any", group = "boolean",
  stdin = schema.or_false(schema.choice(STDIO_MODES)),
  stdout = schema.or_false(schema.choice(STDIO_MODES)),
  stderr = schema.or_false(schema.choice(STDERR_MODES)),
}
local RUN_OPTIONS = schema.merge(SPAWN_OPTIONS, {
  input = "string", timeout = schema.or_false(check.duration), limit = schema.or_false(schema.integer(1)),
})
local DELIVERY_OPTIONS = { tag = "any", end_tag = "any", context = "any" }

local process = {}

---A child process.
---@class moonstage.io.Process: moonstage.io.Handle
---@field pid integer The process id.
---@field stdin? moonstage.io.Stream The pipe to its standard input, if there is one.
---@field stdout? moonstage.io.Stream The pipe from its standard output, if there is one.
---@field stderr? moonstage.io.Stream The pipe from its standard error, if there is one.
local Process = handle.new_class("process")
process.Process = Process

---Waits for the process to exit. Returns the exit code, or nil and the name of the signal that
---ended it. It may be called again.
---@type async fun(self: moonstage.io.Process, seconds?: number): integer?, string?
Process.wait = wait.on(core.io_wait)

---Sends a signal. Returns false if the process had already exited.
---@async
---@param name? string "TERM" by default.
---@return boolean was_running
function Process:kill(name)
  if type(name) == "string" then name = name:upper():gsub("^SIG", "") end
  check.choice("process:kill: the signal", name or "TERM", SIGNALS)
  return (signal(self, name or "TERM"))
end

---Sends the caller `tag, code, signal, context` when the process ends. The tag is "exited" by default.
---@async
---@param options? { tag?: string, end_tag?: string, context?: any }
function Process:deliver(options)
  handle.start_delivery(self, schema.parse("process:deliver", options, DELIVERY_OPTIONS), "chunk", nil, "exited")
end

---@param name string
---@param value any
---@return string
local function to_argument_string(name, value)
  if type(value) ~= "number" then check.type(name, value, "string") end
  return tostring(value)
end

---@param call_name string
---@param command moonstage.io.Command
---@return string[]
local function get_arguments(call_name, command)
  local last_index, arguments = 1, {}
  for key in pairs(command) do last_index = type(key) == "number" and math.max(last_index, key) or last_index end
  for i = 1, last_index do
    local name = i == 1 and call_name .. ": the program" or ("%s: argument %d"):format(call_name, i - 1)
    arguments[i] = to_argument_string(name, command[i])
  end
  return arguments
end

---Returns "NAME=value" for each variable to set, and "NAME" for each to unset.
---@param call_name string
---@param env table
---@return string[]
local function get_env_changes(call_name, env)
  local changes = {}
  for name, value in pairs(env) do
    if type(name) ~= "string" or not name:find("^[^=]+$") then
      check.fail_mismatch(call_name .. ": a name in env", "a string without '='", name)
    end
    changes[#changes + 1] = value and name .. "=" .. to_argument_string(call_name .. ": env." .. name, value) or name
  end
  return changes
end

---@param id? integer
---@return moonstage.io.Stream?
local function wrap_pipe(id)
  return id and setmetatable({ id = id }, handle.Stream)
end

---@async
---@param call_name string
---@param command moonstage.io.Command
---@param buffer_bytes integer The number of bytes to buffer from each output, for `io.run`; else 0.
---@param stdin moonstage.io.Stdio The default mode of standard input.
---@param stderr moonstage.io.Stdio The default mode of standard error.
---@return moonstage.io.Process
local function start_process(call_name, command, buffer_bytes, stdin, stderr)
  local id, pid, input, output, error_output = spawn(get_arguments(call_name, command),
    get_env_changes(call_name, command.env or {}), command.cwd, command.clear_env, command.group, buffer_bytes,
    command.stdin or stdin, command.stdout or "pipe", command.stderr or stderr)
  return setmetatable({
    id = id, pid = pid, stdin = wrap_pipe(input), stdout = wrap_pipe(output), stderr = wrap_pipe(error_output),
  }, Process)
end

---Starts a program, with pipes for its input and output. The process is closed when its owner ends.
---@async
---@param command moonstage.io.Command
---@return moonstage.io.Process
function process.spawn(command)
  schema.parse_mixed("io.spawn", command, SPAWN_OPTIONS)
  return start_process("io.spawn", command, 0, "pipe", "inherit")
end

---The result of `io.run`.
---@class moonstage.io.Outcome
---@field code? integer The exit code, unless a signal ended the process.
---@field signal? string The name of the signal that ended the process.
---@field stdout? string The standard output, if it was a pipe.
---@field stderr? string The standard error, if it was a pipe.

---Writes `input` to the child, reads its outputs, and waits for it to exit.
---@async
---@param child moonstage.io.Process
---@param input string
---@param limit integer
---@param deadline number
---@return moonstage.io.Outcome
local function communicate(child, input, limit, deadline)
  local function get_time_left() return math.max(0, deadline - core.now()) end
  if child.stdin then
    local ok, err = pcall(child.stdin.write, child.stdin, input, get_time_left())
    -- A program need not read all of its input.
    if not ok and not (errors.is(err) and err.errno == "EPIPE") then error(err, 0) end
    child.stdin:close()
  end
  local result = {}
  result.stdout = child.stdout and child.stdout:read_all(get_time_left(), limit)
  result.stderr = child.stderr and child.stderr:read_all(get_time_left(), limit)
  result.code, result.signal = child:wait(get_time_left())
  return result
end

---Runs a program to completion and returns its output. A non-zero exit code is not an error.
---@async
---@param command moonstage.io.Command
---@return moonstage.io.Outcome
function process.run(command)
  schema.parse_mixed("io.run", command, RUN_OPTIONS)
  local input, timeout, limit = command.input, command.timeout or math.huge, command.limit or DEFAULT_MAX_OUTPUT_BYTES
  if input and (command.stdin or "pipe") ~= "pipe" then
    check.fail("io.run: option 'input' requires stdin to be a pipe")
  end
  local child = start_process("io.run", command, limit, input and "pipe" or "null", "pipe")
  local ok, result = pcall(handle.call_and_close, child, communicate, input or "", limit, core.now() + timeout)
  if ok then return result end
  if errors.is(result) and result.code == "timeout" then
    result.message = ("%s did not finish within %g s, and was stopped"):format(check.format_value(command[1]), timeout)
  end
  error(result, 0)
end

return process
