-- `moonstage.etcd`: a cluster coordinator that uses etcd. See docs/etcd.md.
local check = require "moonstage.util.check"
local requests = require "moonstage.http.request"
local schema = require "moonstage.util.options"
local store = require "moonstage.cluster.store"

local open = require("moonstage.etcd.store").open

---The options of an etcd coordinator.
---@class moonstage.EtcdOptions
---@field endpoints string[]|string Client URLs, such as "https://10.0.0.1:2379".
---@field prefix? string The prefix of this cluster's keys; "/moonstage/" by default.
---@field ttl? integer The TTL of a node's lease; 4 s by default. The other intervals are derived from it.
---@field timeout? number The timeout of one request to one endpoint; a quarter of `ttl` by default.
---@field user? string The etcd user name. Requires `password`.
---@field password? string The password of `user`.
---@field ca_file? string A PEM file with the certificate authorities to trust.
---@field cert_file? string A PEM file with the client certificate.
---@field key_file? string A PEM file with the client certificate's private key.

---Unlike `check.type`, this omits the value from the message, because it may be a password.
---@param name string
---@param value any
local function check_credential(name, value)
  if type(value) ~= "string" then check.fail("%s must be a string, got a %s", name, type(value)) end
end

---@param name string
---@param value any
---@return string prefix Ends with a slash.
local function parse_prefix(name, value)
  check.type(name, value, "string")
  if value == "" then check.fail("%s cannot be empty", name) end
  return value:gsub("/$", "") .. "/"
end

-- `store.coordinator` validates `ttl`.
---@type moonstage.OptionSchema
local OPTIONS = schema.merge(requests.TLS_OPTIONS, {
  endpoints = { check.string_list, default = {} },
  prefix = { parse_prefix, default = "/moonstage/" },
  timeout = check.duration,
  user = { check_credential, requires = "password" },
  password = { check_credential, requires = "user" },
  ttl = "any",
})

---Validates the URLs, and replaces each with its normalized origin.
---@param endpoints string[]
---@param uses_tls boolean
---@return string[]
local function parse_endpoints(endpoints, uses_tls)
  if not endpoints[1] then check.fail('etcd: endpoints needs a URL, such as "http://127.0.0.1:2379"') end
  for i, endpoint in ipairs(endpoints) do
    local name = ("etcd: endpoints[%d]"):format(i)
    local url, origin = requests.parse_url(endpoint)
    if not url then check.fail("%s is not valid: %s", name, origin) end
    if not endpoint:find("^%a+://[^/?#@]+/?$") then check.fail("%s may have only a scheme, host and port", name) end
    if uses_tls and not origin:find("^https:") then check.fail("%s needs https:// to use certificates", name) end
    endpoints[i] = origin
  end
  return endpoints
end

---Returns a value for the `coordinator` option of `ms.cluster.join`.
---@param options moonstage.EtcdOptions
---@return table
local function etcd(options)
  local settings = schema.parse("etcd", options, OPTIONS)
  settings.open = open
  settings.endpoints = parse_endpoints(settings.endpoints, (settings.ca_file or settings.cert_file) ~= nil)
  local coordinator = store.coordinator(settings, "etcd")
  coordinator.timeout = coordinator.timeout or coordinator.ttl / 4
  if coordinator.timeout == 0 or coordinator.timeout > coordinator.ttl / 2 then
    check.fail_mismatch("etcd: timeout", "more than 0 and at most half of ttl", coordinator.timeout)
  end
  return coordinator
end

return etcd
