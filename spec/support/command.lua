-- Runs the `moonstage` command for the specs. A workspace is a temporary directory that serves as the command's working
-- directory and HOME. The command can run to completion, as a daemon, or in a tmux terminal.
local process = require "spec.support.process"
local shell = require "spec.support.shell"

local command = {}

local ROOT = shell.run("pwd"):match("[^\n]+")
command.ROOT = ROOT
local TIMEOUT_SECONDS = process.sanitized and 90 or 30

local Workspace = {}
Workspace.__index = Workspace

function command.create_workspace()
  return setmetatable({ path = shell.run("mktemp -d"):match("[^\n]+"), daemons = {} }, Workspace)
end

function Workspace:remove()
  for _, daemon in ipairs(self.daemons) do daemon:finish("KILL") end
  shell.run("rm -rf " .. shell.quote(self.path))
end

function Workspace:write(name, content)
  local file = assert(io.open(self.path .. "/" .. name, "wb"))
  file:write(content)
  file:close()
end

function Workspace:read(name)
  local file = io.open(self.path .. "/" .. name, "rb")
  if not file then return nil end
  local content = file:read("*a")
  file:close()
  return content
end

---Returns a shell command line that execs `moonstage`. `environment` holds assignments such as "NO_COLOR=1".
function Workspace:build_shell_command(arguments, environment)
  local path, cpath = shell.quote(ROOT .. "/lua/?.lua;" .. package.path), shell.quote(package.cpath)
  -- Unset MOONSTAGE_* variables, so that a spec cannot connect to the developer's own cluster.
  return ("cd %s; unset NO_COLOR $(env | grep -o '^MOONSTAGE_[A-Z_]*' | grep -v _LUA); export HOME=$PWD "
    .. "LUA_PATH=%s LUA_PATH_5_4=%s LUA_CPATH=%s LUA_CPATH_5_4=%s %s; exec %s %s %s")
    :format(shell.quote(self.path), path, path, cpath, cpath, environment or "", process.get_interpreter(),
      shell.quote(ROOT .. "/lua/bin/moonstage.lua"), arguments)
end

---@return { stdout: string, stderr: string, code: integer }
function Workspace:run(arguments, input, environment)
  self:write(".stdin", input or "")
  local _, code = shell.try_run(("cd %s; timeout -s KILL %d sh -c %s <.stdin >.stdout 2>.stderr")
    :format(shell.quote(self.path), TIMEOUT_SECONDS, shell.quote(self:build_shell_command(arguments, environment))))
  return { stdout = self:read(".stdout"), stderr = self:read(".stderr"), code = code }
end

local Daemon = {}
Daemon.__index = Daemon

---Starts the command as a daemon, and waits for its first line of output, which is stored in `first_line`.
function Workspace:start(arguments, environment)
  local pipe = assert(io.popen(("timeout -s KILL %d sh -c %s </dev/null 2>>%s/.log; echo \"exit $?\"")
    :format(3 * TIMEOUT_SECONDS, shell.quote("echo $$; " .. self:build_shell_command(arguments, environment)),
      shell.quote(self.path))))
  local daemon = setmetatable({ pipe = pipe, pid = pipe:read("*n", "*l") }, Daemon)
  self.daemons[#self.daemons + 1], daemon.first_line = daemon, pipe:read("*l")
  assert(not daemon.first_line:find("^exit"), self:read(".log"))
  return daemon
end

function Daemon:signal(name)
  shell.try_run(("kill -s %s %d"):format(name, self.pid))
end

---Sends `signal` and waits for the exit.
---@return string? output The remaining output, followed by "exit" and the exit code.
function Daemon:finish(signal)
  if not self.pipe then return nil end
  self:signal(signal)
  local output = self.pipe:read("*a")
  self.pipe:close()
  self.pipe = nil
  return output
end

local Terminal = {}
Terminal.__index = Terminal

---Starts the command in a terminal of a private tmux server. After it exits, the screen shows the exit code and whether
---the terminal modes were restored.
function Workspace:open_terminal(arguments, environment, columns)
  self:write(".start", ("echo $$ >%s/.pid; %s")
    :format(shell.quote(self.path), self:build_shell_command(arguments, environment)))
  self:write(".session", [[
    trap : INT; before=$(stty -g); sh .start; code=$?
    [ "$before" = "$(stty -g)" ] && echo "exit $code, restored" || echo "exit $code, not restored"; exec sleep 300]])
  local terminal = setmetatable({ workspace = self, socket = ("%s/.tmux%d"):format(self.path, #self.daemons) },
    Terminal)
  self.daemons[#self.daemons + 1] = terminal
  terminal:run_tmux(("-f /dev/null new-session -d -x %d -y 50 -c %s 'exec sh .session'")
    :format(columns or 100, shell.quote(self.path)))
  return terminal
end

function Terminal:run_tmux(arguments)
  return shell.run(("tmux -u -S %s %s"):format(shell.quote(self.socket), arguments))
end

function Terminal:finish()
  shell.try_run(("tmux -S %s kill-server"):format(shell.quote(self.socket)))
end

function Terminal:signal(name)
  shell.run(("kill -s %s %s"):format(name, self.workspace:read(".pid")))
end

---@param keys string Key names of tmux, such as "Up Enter".
function Terminal:press(keys)
  self:run_tmux("send-keys " .. keys)
end

function Terminal:type(text)
  self:run_tmux("send-keys -l -- " .. shell.quote(text))
end

---@param coloured? boolean
function Terminal:capture_screen(coloured)
  return (self:run_tmux("capture-pane -p -S -500" .. (coloured and " -e" or "")):match("^.*%S") or "")
end

---Waits until the screen matches `pattern`, and returns the screen.
function Terminal:wait_for(pattern)
  local deadline = os.time() + TIMEOUT_SECONDS
  while true do
    local screen = self:capture_screen()
    if screen:find(pattern) then return screen end
    if os.time() > deadline then error(("the screen does not match %q:\n%s"):format(pattern, screen), 2) end
    shell.run("sleep 0.01")
  end
end

---Types `line` at an empty prompt, and waits until the screen matches `pattern`.
function Terminal:enter(line, pattern)
  self:wait_for("[>.]$")
  self:type(line .. "\r")
  return self:wait_for(pattern)
end

return command
