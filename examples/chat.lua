-- A chat server, with an actor for each connection. Usage: lua examples/chat.lua [ADDRESS]
-- Join it with: nc 127.0.0.1 7000
local ms = require "moonstage"
local net = require "moonstage.io"

local MAX_LINE_BYTES, WRITE_TIMEOUT = 4096, 10

local function room()
  local names = {}
  local function announce(text)
    for member in pairs(names) do member:tell("hear", text) end
  end
  return {
    join = function(member, name)
      names[member] = name
      ms.watch(member)
      announce("* " .. name .. " joined")
    end,
    say = function(member, text) announce(names[member] .. ": " .. text) end,
    -- Arrives however a session ends.
    terminated = function(member)
      local name = names[member]
      names[member] = nil
      announce("* " .. name .. " left")
    end,
  }
end

-- Control characters would be commands to the others' terminals.
local function sanitize(text)
  return (text:gsub("%c", " "):gsub("\194[\128-\159]", " "))
end

local function session(connection, lobby)
  -- The login is sequential code.
  connection:write("Your name?\n", WRITE_TIMEOUT)
  local name = connection:read_line(60, 40)
  if not name then return end
  lobby:tell("join", ms.self(), sanitize(name))

  -- From here on, lines and the room's messages come in any order, so both are delivered as messages.
  connection:deliver { by = "line", tag = "line", limit = MAX_LINE_BYTES }
  return {
    line = function(text) lobby:tell("say", ms.self(), sanitize(text)) end,
    hear = function(text) connection:write(text .. "\n", WRITE_TIMEOUT) end,
    closed = function() ms.stop() end,
  }
end

local server = net.listen(arg[1] or 7000)
-- A client that reads too slowly misses lines, and does not block the others.
server:serve { session, ms.spawn(room), mailbox = { capacity = 1000, overflow = "drop_old" } }
print("listening on " .. server.address)
io.stdout:flush()
ms.wait()
