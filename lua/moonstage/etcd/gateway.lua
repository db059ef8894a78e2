-- A client for etcd's JSON gateway, with authentication and failover between endpoints.
local errors = require "moonstage.util.errors"
local http = require "moonstage.http"
local json = require "moonstage.util.json"

local gateway = {}

---@class moonstage.EtcdGateway
---@field package settings table
---@field package endpoint_index integer The endpoint to try first.
---@field package token? string|false The authentication token, or false while etcd has authentication disabled.
---@field package login_timeout? number
local Gateway = {}
Gateway.__index = Gateway

-- gRPC status codes.
local DEADLINE_EXCEEDED, NOT_FOUND, UNAVAILABLE = 4, 5, 14
local MAX_LOGIN_TIMEOUT_SECONDS = 30

---Sends one request to the current endpoint. On failure, returns nil, a message and a gRPC status code.
---@async
---@param self moonstage.EtcdGateway
---@param path string
---@param request table 64-bit integers are strings, in the reply too.
---@param timeout? number
---@return table? reply Nil if the request refers to a lease that does not exist.
---@return string? err
---@return integer? code
local function post(self, path, request, timeout)
  local settings = self.settings
  local endpoint = settings.endpoints[self.endpoint_index]
  local ok, response = pcall(http.post, endpoint .. "/v3/" .. path, json.encode(request), {
    -- Without the hasleader header, a member that has lost its quorum blocks the request instead of failing it.
    headers = { ["grpc-metadata-hasleader"] = "true", authorization = (self.token or nil) --[[@as string]] },
    timeout = timeout or settings.timeout, redirects = 0,
    ca_file = settings.ca_file, cert_file = settings.cert_file, key_file = settings.key_file,
  })
  if not ok then
    local err = response --[[@as any]]
    if not errors.is(err) then error(err, 0) end
    return nil, (err.message:gsub("^POST ", "")), err.code == "timeout" and DEADLINE_EXCEEDED or UNAVAILABLE
  end
  local is_json, reply = pcall(json.decode, response.body)
  reply = is_json and type(reply) == "table" and reply or {}
  -- A streaming call wraps its reply, and may fail after a status of 200.
  local result = type(reply.result) == "table" and reply.result or reply
  if response.status == 200 and type(result.header) == "table" then return result end
  local failure = type(reply.error) == "table" and reply.error or reply
  local message = type(failure.message) == "string" and failure.message
    or response.status == 404 and "status 404: no JSON gateway at /v3/; set enable-grpc-gateway in etcd's configuration"
    or ("status %d with a body that is not an etcd reply: %s"):format(response.status, response.body)
  return nil, ("%s: %s"):format(endpoint, (message:sub(1, 200):gsub("[^ -~]", " "))), failure.code or failure.grpc_code
end

---Obtains a token. The timeout grows after each expiry: etcd hashes passwords slowly and continues after the client has
---timed out, so nodes that retried with a fixed timeout could overload it indefinitely.
---@async
---@param self moonstage.EtcdGateway
---@return string? err
local function log_in(self)
  local settings = self.settings
  local timeout = self.login_timeout or settings.timeout
  self.token = nil
  local reply, err, code =
    post(self, "auth/authenticate", { name = settings.user, password = settings.password }, timeout)
  self.token = reply and reply.token
  self.login_timeout = code == DEADLINE_EXCEEDED
    and math.max(timeout, math.min(4 * timeout, MAX_LOGIN_TIMEOUT_SECONDS)) or nil
  -- Nodes are configured with passwords before authentication is enabled, and must work in the meantime.
  if not (err and err:find("authentication is not enabled", 1, true)) then return err end
  self.token = false
end

---Like `post`, but if a request with an existing token is rejected, logs in and retries once. A token can expire at any
---time, and the error for that differs between etcd versions.
---@async
---@param self moonstage.EtcdGateway
---@param path string
---@param request table 64-bit integers are strings, in the reply too.
---@return table? reply Nil if the request refers to a lease that does not exist.
---@return string? err
---@return integer? code
local function post_authenticated(self, path, request)
  if self.token ~= nil or not self.settings.user then
    local reply, err, code = post(self, path, request)
    local is_rejected = not (reply or code == DEADLINE_EXCEEDED or code == UNAVAILABLE or code == NOT_FOUND)
    if not (is_rejected and self.settings.user) then return reply, err, code end
  end
  local err = log_in(self)
  if err then return nil, err end
  return post(self, path, request)
end

---Sends a request, trying each endpoint at most once and starting with the last one that responded. Raises
---`unreachable` if all fail. A failed request may still have taken effect.
---@async
---@param path string
---@param request table 64-bit integers are strings, in the reply too.
---@return table? reply Nil if the request refers to a lease that does not exist.
function Gateway:call(path, request)
  local endpoints, error_messages = self.settings.endpoints, {}
  for i = 1, #endpoints do
    local reply, err, code = post_authenticated(self, path, request)
    if reply or code == NOT_FOUND and err and err:find("lease not found", 1, true) then return reply end
    error_messages[i], self.endpoint_index = err, self.endpoint_index % #endpoints + 1
  end
  table.sort(error_messages)
  error(errors.new("unreachable", "etcd cannot be used: " .. table.concat(error_messages, "; ")))
end

---@param settings table
---@return moonstage.EtcdGateway
function gateway.new(settings)
  -- The first login may use a longer timeout, because the node has no lease yet that could expire.
  return setmetatable({ settings = settings, endpoint_index = 1, login_timeout = 4 * settings.timeout }, Gateway)
end

return gateway
