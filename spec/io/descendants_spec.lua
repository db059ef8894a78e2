-- Closing a child process also terminates its descendants.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local net = require "moonstage.io"
local piped = require "spec.support.piped"
local suite = require "spec.support.suite"

---Returns the state letter and the process group, or nil.
local function read_process_status(pid)
  local ok, text = pcall(net.read_file, ("/proc/%s/stat"):format(pid))
  if ok then return text:match(".*%) (%a) %d+ (%d+)") end
end

local function is_running(pid) return (read_process_status(pid) or "Z") ~= "Z" end

local function wait_until(predicate)
  local deadline = ms.now() + 60
  while not predicate() do
    assert(ms.now() < deadline, "the condition did not hold within 60 s")
    ms.sleep(0.005)
  end
end

local function wait_for_exit(pid) wait_until(function() return not is_running(pid) end) end

-- A shell command that writes its pid to the file $PID_FILE, and then runs for a long time.
local JOB = [[sh -c 'echo $$ >"$PID_FILE"; exec sleep 100']]

describe("the descendants of a child process", function()
  local pid_file
  suite.use_fresh_system("real")
  before_each(function() pid_file = os.tmpname() end)
  after_each(function() os.remove(pid_file) end)

  local function make_command(script, options)
    local command = options or {}
    command[1], command[2], command[3] = "sh", "-c", script
    command.env = { PID_FILE = pid_file, PATH = os.getenv("PATH") }
    return command
  end

  local function wait_for_job()
    wait_until(function() return net.read_file(pid_file):find("\n") end)
    return tonumber(net.read_file(pid_file))
  end

  for name, case in pairs {
    ["in the foreground"] = { JOB .. "; true" },
    ["in a session of their own"] = { "setsid " .. JOB .. "; true" },
    ["orphaned, with their output redirected"] = { "(" .. JOB .. " >/dev/null 2>&1 &); sleep 100" },
    ["orphaned, with an empty environment"] = { JOB .. " &", clear_env = true },
    ["outside the child's own group"] = { "timeout 100 " .. JOB .. "; true", group = true },
    ["ignoring SIGTERM #slow"] = { "(trap '' TERM; " .. JOB .. "); true" },
  } do
    it("end when the actor in io.run is killed: " .. name, function()
      local command = make_command(case[1], { clear_env = case.clear_env, group = case.group })
      local runner = ms.spawn(function() net.run(command) end)
      local pid = wait_for_job()
      assert.is_true(is_running(pid))
      runner:kill()
      wait_for_exit(pid)
    end)
  end

  it("end when io.run times out", function()
    local pid
    for exponent = 0, 8 do -- Until the job has had time to start.
      local command = make_command(JOB .. "; true", { timeout = 0.1 * 2 ^ exponent })
      assert.equal("timeout", actors.capture_error(net.run, command).code)
      pid = tonumber(net.read_file(pid_file))
      if pid then break end
    end
    wait_for_exit(assert(pid))
  end)

  it("end when the owner of a spawned process stops, while another child's do not", function()
    local other = net.spawn { "sh", "-c", "sleep 100 & echo $!; wait" }
    local other_pid, command = other.stdout:read_line(60), make_command(JOB .. "; true")
    local owner = ms.spawn(function() net.spawn(command):wait() end)
    local pid = wait_for_job()
    owner:stop()
    wait_for_exit(pid)
    assert.is_true(is_running(other_pid))
  end)

  it("end when the script exits", function()
    local parent = piped.script [[
      say(sys.spawn({ "sh", "-c", "sleep 100 & echo $!; wait" }).stdout:read_line())
      os.exit(0)
    ]]
    wait_for_exit(parent.stdout:read_line(60))
  end)

  it("may clean up after SIGTERM", function()
    local script = [[trap 'sleep 0.05 && echo 1 >"$PID_FILE"; exit' TERM; sleep 100 & echo; wait]]
    local child = net.spawn(make_command(script))
    child.stdout:read_line(60)
    child:close()
    assert.equal(1, wait_for_job())
  end)

  it("keep running after io.run has completed", function()
    local parent = piped.script [[io.write(sys.run({ "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $!" }).stdout)]]
    local pid = parent.stdout:read_line(60)
    assert.equal(0, (parent:wait(60)))
    assert.is_true(is_running(pid))
    net.run { "sh", "-c", 'kill "$0"', pid }
  end)

  it("stay in this process's group, for the terminal and Ctrl-C", function()
    local child = net.spawn { "cat" }
    assert.equal(select(2, read_process_status("self")), select(2, read_process_status(child.pid)))
  end)
end)

describe("the program of a command", function()
  suite.use_fresh_system("real")

  it("is searched in the command's PATH and cwd, and may be a script with no #! line", function()
    local path = os.tmpname()
    finally(function() os.remove(path) end)
    local directory, name = path:match("^(.*)/(.*)$")
    net.write_file(path, 'echo "$1"')
    assert.equal("EACCES", actors.capture_error(net.run, { name, env = { PATH = directory .. ":/no/such" } }).errno)
    net.run { "chmod", "+x", path }
    assert.equal("a\n", net.run({ name, "a", env = { PATH = "/no/such:" .. directory } }).stdout)
    assert.equal("b\n", net.run({ name, "b", env = { PATH = "/no/such:" }, cwd = directory }).stdout)
    assert.equal("c\n", net.run({ "./" .. name, "c", cwd = directory }).stdout)
  end)
end)
