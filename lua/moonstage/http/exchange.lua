-- One request of `moonstage.http` and its response. The calling actor polls libcurl for its events.
local check = require "moonstage.util.check"
local curl = require "moonstage.curl"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local requests = require "moonstage.http.request"
local wait = require("moonstage.vm.wait").on(curl.wait)

local exchange = {}

---@class moonstage.HttpExchange
---@field request moonstage.HttpRequest
---@field status integer 0 until the headers have arrived.
---@field headers table<string, string|string[]>
---@field package transfer userdata
---@field package chunk? string Body data that has arrived and has not been read yet.
---@field package received_bytes integer Bytes of the response body so far.
---@field package sent_bytes integer Bytes of the request body so far.
---@field package outcome? true|moonstage.Error How the transfer ended. It is reported after `chunk` has been read.
local Exchange = {}
Exchange.__index = Exchange

---@param head string
---@return table<string, string|string[]>
local function parse_head(head)
  local headers = {}
  for name, value in head:gmatch("(%Z*)%z(%Z*)%z") do
    name, value = name:lower(), value:find("^%s*$") and "" or value
    if name == "set-cookie" then -- Cookie values contain commas, so they cannot be joined.
      headers[name] = headers[name] or {}
      table.insert(headers[name], value)
    else
      headers[name] = headers[name] and headers[name] .. ", " .. value or value
    end
  end
  return headers
end

---@param self moonstage.HttpExchange
---@param code string
---@param err string
local function abort_transfer(self, code, err)
  curl.close(self.transfer)
  self.chunk, self.outcome = nil, requests.new_error(self.request, code, err)
end

---Returns the next non-empty chunk from the user's body function, or nil at the end.
---@async
---@param self moonstage.HttpExchange
---@return string?
local function read_request_chunk(self)
  local body, length = self.request.body, self.request.length
  ---@cast body function
  local chunk
  repeat chunk = body() until chunk ~= ""
  if chunk ~= nil then check.type("moonstage.http: the result of the body function", chunk, "string") end
  self.sent_bytes = self.sent_bytes + #(chunk or "")
  if length and (self.sent_bytes > length or not chunk and self.sent_bytes < length) then
    check.fail("moonstage.http: the body function returned %s bytes than the option 'length' (%.0f)",
      chunk and "more" or "fewer", length)
  end
  -- libcurl requests nothing after `length` bytes, so check here that the function has no more
  -- data.
  if chunk and self.sent_bytes == length then read_request_chunk(self) end
  return chunk
end

---Takes the transfer's events, and supplies request body data if libcurl needs it. Returns whether
---there was any event.
---@async
---@param self moonstage.HttpExchange
---@return boolean
local function process_events(self)
  local state, message, chunk, status, head = curl.take_events(self.transfer)
  if state == "not_owner" then
    check.fail("response:read: the response belongs to another actor, or is from before a restart")
  end
  if status ~= 0 then self.status, self.headers = status, parse_head(head) end
  self.chunk, self.received_bytes = chunk ~= "" and chunk or nil, self.received_bytes + #chunk
  if state == "needs_body" then
    local ok, result = pcall(read_request_chunk, self)
    if not ok then
      abort_transfer(self, "closed", "the body function failed")
      error(result, 0)
    end
    curl.send_body(self.transfer, result)
  elseif state then
    curl.close(self.transfer)
    self.outcome = state == "done" or requests.new_error(self.request, state, message)
  end
  return state ~= nil or status ~= 0 or chunk ~= ""
end

---Runs the transfer until `field` is set or the transfer has ended. Returns false if `deadline`
---passes first.
---@async
---@param self moonstage.HttpExchange
---@param field "headers"|"chunk"
---@param deadline number
---@return boolean
local function run_until(self, field, deadline)
  while not (self[field] or self.outcome) do
    local progressed = process_events(self)
    if self[field] or self.outcome then break end
    local time_left = deadline - ms.now()
    if time_left <= 0 then return false end
    if not progressed then
      local ok, err = pcall(wait, self.transfer, time_left)
      if not ok and not (errors.is(err) and err.code == "timeout") then error(err, 0) end
    end
  end
  return true
end

---@param self moonstage.HttpExchange
---@param size number
local function check_size(self, size)
  local max_bytes = self.request.max_body
  if max_bytes and size > max_bytes then
    abort_transfer(self, "too_large", ("the body is larger than max_body, which is %.0f bytes"):format(max_bytes))
  end
end

---@async
---@param self moonstage.HttpExchange
---@param deadline number
---@return string|false|nil chunk False after a timeout, and nil at the end.
local function read_chunk(self, deadline)
  if not run_until(self, "chunk", deadline) then return false end
  check_size(self, self.received_bytes)
  local chunk = self.chunk
  self.chunk = nil
  if not chunk and self.outcome ~= true then errors.raise(self.outcome --[[@as moonstage.Error]]) end
  return chunk
end

---Returns the next chunk of the body, or nil at the end. The transfer continues after a timeout.
---@async
---@param deadline number
---@param seconds number The timeout that `deadline` was computed from, for the error message.
---@return string?
function Exchange:read(deadline, seconds)
  local chunk = read_chunk(self, deadline)
  if chunk ~= false then return chunk end
  errors.raise(requests.new_error(self.request, "timeout", ("no body data arrived within %g s"):format(seconds)))
end

---Returns the whole body. Aborts the transfer if it is not complete at `deadline`.
---@async
---@param deadline number
---@return string
function Exchange:read_all(deadline)
  local chunks = {}
  if self.request.method ~= "HEAD" and self.status ~= 304 then
    check_size(self, tonumber(self.headers["content-length"]) or 0)
  end
  while true do
    local chunk = read_chunk(self, deadline)
    if chunk == nil then return table.concat(chunks) end
    chunks[#chunks + 1] = chunk or nil
    if not self.outcome and ms.now() >= deadline then
      abort_transfer(self, "timeout", ("the body was not complete within %g s"):format(self.request.timeout))
    end
  end
end

function Exchange:close()
  if self.outcome ~= true or self.chunk then abort_transfer(self, "closed", "the response was closed") end
end

---Sends the request, and waits for the response headers.
---@async
---@param request moonstage.HttpRequest
---@param deadline number
---@return moonstage.HttpExchange
function exchange.start(request, deadline)
  local self = setmetatable({ request = request, status = 0, received_bytes = 0, sent_bytes = 0 }, Exchange)
  -- libcurl never requests an empty body, so check here that the function returns none.
  if request.length == 0 then read_request_chunk(self) end
  local transfer, err = curl.start(request)
  if not transfer then check.fail("moonstage.http: %s", err) end
  self.transfer = transfer
  if not run_until(self, "headers", deadline) then
    abort_transfer(self, "timeout", ("no response arrived within %g s"):format(request.timeout))
  end
  if not self.headers then errors.raise(self.outcome --[[@as moonstage.Error]]) end
  return self
end

return exchange
