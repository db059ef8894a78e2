-- Validates the requests of `moonstage.http`, and builds the request that follows a redirect.
local check = require "moonstage.util.check"
local curl = require "moonstage.curl"
local errors = require "moonstage.util.errors"
local schema = require "moonstage.util.options"

local requests = {}

---A request body: a string, or a function that returns one chunk per call and nil at the end.
---@alias moonstage.HttpBody string|async fun(): string?

---The options of a request.
---@class moonstage.HttpOptions
---@field method? string "GET" by default, or "POST" with a body.
---@field headers? table<string, string> Request headers by name. No content type is added.
---@field body? moonstage.HttpBody The request body.
---@field length? integer The total number of bytes that a body function returns. Without it the body is sent chunked.
---@field timeout? number For the whole request, including redirects; 30 s by default.
---@field connect_timeout? number For the DNS lookup, the connection and the TLS handshake; 10 s by default.
---@field redirects? integer The maximum number to follow; 5 by default. With 0, a redirect is returned.
---@field max_body? number The maximum response body size; 16 MiB by default, and no limit for `http.open`.
---@field compressed? boolean Requests a compressed body, and decompresses it.
---@field ca_file? string A PEM file of the certificate authorities to trust instead of the system's.
---@field cert_file? string A PEM file of the client certificate.
---@field key_file? string A PEM file of the client certificate's key, if that is not in `cert_file`.
---@field proxy? string A proxy URL, such as "http://proxy:3128".

---@class moonstage.HttpRequest: moonstage.HttpOptions
---@field url string
---@field origin string "scheme://host:port". It has no path, query or password, so errors may show it.
---@field method string
---@field headers table<string, string>
---@field timeout number
---@field redirects integer
---@field hops? integer The number of redirects that led to this request.
---@field header_lines string
---@field connect_timeout_ms integer
---@field repeatable boolean

local TOKEN = "^[0-9A-Za-z!#$%%&'*+.^_`|~-]+$"
local CONTROL = "[%z\1-\8\10-\31\127]"
local MAX_URL_BYTES, MAX_HEADER_BYTES, MAX_HEADERS, MAX_METHOD_BYTES = 64 * 1024, 64 * 1024, 500, 40
local IDEMPOTENT_METHODS = { GET = true, HEAD = true, OPTIONS = true, PUT = true, DELETE = true }
local METHODS_WITH_BODY = { POST = true, PUT = true, PATCH = true }
local REDIRECT_STATUSES = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }
local FRAMING_HEADERS = { ["content-length"] = true, ["transfer-encoding"] = true }
-- The headers that a redirect to another origin keeps. Any other header may be a credential.
local CROSS_ORIGIN_HEADERS = {
  ["accept"] = true, ["accept-encoding"] = true, ["accept-language"] = true, ["content-encoding"] = true,
  ["content-type"] = true, ["range"] = true, ["user-agent"] = true,
}

---Returns an error object for `request`. `message` may contain text from the server, so
---non-printable bytes are replaced.
---@param request moonstage.HttpRequest
---@param code string
---@param message string
---@return moonstage.Error
function requests.new_error(request, code, message)
  return errors.new(code, ("%s %s: %s"):format(request.method, request.origin, (message:gsub("[^ -~]", "?"))))
end

---Validates and normalizes `url`, or resolves the relative URL `reference` against it.
---@param url string
---@param reference? string
---@return string? url
---@return string origin_or_error
function requests.parse_url(url, reference)
  local input = reference or url
  if #input > MAX_URL_BYTES then return nil, "it is longer than 64 KiB" end
  if input:find("%c") then return nil, "it has a control character" end
  if not reference and url:find(" ", 1, true) then return nil, "it has a space; encode it as %20" end
  local normalized, scheme, host, port = curl.parse_url(url, reference)
  if normalized and (scheme == "http" or scheme == "https") then
    return normalized, ("%s://%s:%s"):format(scheme, host:lower(), port)
  end
  local is_http = not normalized and (reference or url:lower():find("^https?://"))
  return nil, is_http and scheme or "it must start with http:// or https://"
end

---@param call_name string
---@param headers any
---@return table<string, string>
local function parse_headers(call_name, headers)
  local copy, bytes, count = {}, 0, 0
  for name, value in pairs(headers) do
    if type(name) ~= "string" or not name:find(TOKEN) then
      check.fail("%s: %s cannot be the name of a header; write headers = { name = value }",
        call_name, check.format_value(name))
    end
    check.type(("%s: the header '%s'"):format(call_name, name), value, "string")
    if value:find(CONTROL) then
      check.fail("%s: the header '%s' has a line break or another control character", call_name, name)
    end
    if FRAMING_HEADERS[name:lower()] then
      check.fail("%s: the header '%s' is derived from the body; for a body function, use the option 'length'",
        call_name, name)
    end
    copy[name], bytes, count = value, bytes + #name + #value, count + 1
    if bytes > MAX_HEADER_BYTES or count > MAX_HEADERS then
      check.fail("%s: the headers exceed 64 KiB or 500 lines", call_name)
    end
  end
  return copy
end

