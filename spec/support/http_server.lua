-- The HTTP server for the specs. Usage: lua5.4 http_server.lua DIRECTORY, where DIRECTORY comes
-- from certificates.lua. It prints its four ports, and a fifth on which nothing listens.
local pretty = require "pl.pretty"
local socket = require "socket"
local ssl = require "ssl"

local directory = arg[1]
local readers, writers = {}, {}
-- `progress` is the state of the requests with each `?id=`, which /progress reports. `waiters`
-- holds the coroutines that are suspended for each id.
local progress, waiters = setmetatable({}, { __index = function(t, id) t[id] = { count = 0 } return t[id] end }), {}
local connection_count = 0

local function wait_for_socket(client, err)
  (err == "wantwrite" and writers or readers)[client] = coroutine.running()
  coroutine.yield()
end

local function receive(client, pattern)
  local data, err, partial
  repeat
    if err == "timeout" or err == "wantread" or err == "wantwrite" then
      wait_for_socket(client, err)
    elseif err then
      error("closed", 0)
    end
    data, err, partial = client:receive(pattern, partial)
  until data
  return data
end

local function send(client, data)
  local last = 0
  while last < #data do
    local result, err, partial = client:send(data, last + 1)
    last = result or partial
    if err == "timeout" or err == "wantwrite" then
      wait_for_socket(client, "wantwrite")
    elseif err then
      error("closed", 0)
    end
  end
end

