-- Runs an etcd cluster on loopback for the specs. scripts/setup installs the executable in build/etcd.
local shell = require "spec.support.shell"
local socket = require "socket"

local TLS_ARGUMENTS = "--client-cert-auth --trusted-ca-file @/ca.pem --cert-file @/server.pem --key-file @/server.key"

local Servers = {}
Servers.__index = Servers

local function find_free_ports(count)
  local sockets, ports = {}, {}
  for index = 1, count do
    sockets[index] = assert(socket.bind("127.0.0.1", 0))
    ports[index] = select(2, sockets[index]:getsockname())
  end
  for _, listener in ipairs(sockets) do listener:close() end
  return ports
end

local function start_member(self, index)
  local tool_directory = shell.quote((os.getenv("MOONSTAGE_BUILD") or "build") .. "/etcd")
  -- The wrapper shell forwards signals, and kills etcd when its input closes, which also happens if this process dies.
  local pipe = assert(io.popen(([[
    exec >>%s/log%d 2>&1; PATH=%s:$PATH
    etcd %s </dev/null &
    while read -r signal && [ "$signal" != KILL ]; do kill -s "$signal" $!; done
    kill -s KILL $!; wait
  ]]):format(shell.quote(self.directory), index, tool_directory, self.arguments[index]), "w"))
  pipe:setvbuf("no")
  self.pipes[index] = pipe
end

---Sends a request to one member with the curl executable. Returns curl's output and exit code.
function Servers:post(index, path, json, options)
  return shell.try_run(("curl -sS --noproxy '*' -m 5 %s %s -d %s %s/v3/%s")
    :format(self.curl_options, options or "", shell.quote(json), self.endpoints[index], path))
end

---Waits until the member can serve a linearizable read.
function Servers:wait_until_ready(index)
  local deadline = socket.gettime() + 30
  while not self:post(index, "kv/range", '{"key":"AA=="}', "-m 1"):find('"header"', 1, true) do
    if socket.gettime() > deadline then
      error("etcd did not come up:\n" .. shell.run("tail -n 20 " .. shell.quote(self.directory) .. "/log*"))
    end
    socket.sleep(0.05)
  end
end

function Servers:pause(index) self.pipes[index]:write("STOP\n") end
function Servers:resume(index) self.pipes[index]:write("CONT\n") end

function Servers:kill(index)
  self.pipes[index]:write("KILL\n")
  self.pipes[index]:close()
  self.pipes[index] = nil
end

---Starts a member again, with its existing data.
Servers.restart = start_member

---@return integer leader
function Servers:find_leader()
  for index in pairs(self.pipes) do
    local status = self:post(index, "maintenance/status", "{}")
    if status:match('"member_id":"(%d+)"') == status:match('"leader":"(%d+)"') then return index end
  end
  error("etcd has no leader")
end

function Servers:close()
  for index in pairs(self.pipes) do self:kill(index) end
  shell.run("rm -rf " .. shell.quote(self.directory))
end

---@param options? { size?: integer, certificates?: string } A directory from certificates.lua enables mutual TLS.
return function(options)
  local size, certificate_directory = options and options.size or 1, options and options.certificates
  local self = setmetatable({
    directory = shell.run("mktemp -d"):match("[^\n]+"), endpoints = {}, arguments = {}, pipes = {},
    curl_options = certificate_directory and ("--cacert @/ca.pem --cert @/client.pem --key @/client.key")
      :gsub("@", certificate_directory) or "",
  }, Servers)
  local tls = certificate_directory and TLS_ARGUMENTS:gsub("@", certificate_directory) or ""
  local ports, peers = find_free_ports(2 * size), {}
  for index = 1, size do peers[index] = ("e%d=http://127.0.0.1:%d"):format(index, ports[size + index]) end
  for index = 1, size do
    local client, peer = ("%s://127.0.0.1:%d"):format(certificate_directory and "https" or "http", ports[index]),
      peers[index]:match("=(.*)")
    self.endpoints[index] = client
    self.arguments[index] = table.concat({
      "--name e" .. index, "--data-dir", shell.quote(self.directory .. "/e" .. index), "--listen-client-urls", client,
      "--advertise-client-urls", client, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
      "--initial-cluster", table.concat(peers, ","), "--heartbeat-interval 40 --election-timeout 400", tls,
    }, " ")
    start_member(self, index)
  end
  local ok, err = pcall(function() for index = 1, size do self:wait_until_ready(index) end end)
  if ok then return self end
  self:close()
  error(err, 0)
end
