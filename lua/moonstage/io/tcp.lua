-- TCP servers and clients.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local handle = require "moonstage.io.handle"
local ms = require "moonstage.actor.api"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local wait = require "moonstage.vm.wait"

local accept, connect = wait.on(core.io_accept), wait.on(core.io_connect)
local listen, resolve = wait.on(core.io_listen), wait.on(core.io_resolve)

local DEFAULT_TIMEOUT_SECONDS, DEFAULT_MAX_CONNECTIONS = 30, 100000

local tcp = {}

---A TCP connection.
---@class moonstage.io.Connection: moonstage.io.Stream
---@field peer string The remote "host:port".
---@field address string The local "host:port".
local Connection = handle.new_class("connection", handle.Stream)
tcp.Connection = Connection

---A listening TCP socket.
---@class moonstage.io.Server: moonstage.io.Handle
---@field address string The "host:port" that it listens on.
---@field port integer The port that it listens on.
local Server = handle.new_class("server")
tcp.Server = Server

---@param id integer
---@param peer string
---@param address string
---@return moonstage.io.Connection
local function new_connection(id, peer, address)
  return setmetatable({ id = id, peer = peer, address = address }, Connection)
end

---@param call_name string
---@param address any
---@param min_port integer
---@return string host
---@return integer port
local function parse_address(call_name, address, min_port)
  local host, port = "127.0.0.1", address
  if type(address) ~= "number" then
    local text = type(address) == "string" and address or ""
    local lone_port = text:match("^%s*(%d+)%s*$")
    host, port = core.io_split_address(lone_port and host .. ":" .. lone_port or text)
    if not host then
      check.fail_mismatch(call_name .. ": the address", '"host:port", "[IPv6 host]:port" or a port', address)
    end
  end
  port = tonumber(port)
  check.integer(call_name .. ": the port", port, min_port, 65535)
  return host, port --[[@as integer]]
end

---Returns the numeric addresses of a host, in order of preference.
---@async
---@param host string
---@param seconds? number 30 by default.
---@return string[]
function tcp.resolve(host, seconds)
  check.type("io.resolve: the host", host, "string")
  if core.io_is_numeric(host) then return { host } end
  return (resolve(host, seconds or DEFAULT_TIMEOUT_SECONDS))
end

---Opens a TCP server.
---@async
---@param address string|integer A port alone is on the loopback address. Port 0 selects a free port.
---@return moonstage.io.Server
function tcp.listen(address)
  local name, port = parse_address("io.listen", address, 0)
  local hosts = tcp.resolve(name)
  local host = hosts[1]
  -- Prefer an IPv4 address, because more clients try a name's IPv4 address than its IPv6 address.
  for i = #hosts, 1, -1 do host = hosts[i]:find(":", 1, true) and host or hosts[i] end
  local id, bound = listen(host, port)
  return setmetatable({ id = id, address = bound, port = tonumber(bound:match("%d+$")) }, Server)
end

---Opens a TCP connection, trying each address of the host in turn.
---@async
---@param address string|integer
---@param seconds? number The total timeout; 30 by default.
---@return moonstage.io.Connection
function tcp.connect(address, seconds)
  local name, port = parse_address("io.connect", address, 1)
  if seconds ~= nil then check.duration("io.connect: the timeout", seconds) end
  local time_left = seconds or DEFAULT_TIMEOUT_SECONDS
  local deadline, hosts = core.now() + time_left, tcp.resolve(name, time_left)
  for i, host in ipairs(hosts) do
    if host ~= name then time_left = math.max(0, deadline - core.now()) end
    if i == #hosts then break end
    -- Divide the remaining time, so that an unresponsive address cannot use all of it.
    local ok, result, peer, local_address = pcall(connect, host, port, time_left / (#hosts - i + 1))
    if ok then return new_connection(result, peer, local_address) end
    if not errors.is(result) then error(result, 0) end
  end
  return new_connection(connect(hosts[#hosts], port, time_left))
end

---Waits for the next connection, and returns it.
---@async
---@param seconds? number
---@return moonstage.io.Connection
function Server:accept(seconds)
  return new_connection(accept(self, seconds))
end

---Returns whether an actor was started for `connection`.
---@param child moonstage.Spec
---@param connection moonstage.io.Connection
---@return boolean
local function start_connection_actor(child, connection)
  child[2] = connection
  local is_started, result = pcall(ms.spawn, child)
  if is_started then
    ms.watch(result)
  else
    connection:close()
    ms.log.error("closed a connection because its actor could not be spawned:", result)
  end
  return is_started
end

---The behaviour behind `Server:serve`. Connections arrive as messages, so that it also consumes
---"terminated" messages while no client connects.
---@package
---@async
---@param server moonstage.io.Server
---@param child moonstage.Spec Index 2 is reserved for the connection.
---@param max_connections integer
function tcp.acceptor(server, child, max_connections)
  core.io_keep_handles() -- Otherwise the first connection's actor would own the handles in `child`, and close them.
  local open_count, is_accept_pending, is_server_closed = 0, false, false
  while not is_server_closed or open_count > 0 do
    if not (is_server_closed or is_accept_pending) and open_count < max_connections then
      core.io_request_connection(server, "accepted")
      is_accept_pending = true
    end
    local tag, succeeded, result, peer, address = ms.receive()
    if tag == "terminated" then
      open_count = open_count - 1
    elseif tag == "accepted" then
      is_accept_pending = false
      if not succeeded then
        if result.code ~= "closed" then error(result, 0) end
        is_server_closed = true
      elseif start_connection_actor(child, new_connection(result, peer, address)) then
        open_count = open_count + 1
      end
    end
  end
end

local SERVE_SCHEMA = spec.build_schema { max_connections = schema.integer(1) }

---Transfers the server to a new child actor, which spawns `behaviour(connection, ...)` for each
---connection.
---@param behaviour function|moonstage.Spec A spec may have `max_connections`. Its `name` names the acceptor.
---@param ... any
---@return moonstage.Ref acceptor
function Server:serve(behaviour, ...)
  if getmetatable(self) ~= Server then check.fail_mismatch("server:serve: its first argument", "a server", self) end
  if type(behaviour) == "table" and select("#", ...) > 0 then
    check.fail("server:serve: with a spec, the arguments go inside it")
  end
  local child_spec = type(behaviour) == "table" and behaviour or compat.pack(behaviour, ...)
  local child = spec.copy("server:serve", child_spec, SERVE_SCHEMA) --[[@as table]]
  local name, max_connections = child.name, child.max_connections or DEFAULT_MAX_CONNECTIONS
  for i = child.n, 2, -1 do child[i + 1] = child[i] end
  child[2], child.n, child.name, child.max_connections = nil, child.n + 1, nil, nil
  -- A restarted actor would find its connection closed.
  child.supervise = child.supervise or "stop"
  return ms.spawn { tcp.acceptor, self, child, max_connections, name = name }
end

return tcp
