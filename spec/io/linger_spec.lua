-- A closed connection still delivers the data that was written to it.
local ms = require "moonstage"
local net = require "moonstage.io"
local piped = require "spec.support.piped"
local suite = require "spec.support.suite"

-- More than the client buffers, so that the server's kernel still holds some of it at the close.
local REPLY_SIZE = 512 * 1024

---Reads to the end, and sends a keep-alive before each read. Returns the byte count.
local function read_while_sending(connection)
  local size = 0
  while true do
    pcall(connection.write, connection, "ping\n")
    local chunk = connection:read(16384, 60)
    if not chunk then return size end
    size = size + #chunk
    ms.sleep(0.001)
  end
end

local function wait_until(predicate)
  local deadline = ms.now() + 60
  while not predicate() do
    assert(ms.now() < deadline, "the condition did not hold within 60 s")
    ms.sleep(0.005)
  end
end

describe("a reply to a peer that is still sending", function()
  suite.use_fresh_system("real")

  for name, finish in pairs {
    ["its actor ends"] = function() end,
    ["it is closed"] = function(connection) connection:close() end,
    ["it is half-closed first"] = function(connection) connection:close_write() end,
  } do
    it("arrives whole when " .. name, function()
      local server = net.listen(0)
      server:serve(function(connection)
        connection:write(("x"):rep(REPLY_SIZE))
        finish(connection)
      end)
      assert.equal(REPLY_SIZE, read_while_sending(net.connect(server.port)))
    end)
  end

  for name, ending in pairs {
    ["the script ends"] = "",
    ["the script calls os.exit"] = "os.exit(0)",
    ["an actor calls os.exit"] = "ms.spawn(function() os.exit(0) end) ms.sleep(60)",
  } do
    it("arrives whole when " .. name, function()
      local child = piped.script(([[
        local server = sys.listen(0)
        say(server.port)
        server:accept():write(("x"):rep(%d))
      ]]):format(REPLY_SIZE) .. ending)
      assert.equal(REPLY_SIZE, read_while_sending(net.connect(tonumber(child.stdout:read_line(60)))))
      assert.equal(0, (child:wait(60)))
    end)
  end

  it("does not make a large request fail", function()
    local server = net.listen(0)
    server:serve(function(connection) connection:write("too large") end)
    local connection = net.connect(server.port)
    connection:write(("x"):rep(8 * 2 ^ 20), 60)
    assert.equal("too large", connection:read_all(60))
  end)

  it("does not keep the connection open for an endless sender #slow", function()
    local server = net.listen(0)
    server:serve(function(connection) connection:write("bye") end)
    local connection = net.connect(server.port)
    wait_until(function() return not pcall(connection.write, connection, "ping\n") end)
  end)

  it("does not keep the process alive for a peer that never reads #slow", function()
    local child = piped.script(([[
      local server = sys.listen(0)
      say(server.port)
      server:accept():write(("x"):rep(%d))
    ]]):format(REPLY_SIZE))
    net.connect(tonumber(child.stdout:read_line(60)))
    assert.equal(0, (child:wait(60)))
  end)
end)

describe("an acceptor", function()
  suite.use_fresh_system("virtual")

  it("keeps no message for a connection that has ended", function()
    local server = net.listen(0)
    local acceptor = server:serve(function(connection) connection:read() end)
    local connections = {}
    for index = 1, 50 do connections[index] = net.connect(server.port) end
    ms.sleep(1)
    assert.equal(50, #ms.children(acceptor))
    for _, connection in ipairs(connections) do connection:close() end
    ms.sleep(1)
    assert.same({ 0, 0 }, { #ms.children(acceptor), ms.stats(acceptor).mailbox })
  end)
end)
