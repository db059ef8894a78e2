-- Child processes and standard input.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local piped = require "spec.support.piped"
local suite = require "spec.support.suite"
local sys = require "moonstage.io"

local pack, capture_error, start_script = actors.pack, actors.capture_error, piped.script

local function is_alive(pid)
  return sys.run({ "sh", "-c", 'kill -0 "$0"', pid }).code == 0
end

describe("a child process", function()
  suite.use_fresh_system("real")

  it("communicates through pipes, and returns its exit code", function()
    local line, rest, result, repeated_result = actors.run_in_actor(function()
      local child = sys.spawn { "sh", "-c", "echo $$; cat; exit 3" }
      child.stdin:write("in")
      child.stdin:close_write()
      return tonumber(child.stdout:read_line(20)) == child.pid, child.stdout:read_all(20), pack(child:wait(20)),
        child:wait()
    end)
    assert.same({ true, "in", pack(3, nil), 3 }, { line, rest, result, repeated_result })
  end)

  it("receives its arguments verbatim, with an environment and a working directory", function()
    local result = sys.run {
      "sh", "-c", 'printf "%s|" "$1" "$2" "$ADDED" "${HOME-unset}" "$(pwd)"', "sh", "$(a) 'b'; *", 5,
      env = { ADDED = "a=b", HOME = false }, cwd = "/",
    }
    assert.same({ code = 0, stdout = "$(a) 'b'; *|5|a=b|unset|/|", stderr = "" }, result)
    assert.equal("ONLY=1\n", sys.run({ "env", clear_env = true, env = { ONLY = 1 } }).stdout)
  end)

  it("cannot deadlock io.run, however much data goes through each pipe", function()
    local input = ("x"):rep(2 ^ 20)
    local result = sys.run { "tee", "/dev/stderr", input = input, timeout = 20 }
    assert.is_true(result.stdout == input and result.stderr == input)
    assert.equal(0, sys.run({ "true", input = input }).code)
  end)

  it("can have its outputs merged or discarded", function()
    local command = { "sh", "-c", "echo a; echo b >&2", stderr = "stdout" }
    assert.same({ code = 0, stdout = "a\nb\n" }, sys.run(command))
    command.stdout, command.stderr = "null", nil
    assert.same({ code = 0, stderr = "b\n" }, sys.run(command))
  end)

  it("is stopped by io.run when it exceeds a limit or a timeout", function()
    assert.equal("limit", capture_error(sys.run, { "yes", limit = 1000 }).code)
    assert.equal("limit", capture_error(sys.run, { "sh", "-c", "exec yes >&2", limit = 1000 }).code)
    assert.equal('"sleep" did not finish within 0.01 s, and was stopped',
      capture_error(sys.run, { "sleep", 60, timeout = 0.01 }).message)
  end)

  it("receives signals, and reports the signal that ended it", function()
    local child = sys.spawn { "sleep", 60 }
    assert.equal("timeout", capture_error(child.wait, child, 0).code)
    child:deliver { context = "mine" }
    assert.is_true(child:kill("SIGKILL"))
    assert.same({ pack(nil, "KILL"), pack(nil, "KILL", "mine") },
      { pack(child:wait(20)), pack(ms.receive("exited", 20)) })
    assert.is_false(child:kill())
  end)

  it("ends with its owner, and so does its group", function()
    local child = sys.spawn { "sh", "-c", "sleep 60 & echo started; wait", group = true }
    local output = child.stdout
    output:read_line(20)
    child.stdout = nil
    ms.spawn(function() return type(child) and nil end)
    assert.equal("", output:read_all(20))
  end)

  it("is killed if it ignores SIGTERM #slow", function()
    local child = sys.spawn { "sh", "-c", "trap '' TERM; echo ready; exec sleep 60" }
    local output = child.stdout
    output:read_line(20)
    child.stdout = nil
    child:close()
    assert.equal("", output:read_all(20))
  end)

  for exit_name, exit_code in pairs({ ["its end"] = "", ["os.exit"] = "os.exit(0)" }) do
    it("does not outlive the script at " .. exit_name, function()
      local parent = start_script([[
        local child = sys.spawn { "sh", "-c", "echo $$; exec sleep 60", stdout = "inherit" }
        sys.stdin():read_line()
      ]] .. exit_code)
      assert.is_true(is_alive(parent.stdout:read_line(60)))
      parent.stdin:write("\n")
      assert.same({ "", 0 }, { parent.stdout:read_all(40), parent:wait(40) })
    end)
  end

  it("rejects an invalid command and names the cause", function()
    assert.equal("cannot start no-such-program: no such file or directory",
      capture_error(sys.spawn, { "no-such-program" }).message)
    suite.assert_contains("cannot start true in /no/such", capture_error(sys.run, { "true", cwd = "/no/such" }))
    suite.assert_contains("io.spawn: the program must be a string, got nil", capture_error(sys.spawn, {}))
    suite.assert_contains("io.spawn: argument 1 must be a string, got nil",
      capture_error(sys.spawn, { "echo", nil, "b" }))
    suite.assert_contains("cannot contain a zero byte", capture_error(sys.spawn, { "echo", "a\0b" }))
    suite.assert_contains("a name in env", capture_error(sys.spawn, { "true", env = { ["a=b"] = "c" } }))
    suite.assert_contains("did you mean 'stdout'?", capture_error(sys.spawn, { "true", stdot = "null" }))
    local child = sys.spawn { "true" }
    suite.assert_contains('the signal cannot be "TREM"', capture_error(child.kill, child, "TREM"))
  end)
end)

