-- The etcd coordinator's options and its store, without a cluster.
local certificates = require "spec.support.certificates"
local core = require "moonstage.core"
local etcd = require "moonstage.etcd"
local etcd_server = require "spec.support.etcd_server"
local http = require "moonstage.http"
local shell = require "spec.support.shell"
local socket = require "socket"
local suite = require "spec.support.suite"
local web = require "spec.support.web"

local ENTRY = { address = "127.0.0.1:1", ttl = 60 }

local function open_store(options)
  options.ttl = 60
  local coordinator = etcd(options)
  return coordinator.open(coordinator)
end

local function get_read_error(store)
  local ok, err = pcall(store.read, store)
  assert.is_false(ok)
  return err
end

describe("the options of etcd", function()
  it("are checked at the caller's line", function()
    local endpoints = { "http://127.0.0.1:1" }
    for expected, options in pairs {
      ["endpoints needs a URL"] = { endpoints = " " },
      ["endpoints must be a list of strings"] = { endpoints = 2379 },
      ["must start with http:// or https://"] = { endpoints = { "127.0.0.1:1" } },
      ["only a scheme, host and port"] = { endpoints = { "http://me:secret@127.0.0.1:1" } },
      ["needs https:// to use certificates"] = { endpoints = endpoints, ca_file = "ca.pem" },
      ["did you mean 'endpoints'?"] = { endpoint = endpoints },
      ["option 'user' requires 'password'"] = { endpoints = endpoints, user = "me" },
      ["password must be a string, got a number"] = { endpoints = endpoints, user = "me", password = 1234 },
      ["prefix cannot be empty"] = { endpoints = endpoints, prefix = "" },
      ["ttl must be a whole number from 2"] = { endpoints = endpoints, ttl = 1 },
      ["at most half of ttl"] = { endpoints = endpoints, timeout = 3 },
    } do
      local err = select(2, pcall(function() return (etcd(options)) end))
      suite.assert_contains(expected, err)
      suite.assert_contains("etcd_store_spec.lua", err)
    end
  end)

  it("accept the endpoints as one string, as from an environment variable", function()
    assert.same({ "http://127.0.0.1:1", "https://[::1]:2" },
      etcd { endpoints = "HTTP://127.0.0.1:1/, https://[::1]:2\r\n" }.endpoints)
  end)
end)

describe("base64", function()
  it("round-trips any bytes, and rejects invalid input", function()
    assert.equal("Zm9vYg==", core.to_base64("foob"))
    for _, bytes in ipairs { "", "\0", "a\0", "\255\0\0", ("\254x"):rep(1000) } do
      assert.equal(bytes, core.from_base64(core.to_base64(bytes)))
    end
    for _, text in ipairs { "=", "abc", "ab!d" } do assert.has_error(function() core.from_base64(text) end) end
  end)
end)

describe("the store in etcd #slow", function()
  local http_server, servers, prefix = web(), nil, "/spec"
  suite.use_fresh_system("real")
  setup(function() servers = etcd_server() end)
  teardown(function() servers:close() end)
  before_each(function() prefix = prefix .. "+" end)

  local function create_store() return open_store { endpoints = servers.endpoints, prefix = prefix } end

  it("shows every change at the next read, including the replacement of one entry by another", function()
    local reader, writer = create_store(), create_store()
    assert.same({}, reader:read())
    assert.same({}, reader:read())
    local first = writer:register("a1", ENTRY)
    assert.same({ a1 = ENTRY }, reader:read())
    writer:revoke(first)
    local second = writer:register("b2", ENTRY)
    assert.same({ b2 = ENTRY }, reader:read())
    writer:renew(second)
    assert.same({ b2 = ENTRY }, reader:read())
    writer:revoke(second)
    assert.same({}, reader:read())
  end)

  it("keeps all claims equal, and allows a first one again when all are gone", function()
    local store = create_store()
    local a, b, c = store:register("a", ENTRY), store:register("b", ENTRY), store:register("c", ENTRY)
    assert.is_false(store:claim(a, "a", "one", "one"))
    assert.is_true(store:claim(a, "a", "founding a", nil))
    assert.is_true(store:claim(a, "a", "founding a", nil))
    assert.is_false(store:claim(b, "b", "founding b", nil))
    assert.is_true(store:claim(a, "a", "one", "founding a"))
    assert.is_false(store:claim(b, "b", "two", "two"))
    assert.is_true(store:claim(b, "b", "one", "one"))
    store:revoke(a)
    assert.is_false(store:claim(c, "c", "founding c", nil))
    assert.equal("one", store:read().b.claim)
    store:revoke(b)
    assert.is_true(store:claim(c, "c", "founding c", nil))
  end)

  it("cannot renew or claim with a revoked lease", function()
    local store = create_store()
    local lease = store:register("a", ENTRY)
    store:revoke(lease)
    store:revoke(lease)
    store:renew(lease)
    assert.is_false(store:claim(lease, "a", "founding a", nil))
    assert.same({}, store:read())
  end)

  it("isolates clusters whose prefixes overlap", function()
    for _, suffix in ipairs { "0", "-2", "/inner", "/inner/nodes" } do
      local other = open_store { endpoints = servers.endpoints, prefix = prefix .. suffix }
      assert.is_true(other:claim(other:register("a", ENTRY), "a", "theirs", nil))
    end
    local store = create_store()
    assert.same({}, store:read())
    assert.is_true(store:claim(store:register("b", ENTRY), "b", "ours", nil))
  end)

  it("reports a key that another program wrote", function()
    servers:post(1, "kv/put", ('{"key":"%s","value":"AA=="}'):format(core.to_base64(prefix .. "/nodes/ab")))
    suite.assert_contains(prefix .. "/nodes/ab was not written by moonstage", get_read_error(create_store()))
  end)

  it("waits longer after each login that timed out", function()
    local silent = assert(socket.bind("127.0.0.1", 0))
    finally(function() silent:close() end)
    local endpoints = { "http://127.0.0.1:" .. select(2, silent:getsockname()) }
    local store = open_store { endpoints = endpoints, user = "me", password = "secret", timeout = 0.002 }
    for _, seconds in ipairs { "0.008", "0.032" } do
      suite.assert_contains("within " .. seconds .. " s", get_read_error(store))
    end
  end)

  it("skips endpoints that refuse, time out or are not etcd, and then stays on the working one", function()
    local silent = assert(socket.bind("127.0.0.1", 0))
    finally(function() silent:close() end)
    local bad_endpoints = { http_server.absent, "http://127.0.0.1:" .. select(2, silent:getsockname()),
      http_server.plain }
    local err = get_read_error(open_store { endpoints = bad_endpoints, timeout = 0.1 })
    assert.equal("unreachable", err.code)
    for _, endpoint in ipairs(bad_endpoints) do suite.assert_contains(endpoint .. ": ", err) end
    suite.assert_contains("enable-grpc-gateway", err)

    local store = open_store { endpoints = { http_server.absent, http_server.plain, servers.endpoints[1] },
      prefix = prefix }
    local function get_request_counts() return http.get(http_server.plain .. "/progress?of=&id=own").body end
    store:register("a", ENTRY)
    local before = get_request_counts()
    assert.same({ a = ENTRY }, store:read())
    assert.equal(before, get_request_counts())
  end)
end)

