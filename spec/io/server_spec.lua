-- TCP servers under load, and connections that several actors share.
local ms = require "moonstage"
local net = require "moonstage.io"
local piped = require "spec.support.piped"
local suite = require "spec.support.suite"

local ECHO = [[
  local server = sys.listen(0)
  server:serve(function(conn) for line in conn:lines() do conn:write(line .. "\n") end end)
  say(server.port)
  ms.wait()
]]

describe("a server in another process", function()
  suite.use_fresh_system("real")

  it("holds 10,000 connections at once, with an actor at each end of each #slow", function()
    local port, count = tonumber(piped.script(ECHO).stdout:read_line(60)), 10000
    local function client(n)
      local conn = net.connect(port, 120)
      for _, word in ipairs { "first", "second" } do
        conn:write(word .. n .. "\n")
        ms.parent():tell("echo", conn:read_line(120) == word .. n)
        ms.receive("continue")
      end
    end
    for n = 1, count do ms.spawn(client, n) end
    for _ = 1, 2 do
      for _ = 1, count do assert(ms.receive("echo", 120)) end
      assert.equal(count, #ms.children())
      for _, child in ipairs(ms.children()) do child:tell("continue") end
    end
  end)

  it("closes new connections while it has no file descriptors, and then recovers", function()
    local child = piped.script([[
      local server, files = sys.listen(0), {}
      server:serve(function(conn) conn:write("served") end)
      local stdin = sys.stdin()
      sys.run { "prlimit", "--nofile=64", "--pid", tonumber(sys.read_file("/proc/self/stat"):match("%d+")) }
      repeat
        local opened, file = pcall(sys.open, "/dev/null")
        files[#files + 1] = opened and file or nil
      until not opened and file.errno == "EMFILE"
      say(server.port)
      stdin:read_line()
      for _, file in ipairs(files) do file:close() end
      say("freed")
      stdin:read_line()
    ]])
    local port = tonumber(child.stdout:read_line(60))
    assert.equal("", net.connect(port):read_all(60))
    child.stdin:write("\n")
    child.stdout:read_line(60)
    assert.equal("served", net.connect(port):read_all(60))
  end)

  it("examples/chat.lua relays lines as plain text, and disconnects a client whose line is too long", function()
    local chat = piped.lua("examples/chat.lua 127.0.0.1:0 2>/dev/null")
    local address = chat.stdout:read_line(60):match("%S+$")
    local function join(name)
      local conn = net.connect(address)
      conn:write(name .. "\r\n")
      assert.same({ "Your name?", "* " .. name .. " joined" }, { conn:read_line(60), conn:read_line(60) })
      return conn
    end
    local ada, bob = join("ada"), join("bob")
    bob:write("hello\27[2J\n" .. ("x"):rep(5000))
    assert.same({ "* bob joined", "bob: hello [2J", "* bob left" },
      { ada:read_line(60), ada:read_line(60), ada:read_line(60) })
    chat:kill()
    assert.same({ "", 0 }, { ada:read_all(60), chat:wait(60) })
  end)
end)

describe("a connection that many actors use", function()
  suite.use_fresh_system("real")

  it("keeps each write contiguous, and each writer's writes in order", function()
    local server = net.listen(0)
    local client_side, server_side = net.connect(server.port), server:accept(5)
    local function format_line(writer, n)
      return ("%d %d "):format(writer, n) .. tostring(writer):rep(n % 10 == 0 and 300000 or n)
    end
    for writer = 1, 4 do
      ms.spawn(function(conn) for n = 1, 100 do conn:write(format_line(writer, n) .. "\n") end end, client_side:share())
    end
    local counts = { 0, 0, 0, 0 }
    for _ = 1, 400 do
      local actual = server_side:read_line(60)
      local writer = tonumber(actual:sub(1, 1))
      counts[writer] = counts[writer] + 1
      assert(actual == format_line(writer, counts[writer]))
    end
  end)

  it("can be closed during their reads and writes", function()
    local server = net.listen(0)
    local function repeat_until_error(conn, method, argument)
      local _, err = pcall(function() while true do conn[method](conn, argument) end end)
      ms.parent():tell("ended", err.code)
    end
    for _ = 1, 50 do
      local client_side, server_side = net.connect(server.port), server:accept(5)
      for _ = 1, 2 do ms.spawn(repeat_until_error, client_side:share(), "write", "x") end
      ms.spawn(repeat_until_error, client_side:share(), "read")
      server_side:read(10, 60)
      client_side:close()
      for _ = 1, 3 do assert.equal("closed", ms.receive("ended", 60)) end
      server_side:close()
    end
  end)

  it("loses no byte to reads that keep timing out", function()
    local server = net.listen(0)
    local client_side, server_side = net.connect(server.port), server:accept(5)
    ms.spawn(function(conn)
      for n = 1, 200 do
        conn:write(n .. "\n")
        ms.sleep(0.0005)
      end
    end, client_side)
    local expected = 1
    while expected <= 200 do
      local ok, result = pcall(server_side.read_line, server_side, 0)
      assert.equal(ok and tostring(expected) or "timeout", ok and result or result.code)
      expected = expected + (ok and 1 or 0)
    end
  end)
end)
