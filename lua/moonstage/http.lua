-- `moonstage.http`: an HTTP client whose calls suspend only the calling actor.
local check = require "moonstage.util.check"
local exchange = require "moonstage.http.exchange"
local ms = require "moonstage.actor.api"
local requests = require "moonstage.http.request"

local http = {}

local DEFAULT_MAX_BODY_BYTES = 16 * 1024 * 1024

---A complete response. It is plain data, so it can be sent to other actors.
---@class moonstage.HttpResponse
---@field status integer The HTTP status code.
---@field headers table<string, string|string[]> Keyed by lower-case name. Only "set-cookie" is a list.
---@field url string The final URL, after redirects.
---@field body string The whole response body.

---A response whose body has not been read yet. It cannot be sent to another actor.
---@class moonstage.HttpStream
---@field status integer The HTTP status code.
---@field headers table<string, string|string[]> Keyed by lower-case name. Only "set-cookie" is a list.
---@field url string The final URL, after redirects.
---@field package exchange moonstage.HttpExchange
local Stream = {}
Stream.__index = Stream

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= Stream then check.fail("call it with a colon, as in response:%s()", method) end
end

---Returns the next chunk of the body, or nil at its end. It may be called again after a timeout.
---@async
---@param seconds? number The request's `timeout` by default.
---@return string?
function Stream:read(seconds)
  check_self(self, "read")
  if seconds == nil then seconds = self.exchange.request.timeout end
  check.duration("response:read: the timeout", seconds)
  return self.exchange:read(ms.now() + seconds, seconds)
end

---Returns an iterator over the chunks of the body. On Lua 5.4, leaving the loop closes the
---response.
---@return async fun(): string?
---@return nil
---@return nil
---@return moonstage.HttpStream
function Stream:chunks()
  check_self(self, "chunks")
  return function() return self:read() end, nil, nil, self
end

---Cancels the rest of the transfer.
function Stream:close()
  check_self(self, "close")
  self.exchange:close()
end

Stream.__close = Stream.close

---Sends `request` and follows its redirects. Returns the last exchange once its headers have
---arrived.
---@async
---@param request moonstage.HttpRequest
---@param deadline number
---@return moonstage.HttpExchange
local function send_with_redirects(request, deadline)
  local current = exchange.start(request, deadline)
  local location = current.headers["location"] --[[@as string?]]
  if request.redirects == 0 or not (location and requests.is_redirect(current.status)) then return current end
  current:close()
  return send_with_redirects(requests.follow_redirect(request, current.status, location), deadline)
end

---@async
---@param request moonstage.HttpRequest
---@return moonstage.HttpResponse
local function fetch_response(request)
  request.max_body = request.max_body or DEFAULT_MAX_BODY_BYTES
  local deadline = ms.now() + request.timeout
  local final = send_with_redirects(request, deadline)
  return { status = final.status, headers = final.headers, url = final.request.url, body = final:read_all(deadline) }
end

---Sends a request and returns the complete response, whatever its status. Raises only if no
---complete response arrives.
---@async
---@param url string
---@param options? moonstage.HttpOptions
---@return moonstage.HttpResponse
function http.request(url, options)
  return fetch_response(requests.parse("http.request", url, options))
end

---`http.request` with the method GET.
---@async
---@param url string
---@param options? moonstage.HttpOptions
---@return moonstage.HttpResponse
function http.get(url, options)
  return fetch_response(requests.parse("http.get", url, options, "GET"))
end

---`http.request` with the method POST.
---@async
---@param url string
---@param body moonstage.HttpBody
---@param options? moonstage.HttpOptions
---@return moonstage.HttpResponse
function http.post(url, body, options)
  if body == nil then check.fail_mismatch("http.post: the body", "a string or a function", body) end
  return fetch_response(requests.parse("http.post", url, options, "POST", body))
end

---Sends a request and returns once the response headers have arrived. The unread body applies
---backpressure to the server.
---@async
---@param url string
---@param options? moonstage.HttpOptions
---@return moonstage.HttpStream
function http.open(url, options)
  local request = requests.parse("http.open", url, options)
  local final = send_with_redirects(request, ms.now() + request.timeout)
  return setmetatable({ status = final.status, headers = final.headers, url = final.request.url, exchange = final },
    Stream)
end

return http
