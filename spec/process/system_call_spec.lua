-- System calls that block or fail, simulated by a preloaded library.
local net = require "moonstage.io"
local suite = require "spec.support.suite"
local system_mock = require "spec.support.system_mock"

local function count_matches(text, pattern) return select(2, text:gsub(pattern, "")) end

local SECRET_OPTION = 'secret = "a secret only for this test"'

local ECHO_SERVER = [[
  local server = net.listen(0)
  server:serve(function(connection) connection:write(connection:read_line() .. "\n") end)
  say(server.port)
]]

local function assert_echoes(port)
  local connection = net.connect(port)
  connection:write("ping\n")
  assert.equal("ping", connection:read_line(60))
end

describe("with mocked system calls,", function()
  local mock = system_mock()
  suite.use_fresh_system("real")

  ---Starts the node "a", with an actor "/user/echo", and returns its port.
  local function start_seed()
    local seed = mock.start(([[
      ms.configure { log_level = "off" }
      ms.spawn { function() return { echo = function(value) return value end } end, name = "echo" }
      ms.cluster.join { %s, name = "a" }
      say(ms.cluster.status().address:match("%%d+$"))
      ms.wait()
    ]]):format(SECRET_OPTION))
    return tonumber(seed.stdout:read_line(60))
  end

  describe("a name look-up that never returns", function()
    mock.it("delays neither other names nor the exit, and its error names the host", function()
      local output = mock.run [[
        local _, timeout
        for index = 1, 20 do _, timeout = pcall(net.resolve, "slow" .. index .. ".test", 0.001) end
        io.write(timeout.message .. "\n" .. net.resolve("loopback.test")[1] .. "\n"
          .. select(2, pcall(net.resolve, "missing.test")).errno .. "\n")
      ]]
      suite.assert_contains("cannot resolve slow20.test: timed out after 0.001 s\n127.0.0.1\nEAI_NONAME\n", output)
    end)

    mock.it("is shared by retries", function()
      local child = mock.start [[
        for _ = 1, 300 do assert(not pcall(net.resolve, "slow.test", 0)) end
        net.resolve("loopback.test")
        io.read()
      ]]
      assert.equal("slow.test", child.stdout:read_line(60))
      child.stdin:close()
      assert.same({ "", 0 }, { child.stdout:read_all(60), child:wait(60) })
    end)

    mock.it("uses a bounded number of threads, and ends with its actor", function()
      local output = mock.run [[
        for index = 1, 300 do pcall(net.resolve, "slow" .. index .. ".test", 0) end
        local actor = ms.spawn(function() net.resolve("slow.test", 600) end)
        ms.sleep(0.01)
        actor:kill()
      ]]
      assert.is_true(count_matches(output, "slow%d+") <= 128)
    end)

    mock.it("does not keep a node from reaching its other seeds", function()
      local port = start_seed()
      suite.assert_contains("2 members", mock.run(([[
        for index = 1, 10 do pcall(net.resolve, "slow" .. index .. ".test", 0) end
        ms.cluster.join { %s, name = "b", seeds = { "slow.test:1", "loopback.test:%d" } }
        say(#ms.cluster.members() .. " members")
      ]]):format(SECRET_OPTION, port)))
    end)
  end)

  mock.it("other I/O continues while a join resolves its listen address", function()
    local child = mock.start('ms.configure { log_level = "off" } ' .. ECHO_SERVER .. ([[
      ms.cluster.join { %s, listen = "delayed.test:0" }
      say("joined")
    ]]):format(SECRET_OPTION))
    local port = tonumber(child.stdout:read_line(60))
    assert.equal("delayed.test", child.stdout:read_line(60))
    assert_echoes(port)
    child.stdin:write("\n")
    assert.equal("joined", child.stdout:read_line(60))
  end)

  describe("a read of standard input whose data another process took", function()
    local function start_blocked_reader()
      local child = mock.start(ECHO_SERVER .. "ms.spawn(function() say(net.stdin():read_line()) end) ms.wait()")
      local port = tonumber(child.stdout:read_line(60))
      child.stdin:write("stolen\n")
      assert.equal("read is blocked", child.stdout:read_line(60))
      return child, port
    end

    mock.it("does not stop other I/O", function()
      local child, port = start_blocked_reader()
      assert_echoes(port)
      child.stdin:write("next\n")
      assert.equal("next", child.stdout:read_line(60))
    end)

    mock.it("does not delay the exit", function()
      local child = start_blocked_reader()
      child:kill()
      assert.equal(0, (child:wait(60)))
    end)
  end)

  describe("an error from closing a file", function()
    mock.it("is raised by write_file and by close", function()
      assert.equal("io\tio\ttrue\n", mock.run [[
        local _, write_error = pcall(net.write_file, directory .. "/over-quota", "data")
        local file = net.open(directory .. "/over-quota", "w")
        local _, close_error = pcall(file.close, file)
        assert(write_error.errno == "EDQUOT" and close_error.errno == "EDQUOT", close_error.errno)
        say(write_error.code, close_error.code, pcall(file.close, file))
      ]])
    end)

    mock.it("is logged when the file closes with its owner", function()
      assert.matches("error cannot close %S+/over%-quota: ",
        mock.run 'ms.spawn(function() net.open(directory .. "/over-quota", "w"):write("data") end)')
    end)
  end)

  mock.it("a server keeps listening after a failed accept", function()
    local child = mock.start('call_mock("fail_next_accept") ' .. ECHO_SERVER .. "ms.wait()")
    local port = tonumber(child.stdout:read_line(60))
    assert.equal("", net.connect(port):read_all(60))
    assert_echoes(port)
  end)

  mock.it("a cluster link ignores the OpenSSL errors that other code left behind", function()
    suite.assert_contains("received 1048576", mock.run(([[
      ms.cluster.join { %s, name = "b", seeds = { "127.0.0.1:%d" } }
      local echo = ms.lookup("a:/user/echo", 30)
      call_mock("leave_openssl_errors")
      say("received " .. #echo:ask_within(30, "echo", ("x"):rep(2 ^ 20)))
    ]]):format(SECRET_OPTION, start_seed())))
  end)

  mock.it("OpenSSL stays usable during the exit after libcurl has initialised it", function()
    assert.equal("", mock.run 'require "moonstage.http"; require "moonstage.curl"; call_mock("watch_openssl_cleanup")')
  end)

  describe("a forked child", function()
    local START = [[
      local function echo() return { ping = function() return "pong" end } end
      local actor = ms.spawn(echo)
      actor:ask("ping")
      local child_process = net.spawn { "cat" }
    ]]

    mock.it("can use actors if the system had not started", function()
      assert.equal("pong\nexit 0\n", mock.run [[
        call_mock("fork_and_report")
        say(ms.spawn(function() return { ping = function() return "pong" end } end):ask("ping"))
      ]])
    end)

    mock.it("gets an error from every call on the parent's system, and can end its script", function()
      local output = mock.run(START .. [[
        call_mock("fork_and_report")
        for _, call in ipairs { { actor.ask, actor, "ping" }, { actor.tell, actor, "ping" }, { ms.spawn, echo },
          { ms.sleep, 1 }, { ms.log.info, "text" }, { ms.wait }, { net.listen, 0 } } do
          say(pcall(call[1], call[2], call[3]))
        end
        child_process:close()
      ]])
      assert.equal(7, count_matches(output, "false[^\n]*cannot be used after fork"), output)
      assert.matches("\nexit 0\n$", output)
    end)

    mock.it("exits with the code of os.exit, in the script and in an actor", function()
      assert.equal("exit 7\n", mock.run(START .. 'call_mock("fork_and_report") os.exit(7)'))
      assert.equal("exit 8\n", mock.run(START .. 'ms.spawn(function() call_mock("fork_and_report") os.exit(8) end)'))
    end)

    mock.it("exits with an error if the handler that forked returns", function()
      assert.matches("cannot be used after fork.*\nexit 1\n$",
        mock.run(START .. 'ms.spawn(function() call_mock("fork_and_report") end)'))
    end)

    mock.it("is ended by SIGTERM", function()
      assert.equal("signal 15\n", mock.run(START .. 'call_mock("fork_and_report") os.execute("kill $PPID; sleep 1")'))
    end)
  end)
end)
