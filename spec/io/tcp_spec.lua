-- TCP connections: reading, writing, ownership, stopping and delivery as messages.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local net = require "moonstage.io"
local suite = require "spec.support.suite"

local pack, capture_error = actors.pack, actors.capture_error

local function connect_pair()
  local server = net.listen(0)
  local client = net.connect(server.address)
  local accepted = server:accept(5)
  server:close()
  return client, accepted
end

local function echo(conn)
  for data in function() return conn:read() end do conn:write(data) end
end

local function echo_lines(conn, prefix)
  for line in conn:lines() do conn:write((prefix or "") .. line .. "\n") end
end

local function wait_until_waiting(ref, wait_kind)
  while ms.stats(ref).waiting ~= wait_kind do ms.sleep(0.001) end
end

local function wait_for_exit(ref)
  ms.watch(ref)
  return select(2, ms.receive("terminated", 4))
end

for _, clock in ipairs(suite.CLOCKS) do
  for caller, run in pairs({ ["the script"] = function(f) return f() end, ["an actor"] = actors.run_in_actor }) do
    describe(("a connection in %s, on the %s clock,"):format(caller, clock), function()
      suite.use_fresh_system(clock)

      it("reads by line, by count, as available and to the end", function()
        assert.same(pack("one", "two", "", "a\0c", "rest", "x\ny", nil, nil, nil, ""), pack(run(function()
          local client, accepted = connect_pair()
          client:write("one\ntwo\r\n\na\0crest")
          local values = pack(accepted:read_line(), accepted:read_line(), accepted:read_line(), accepted:read(3),
            accepted:read())
          client:write("x\ny")
          client:close()
          return values[1], values[2], values[3], values[4], values[5], accepted:read_all(), accepted:read(),
            accepted:read(1), accepted:read_line(),
            accepted:read_all()
        end)))
      end)

      it("returns a partial line or count at the end of the stream", function()
        assert.same({ "tail\r", "ab" }, { run(function()
          local a, b = connect_pair()
          a:write("tail\r")
          a:close_write()
          b:write("ab")
          b:close_write()
          return b:read_line(), a:read(10)
        end) })
      end)

      it("loses no input to a timeout", function()
        local err, line = run(function()
          local client, accepted = connect_pair()
          client:write("half")
          local err = capture_error(accepted.read_line, accepted, 0.01)
          client:write(" and half\n")
          return err, accepted:read_line(5)
        end)
        assert.same({ "timeout", "half and half" }, { err.code, line })
        assert.matches("^cannot read from 127.0.0.1:%d+: timed out after 0.01 s$", err.message)
      end)

      it("rejects a line that exceeds its limit before the line has ended", function()
        local line, err, rest = run(function()
          local client, accepted = connect_pair()
          client:write("12345\r\n123456")
          return accepted:read_line(5, 5), capture_error(accepted.read_line, accepted, 5, 5), accepted:read(6)
        end)
        assert.same({ "12345", "limit", "123456" }, { line, err.code, rest })
      end)

      it("reports why it cannot connect or listen", function()
        local listen_error, connect_error, address = run(function()
          local server = net.listen(0)
          local listen_error = capture_error(net.listen, server.address)
          server:close()
          return listen_error, capture_error(net.connect, server.port), server.address
        end)
        assert.same({ "io", "EADDRINUSE", "io", "ECONNREFUSED" },
          { listen_error.code, listen_error.errno, connect_error.code, connect_error.errno })
        assert.equal("cannot connect to " .. address .. ": connection refused", connect_error.message)
      end)
    end)
  end

  describe(("TCP on the %s clock"):format(clock), function()
    suite.use_fresh_system(clock)

    it("resolves a host name, and reports both addresses", function()
      local server = net.listen("localhost:0")
      local client = net.connect("localhost:" .. server.port)
      local accepted = server:accept(5)
      assert.same({ server.address, client.address, client.peer }, { client.peer, accepted.peer, accepted.address })
      assert.equal("connection " .. server.address, tostring(client))
      assert.same({ "10.1.2.3" }, net.resolve("10.1.2.3"))
    end)

    it("serves each connection with an actor, and passes the arguments", function()
      local server = net.listen(0)
      local acceptor = server:serve(echo_lines, "> ")
      local a, b = net.connect(server.port), net.connect(server.port)
      b:write("b\n")
      a:write("a\n")
      assert.same({ "> b", "> a", 2 }, { b:read_line(5), a:read_line(5), #ms.children(acceptor) })
    end)

    it("keeps the handles that a connection's behaviour captures", function()
      local server = net.listen(0)
      server:serve(function(conn) conn:write(server.address) end)
      for _ = 1, 3 do assert.equal(server.address, net.connect(server.port):read_all(5)) end
    end)

    it("delays connections that exceed max_connections", function()
      local server = net.listen(0)
      server:serve { echo_lines, max_connections = 1, name = "echo" }
      local a, b = net.connect(server.port), net.connect(server.port)
      a:write("a\n")
      b:write("b\n")
      assert.same({ "a", "timeout" }, { a:read_line(5), capture_error(b.read_line, b, 0.02).code })
      a:close()
      assert.equal("b", b:read_line(5))
      assert.truthy(ms.lookup("echo"))
    end)

    it("lets the connections finish when their server is closed", function()
      local server = net.listen(0)
      local acceptor = server:serve(echo_lines)
      local conn = net.connect(server.port)
      conn:write("a\n")
      conn:read_line(5)
      server:close()
      conn:write("b\n")
      assert.equal("b", conn:read_line(5))
      conn:close()
      assert.equal("normal", wait_for_exit(acceptor))
    end)

    it("shares the connections among several acceptors", function()
      local server = net.listen(0)
      for i = 1, 3 do
        ms.spawn(function(shared) shared:accept():write(tostring(i)) end, server:share())
      end
      local values = {}
      for i = 1, 3 do values[i] = net.connect(server.port):read_all(5) end
      table.sort(values)
      assert.same({ "1", "2", "3" }, values)
    end)

    it("transfers more data than its buffers hold, intact and in both directions at once", function()
      local server = net.listen(0)
      server:serve(echo)
      local conn, parts = net.connect(server.port), {}
      for i = 1, 2000 do parts[i] = ("%d,"):format(i):rep(900) end
      local data = table.concat(parts)
      ms.spawn(function(shared)
        shared:write(data)
        shared:close_write()
      end, conn:share())
      assert.is_true(conn:read_all(60) == data)
    end)

    it("suspends a writer whose peer does not read, and closes at the write's timeout", function()
      local client, accepted = connect_pair()
      local block, blocks = ("x"):rep(2 ^ 20), 0
      local err = capture_error(function()
        while blocks < 200 do
          client:write(block, 0.05)
          blocks = blocks + 1
        end
      end)
      assert.same({ "timeout", "closed" }, { err.code, capture_error(client.write, client, "x").code })
      -- A graceful close would make a partial write look complete to the peer.
      assert.equal("ECONNRESET", capture_error(accepted.read_all, accepted, 60).errno)
    end)

    it("distinguishes a reset from the end of the stream, also when it arrives with the last data", function()
      local client, accepted = connect_pair()
      client:write("last data\n")
      client:reset()
      assert.equal("last data", accepted:read_line(5))
      assert.same({ "ECONNRESET", "closed" },
        { capture_error(accepted.read, accepted, nil, 5).errno, capture_error(client.read, client).code })
    end)

    it("accepts a port as a string, and an address with surrounding whitespace", function()
      local server = net.listen("0")
      for _, address in ipairs { tostring(server.port), " " .. server.address .. "\r\n" } do
        assert.equal(server.address, net.connect(address).peer)
      end
    end)

    it("fails a write to a closed peer without terminating the process", function()
      local client, accepted = connect_pair()
      accepted:close()
      assert.is_nil(client:read(nil, 5))
      local err = capture_error(function() for _ = 1, 1000 do client:write(("x"):rep(65536)) end end)
      assert.is_true(err.errno == "EPIPE" or err.errno == "ECONNRESET")
    end)

    it("fails a read when another actor closes the connection", function()
      local _, accepted = connect_pair()
      local test_actor = ms.self()
      wait_until_waiting(ms.spawn(function(conn) test_actor:tell("error", capture_error(conn.read, conn)) end,
        accepted:share()), "peer")
      accepted:close()
      accepted:close()
      assert.equal("closed", ms.receive("error", 5).code)
    end)
  end)

  describe(("a connection's owner, on the %s clock,"):format(clock), function()
    suite.use_fresh_system(clock)

    it("is the actor that was spawned with it, used or not", function()
      local client, accepted = connect_pair()
      ms.spawn(function() return type(accepted) and nil end)
      assert.is_nil(client:read(nil, 5))
      suite.assert_contains("handle:share()", capture_error(accepted.read, accepted).message)
    end)

    it("is the receiver of a message, also if the sender has stopped by then", function()
      local client, accepted = connect_pair()
      local receiver = ms.spawn(function()
        ms.receive("go")
        ms.receive("conn"):write("still open")
      end)
      assert.equal("normal", wait_for_exit(ms.spawn(function(conn) receiver:tell("conn", conn) end, accepted)))
      receiver:tell("go")
      assert.equal("still open", client:read_all(5))
    end)

    it("is the actor that receives it in a reply", function()
      local opener = ms.spawn(actors.test_actor)
      local client, accepted = opener:ask("call", connect_pair)
      opener:stop()
      wait_for_exit(opener)
      client:write("x")
      assert.equal("x", accepted:read(1, 5))
    end)

    it("is unchanged by sending a shared handle, until another actor calls own", function()
      local client, accepted = connect_pair()
      wait_for_exit(ms.spawn(function(conn) conn:write("a") end, accepted:share()))
      accepted:write("b")
      ms.spawn(function(conn) conn:own() end, accepted:share())
      assert.equal("ab", client:read_all(5))
      assert.is_true(accepted == accepted:share())
    end)

    for exit_name, finish in pairs({
      ["is killed"] = function(ref) ref:kill() end,
      ["restarts"] = function(ref) ref:tell("fail") end,
    }) do
      it("closes it when it " .. exit_name .. ", after its stop hook", function()
        local client, accepted = connect_pair()
        local owner = ms.spawn(function(conn)
          ms.on_stop(function() pcall(conn.write, conn, "bye") end)
          return { ready = function() end, fail = error }
        end, accepted)
        owner:ask("ready")
        finish(owner)
        assert.equal("bye", client:read_all(5))
      end)
    end

    it("keeps the input that a killed reader was waiting for", function()
      local client, accepted = connect_pair()
      local reader = ms.spawn(function(conn) conn:read_line() end, accepted:share())
      wait_until_waiting(reader, "peer")
      reader:kill()
      wait_for_exit(reader)
      client:write("mine\n")
      assert.equal("mine", accepted:read_line(5))
    end)
  end)

  describe(("a stop, on the %s clock,"):format(clock), function()
    suite.use_fresh_system(clock)

    it("immediately ends the actors that only wait for a peer", function()
      local server = net.listen(0)
      local acceptor = server:serve(function(conn) while conn:read_line(600) do conn:write("ok\n") end end)
      local conn = net.connect(server.port)
      conn:write("\n")
      conn:read_line(5)
      acceptor:tell("unhandled")
      acceptor:stop()
      assert.same({ "normal" }, { wait_for_exit(acceptor), conn:read(nil, 5) })
    end)

    it("ends a handler that reads without a timeout", function()
      local _, accepted = connect_pair()
      local actor = ms.spawn(function(conn) return { listen = function() conn:read() end } end, accepted)
      actor:tell("listen")
      wait_until_waiting(actor, "peer")
      actor:stop()
      assert.equal("normal", wait_for_exit(actor))
    end)

    it("lets a handler finish a read while an ask is pending", function()
      local client, accepted = connect_pair()
      local actor = ms.spawn(function(conn) return { get = function() return conn:read_line() end } end, accepted)
      local future = actor:ask_async("get")
      actor:stop()
      wait_until_waiting(actor, "io")
      client:write("answer\n")
      assert.same({ "answer", "normal" }, { future:await(), wait_for_exit(actor) })
    end)

    it("lets a write finish", function()
      local client, accepted = connect_pair()
      local writer = ms.spawn(function(conn) conn:write(("x"):rep(2 ^ 24)) end, accepted)
      wait_until_waiting(writer, "io")
      writer:stop(60)
      assert.equal(2 ^ 24, #client:read_all(60))
    end)
  end)

  describe(("delivery, on the %s clock,"):format(clock), function()
    suite.use_fresh_system(clock)

    it("sends lines and then the end, with the context", function()
      local client, accepted = connect_pair()
      accepted:deliver { by = "line", tag = "line", context = 7 }
      client:write("a\nb")
      client:close()
      assert.same({ pack("line", "a", 7), pack("line", "b", 7), pack("closed", nil, 7) },
        { pack(ms.receive(nil, 5)), pack(ms.receive(nil, 5)), pack(ms.receive(nil, 5)) })
    end)

    it("keeps a window of messages in the mailbox, and applies backpressure to the peer", function()
      local client, accepted = connect_pair()
      local slow_reader = ms.spawn(function(conn, observer)
        conn:deliver { by = 1000, window = 4 }
        ms.receive("go")
        local total = 0
        return {
          data = function(data) total = total + #data end,
          closed = function(err) observer:tell("total", total, err) end,
        }
      end, accepted, ms.self())
      local writer = ms.spawn(function(conn) conn:write(("x"):rep(2 ^ 24)) end, client)
      while ms.stats(slow_reader).mailbox < 4 do ms.sleep(0.001) end
      wait_until_waiting(writer, "io")
      ms.sleep(0.02)
      assert.same({ 4, "io" }, { ms.stats(slow_reader).mailbox, ms.stats(writer).waiting })
      slow_reader:tell("go")
      assert.same({ 2 ^ 24 }, { ms.receive("total", 60) })
    end)

    it("rejects reads, and ends with an error at a line that exceeds the limit", function()
      local client, accepted = connect_pair()
      accepted:deliver { by = "line", limit = 3 }
      suite.assert_contains("delivers its input as messages already", capture_error(accepted.read, accepted).message)
      client:write("abc\nabcd")
      assert.same({ "abc", "limit" }, { ms.receive("data", 5), ms.receive("closed", 5).code })
    end)

    it("discards the queued messages when the receiver closes the connection", function()
      local client, accepted = connect_pair()
      accepted:deliver { by = 1 }
      client:write("abc")
      assert.equal("a", ms.receive("data", 5))
      accepted:close()
      assert.same({}, actors.drain(0.01))
    end)

    it("notifies the receiver when another actor closes the connection", function()
      local _, accepted = connect_pair()
      accepted:deliver()
      ms.spawn(accepted.close, accepted:share())
      assert.equal("closed", ms.receive("closed", 5).code)
    end)
  end)
end

describe("TCP", function()
  suite.use_fresh_system("virtual")

  it("is a deadlock in a simulation when no actor could ever write", function()
    local _, accepted = connect_pair()
    assert.equal("deadlock", capture_error(accepted.read, accepted).code)
  end)

  it("resolves no other hosts in a simulation", function()
    assert.equal("EAI_NONAME", capture_error(net.resolve, "nowhere.invalid").errno)
  end)

  it("rejects each malformed address, and accepts surrounding whitespace", function()
    for _, address in ipairs({ "", ":1", "a:", "a:1x", "a:-1", "::1:1", "[]:1", "[::1]", "[::1]1", "[a]b]:1" }) do
      suite.assert_contains('the address must be "host:port"', tostring(capture_error(net.listen, address)))
    end
    for _, address in ipairs({ " 0 ", " 127.0.0.1:0\n", "[127.0.0.1]:0" }) do
      assert.matches("^127%.0%.0%.1:%d+$", net.listen(address).address)
    end
  end)

  it("rejects an invalid call and names the cause", function()
    local client = connect_pair()
    local server = net.listen(0)
    for expected, call in pairs({
      ['io.connect: the address must be "host:port"'] = function() net.connect("localhost") end,
      ["io.listen: the port must be a whole number from 0 to 65535"] = function() net.listen("localhost:70000") end,
      ["cannot contain a zero byte"] = function() net.connect("a\0b:1") end,
      ["stream:read: the count must be a whole number"] = function() client:read("*l") end,
      ["stream:read_line must be given a number of seconds"] = function() client:read_line(-1) end,
      ["stream:write: the data must be a string, got a table"] = function() client:write({}) end,
      ["call it with a colon"] = function() client.write("x") end,
      ["did you mean 'window'?"] = function() client:deliver { windw = 1 } end,
      ["did you mean 'line'?"] = function() client:deliver { by = "lines" } end,
      ["the arguments go inside it"] = function() server:serve({ echo }, 1) end,
      ["did you mean 'max_connections'?"] = function() server:serve { echo, max_conections = 1 } end,
    }) do
      suite.assert_contains(expected, capture_error(call))
      suite.assert_contains("tcp_spec.lua", capture_error(call))
    end
  end)
end)