local function read_body(client, headers)
  if headers["transfer-encoding"] ~= "chunked" then
    local length = tonumber(headers["content-length"]) or 0
    return length > 0 and receive(client, length) or ""
  end
  local chunks = {}
  repeat
    local size = tonumber(receive(client, "*l"), 16)
    chunks[#chunks + 1] = receive(client, size + 2):sub(1, -3)
  until size == 0
  return table.concat(chunks)
end

local function respond(client, status, body, extra_headers)
  send(client, ("HTTP/1.1 %d X\r\nContent-Length: %d\r\n%s\r\n%s"):format(status, #body, extra_headers or "", body))
end

local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
local function encode_chunk(data) return ("%x\r\n%s\r\n"):format(#data, data) end

local function wait_for_release(id)
  waiters[id] = waiters[id] or {}
  table.insert(waiters[id], (coroutine.running()))
  coroutine.yield()
end

local function release_waiters(id)
  local waiting = waiters[id] or {}
  waiters[id] = nil
  for _, co in ipairs(waiting) do assert(coroutine.resume(co)) end
end

local routes = {}

function routes.echo(client, request)
  request.body = read_body(client, request.headers)
  respond(client, 200, pretty.write(request))
end

function routes.mirror(client, request) respond(client, 200, read_body(client, request.headers)) end

function routes.bytes(client, _, query) respond(client, 200, ("x"):rep(tonumber(query.size))) end

-- Sends `text` verbatim, with each * replaced by `times` copies of `fill`, and closes the
-- connection.
function routes.raw(client, request, query)
  read_body(client, request.headers)
  send(client, (query.text:gsub("%*", (query.fill or ""):rep(tonumber(query.times) or 0))))
  error("closed", 0)
end

function routes.redirect(client, request, query)
  read_body(client, request.headers)
  local hops = tonumber(query.hops)
  local location = hops and (hops > 1 and "redirect?hops=" .. hops - 1 or "echo") or query.to
  respond(client, tonumber(query.status) or 302, "moved", "Location: " .. location .. "\r\n")
end

function routes.silent(client)
  while true do receive(client, 1) end
end

function routes.stalls(client)
  send(client, CHUNKED .. encode_chunk("first"))
  routes.silent(client)
end

function routes.paused(client, _, query)
  send(client, CHUNKED .. encode_chunk("first"))
  wait_for_release(query.id)
  send(client, encode_chunk("second") .. encode_chunk(""))
end

function routes.unread(_, _, query) wait_for_release(query.id) end

function routes.release(client, _, query)
  release_waiters(query.of)
  respond(client, 200, "")
end

-- Responds only when `size` requests are waiting.
function routes.barrier(client, _, query)
  if progress[query.id].count < tonumber(query.size) then wait_for_release(query.id) else release_waiters(query.id) end
  respond(client, 200, "together")
end

function routes.endless(client, _, query)
  local state, chunk = progress[query.id or ""], encode_chunk(("x"):rep(65536))
  send(client, CHUNKED)
  for sent = 0, math.huge do
    state.sent = sent * 65536
    send(client, chunk)
    wait_for_socket(client, "wantwrite")
  end
end

-- Responds with numbered lines, which reveal a lost or repeated chunk, or with zero bytes if
-- `zeros` is set.
function routes.lines(client, request, query)
  local command = (query.zeros and "head -c %d /dev/zero" or "seq %d"):format(tonumber(query.count))
  local is_gzipped = (request.headers["accept-encoding"] or ""):find("gzip")
  local pipe = assert(io.popen(is_gzipped and command .. " | gzip -4" or command))
  local body = pipe:read("a")
  pipe:close()
  respond(client, 200, body, is_gzipped and "Content-Encoding: gzip\r\n")
end

function routes.progress(client, _, query) respond(client, 200, pretty.write(progress[query.of])) end

local function serve(client, last_request)
  connection_count = connection_count + 1
  local connection = connection_count
  while true do
    local method, target = receive(client, "*l"):match("^(%S+) (%S+)")
    local request, query = { method = method, target = target, headers = {}, connection = connection }, {}
    for line in function() return receive(client, "*l"):match(".+") end do
      local name, value = line:match("^([^:]*): ?(.*)$")
      request.headers[name:lower()] = value
    end
    for name, value in target:gmatch("[?&](%w+)=([^&]*)") do
      query[name] = value:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
    end
    last_request.state = progress[query.id or ""]
    last_request.state.count = last_request.state.count + 1
    local route = routes[target:match("/(%w+)%?") or target:match("/(%w+)$")]
    if route then route(client, request, query) else respond(client, 404, "no such page") end
  end
end

local function wrap_tls(client, verify)
  client = assert(ssl.wrap(client, {
    mode = "server", protocol = "any", key = directory .. "/server.key", certificate = directory .. "/server.pem",
    cafile = directory .. "/ca.pem", verify = verify, options = "no_ticket",
  }))
  client:settimeout(0)
  while true do
    local result, err = client:dohandshake()
    if result then return client end
    if err ~= "wantread" and err ~= "wantwrite" then
      client:close()
      return nil
    end
    wait_for_socket(client, err)
  end
end

local function listen(verify)
  local listener = assert(socket.bind("127.0.0.1", 0, 512))
  listener:settimeout(0)
  readers[listener] = coroutine.create(function()
    while true do
      for client in function() return (listener:accept()) end do
        assert(coroutine.resume(coroutine.create(function()
          client:settimeout(0)
          client:setoption("tcp-nodelay", true)
          local stream, last_request = not verify and client or wrap_tls(client, verify), {}
          if not stream then return end
          local _, err = pcall(serve, stream, last_request)
          if err ~= "closed" then io.stderr:write(tostring(err), "\n") end
          if last_request.state then last_request.state.closed = true end
          stream:close()
        end)))
      end
      wait_for_socket(listener)
    end
  end)
  return (select(2, listener:getsockname()))
end

local unused = socket.tcp4()
assert(unused:bind("127.0.0.1", 0))
print(listen(), listen(), listen("none"), listen { "peer", "fail_if_no_peer_cert" }, (select(2, unused:getsockname())))
io.stdout:flush()

local function get_keys(set)
  local list = {}
  for key in pairs(set) do list[#list + 1] = key end
  return list
end

while true do
  local readable, writable = socket.select(get_keys(readers), get_keys(writers))
  for set, ready in pairs { [readers] = readable, [writers] = writable } do
    for _, client in ipairs(ready) do
      local co = set[client]
      set[client] = nil
      assert(coroutine.resume(co))
    end
  end
end