describe("a child process in a simulation", function()
  suite.use_fresh_system("virtual")

  it("is rejected", function()
    assert.matches("a simulation, which has no child processes", capture_error(sys.spawn, { "true" }).message)
  end)
end)

describe("a script that does I/O", function()
  suite.use_fresh_system("real")

  it("reads standard input in an actor, and waits for it with no deadlock", function()
    local child = start_script([[
      ms.spawn(function(out)
        say(select(2, pcall(sys.stdin().read, sys.stdin(), nil, 0)).code)
        for line in sys.stdin():lines() do say(line:upper()) end
        out:tell("done")
      end, ms.self())
      ms.receive("done")
      say(select(2, pcall(ms.receive)).code)
    ]])
    assert.equal("timeout", child.stdout:read_line(60))
    ms.sleep(0.05)
    child.stdin:write("a\n")
    assert.equal("A", child.stdout:read_line(60))
    child.stdin:write("b")
    child.stdin:close()
    assert.same({ "B\ndeadlock\n", 0 }, { child.stdout:read_all(60), child:wait(60) })
  end)

  it("reads standard input that is a file", function()
    local child = start_script("say(sys.stdin():read_line())", "<spec/io/process_spec.lua")
    assert.equal("-- Child processes and standard input.\n", child.stdout:read_all(60))
  end)

  it("reads an empty standard input if it was started without one", function()
    local child = start_script("say(sys.stdin():read())", "<&-")
    assert.same({ "nil\n", 0 }, { child.stdout:read_all(60), child:wait(60) })
  end)

  it("exits while actors wait for peers, but only after their pending work", function()
    local child = start_script([[
      local server = sys.listen(0)
      server:serve(function(conn) conn:read_line(600) end)
      ms.spawn(function(port) sys.connect(port):read() end, server.port)
      ms.spawn(function() sys.stdin():read() end)
      ms.spawn(function() sys.spawn({ "sleep", 600 }):wait() end)
      ms.spawn(function() say(sys.run({ "sh", "-c", "sleep 0.05; printf work" }).stdout) end)
    ]], "2>&1")
    assert.same({ "work\n", 0 }, { child.stdout:read_all(60), child:wait(60) })
  end)

  it("shuts down on SIGTERM with connections open, whose stop hooks can still write", function()
    local child = start_script([[
      local server = sys.listen(0)
      server:serve(function(conn)
        ms.on_stop(function() conn:write("bye") end)
        conn:write("hello\n")
        conn:read()
      end)
      say(server.port)
      ms.wait()
    ]], "2>&1")
    local conn = sys.connect(tonumber(child.stdout:read_line(60)))
    assert.equal("hello", conn:read_line(60))
    child:kill()
    assert.same({ "bye", "" }, { conn:read_all(60), child.stdout:read_all(60) })
  end)
end)