---Sets the fields that libcurl needs. In libcurl's syntax, "name:" removes a default header and
---"name;" is an empty value.
---@param request moonstage.HttpRequest
---@return moonstage.HttpRequest
local function set_curl_fields(request)
  local lines, has_header = {}, {}
  for name, value in pairs(request.headers) do
    lines[#lines + 1] = value:find("[^ \t]") and name .. ": " .. value or name .. ";"
    has_header[name:lower()] = true
  end
  table.sort(lines)
  for _, name in ipairs { "content-type", "expect" } do
    if not has_header[name] then lines[#lines + 1] = name .. ":" end
  end
  request.header_lines = table.concat(lines, "\0") .. "\0"
  request.repeatable = IDEMPOTENT_METHODS[request.method] == true and type(request.body) ~= "function"
  return request
end

---@param call_name string
---@param request table
local function check_body(call_name, request)
  local body_type = type(request.body)
  if body_type ~= "nil" and body_type ~= "string" and body_type ~= "function" then
    check.fail_mismatch(call_name .. ": the body", "a string or a function", request.body)
  end
  if request.body and request.method == "HEAD" then check.fail("%s: a HEAD request has no body", call_name) end
  if request.length == nil then return end
  if body_type ~= "function" then check.fail("%s: length is only for a body that is a function", call_name) end
end

---@param name string
---@param path any
local function check_path(name, path)
  if type(path) ~= "string" or path == "" or path:find("%z") then check.fail_mismatch(name, "a file path", path) end
end

---@param name string
---@param proxy any
local function check_proxy(name, proxy)
  check.type(name, proxy, "string")
  if not proxy:find("^%w+://[^%c ]+$") then check.fail("%s must be like http://host:port", name) end
end

---@param name string
---@param method any
local function check_method(name, method)
  if type(method) ~= "string" or #method > MAX_METHOD_BYTES or not method:find(TOKEN) then
    check.fail_mismatch(name, 'one word, such as "PUT"', method)
  end
end

---@param name string
---@param size any
local function check_max_body(name, size)
  if size ~= math.huge then check.integer(name, size, 0, 2 ^ 53) end
end

---The schema of the options that name TLS files.
---@type moonstage.OptionSchema
requests.TLS_OPTIONS = {
  ca_file = check_path, cert_file = check_path, key_file = { check_path, requires = "cert_file" },
}

local OPTIONS = schema.merge(requests.TLS_OPTIONS, {
  method = check_method, headers = "table", body = "any", length = schema.integer(0, 2 ^ 53),
  timeout = { check.duration, default = 30 }, connect_timeout = { check.duration, default = 10 },
  redirects = { schema.integer(0, 100), default = 5 },
  max_body = check_max_body, compressed = "boolean", proxy = check_proxy,
})

---Validates the arguments of a call, and returns the request.
---@param call_name string
---@param url any
---@param options any
---@param method? string The method of `http.get` or `http.post`.
---@param body? any The body argument of `http.post`.
---@return moonstage.HttpRequest
function requests.parse(call_name, url, options, method, body)
  check.type(call_name .. ": the URL", url, "string")
  local request = schema.parse(call_name, options, OPTIONS)
  if method and (request.method ~= nil or request.body ~= nil) then
    check.fail("%s: the options cannot have a method or a body; use http.request", call_name)
  end
  if method then request.method, request.body = method, body end
  request.url, request.origin = requests.parse_url(url)
  if not request.url then check.fail("%s: the URL is not valid: %s", call_name, request.origin) end
  request.method = (request.method or request.body and "POST" or "GET"):upper()
  check_body(call_name, request)
  request.body = request.body or METHODS_WITH_BODY[request.method] and "" or nil
  request.headers = parse_headers(call_name, request.headers or {})
  request.connect_timeout_ms = math.max(1, math.ceil(math.min(request.connect_timeout, 1e6) * 1000))
  return set_curl_fields(request)
end

---@param status integer
---@return boolean
function requests.is_redirect(status)
  return REDIRECT_STATUSES[status] == true
end

---Returns the request that follows a redirect. Raises if the redirect is not allowed.
---@param previous moonstage.HttpRequest
---@param status integer
---@param location string
---@return moonstage.HttpRequest
function requests.follow_redirect(previous, status, location)
  local function reject(reason) errors.raise(requests.new_error(previous, "redirect", "a redirect " .. reason)) end
  local request = {}
  for name, value in pairs(previous) do request[name] = value end
  request.hops = (previous.hops or 0) + 1
  if request.hops > request.redirects then reject(("exceeds the limit of %d"):format(request.redirects)) end
  request.url, request.origin = requests.parse_url(previous.url, location)
  if not request.url then reject("has a location that is not valid: " .. request.origin) end
  if previous.origin:find("^https:") and request.origin:find("^http:") then
    reject("leads from https to " .. request.origin)
  end
  local becomes_get = status == 303 and previous.method ~= "HEAD" or status < 303 and previous.method == "POST"
  if becomes_get then request.method, request.body, request.length = "GET", nil, nil end
  if type(request.body) == "function" then reject("needs the body again, which a body function cannot repeat") end
  local is_same_origin = request.origin == previous.origin
  if not is_same_origin then request.cert_file, request.key_file = nil, nil end
  request.headers = {}
  for name, value in pairs(previous.headers) do
    local lower_name = name:lower()
    if (is_same_origin or CROSS_ORIGIN_HEADERS[lower_name]) and not (becomes_get and lower_name:find("^content%-")) then
      request.headers[name] = value
    end
  end
  return set_curl_fields(request)
end

return requests