describe("etcd with TLS and users #slow", function()
  local certificate_directory, servers, early_store
  suite.use_fresh_system("real")

  local function post_as_root(path, json)
    local token = servers:post(1, "auth/authenticate", '{"name":"root","password":"root"}'):match('"token":"(.-)"')
    suite.assert_contains('"header"', servers:post(1, path, json, token and "-H 'Authorization: " .. token .. "'"))
  end

  local function create_store(overrides)
    local options = {
      endpoints = servers.endpoints, user = "node", password = "open sesame",
      ca_file = certificate_directory .. "/ca.pem", cert_file = certificate_directory .. "/client.pem",
      key_file = certificate_directory .. "/client.key",
    }
    for name, value in pairs(overrides) do options[name] = value or nil end
    return open_store(options)
  end

  setup(function()
    certificate_directory = certificates()
    servers = etcd_server { certificates = certificate_directory }
    post_as_root("auth/user/add", '{"name":"root","password":"root"}')
    post_as_root("auth/role/add", '{"name":"root"}')
    post_as_root("auth/user/grant", '{"user":"root","role":"root"}')
    post_as_root("auth/user/add", '{"name":"node","password":"open sesame"}')
    post_as_root("auth/role/add", '{"name":"nodes"}')
    post_as_root("auth/role/grant", ('{"name":"nodes","perm":{"permType":"READWRITE","key":"%s","range_end":"%s"}}')
      :format(core.to_base64("/moonstage/"), core.to_base64("/moonstage0")))
    post_as_root("auth/user/grant", '{"user":"node","role":"nodes"}')
    early_store = create_store { prefix = "/moonstage/early" }
    early_store:register("a", ENTRY)
    post_as_root("auth/enable", "{}")
  end)

  teardown(function()
    servers:close()
    shell.run("rm -r " .. shell.quote(certificate_directory))
  end)

  it("works with a password from before authentication is switched on", function()
    assert.same({ a = ENTRY }, early_store:read())
  end)

  it("needs access only to the prefix, and logs in again when its token is invalid", function()
    local store = create_store {}
    local lease = store:register("a", ENTRY)
    post_as_root("auth/user/changepw", '{"name":"node","password":"open sesame"}')
    store:renew(lease)
    assert.is_true(store:claim(lease, "a", "one", nil))
    assert.equal("one", store:read().a.claim)
    store:revoke(lease)
    assert.same({}, store:read())
  end)

  it("reports why a request is rejected, and never shows the password", function()
    local err = tostring(get_read_error(create_store { password = "hunter2" }))
    suite.assert_contains("authentication failed", err)
    suite.assert_not_contains("hunter2", err)
    suite.assert_contains("permission denied", get_read_error(create_store { prefix = "/other" }))
    suite.assert_contains("etcdserver: ", get_read_error(create_store { user = false, password = false }))
    suite.assert_contains("certificate", get_read_error(create_store { ca_file = certificate_directory
      .. "/untrusted.pem" }))
    suite.assert_contains(servers.endpoints[1], get_read_error(create_store { cert_file = false, key_file = false }))
  end)
end)
