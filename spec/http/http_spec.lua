-- The HTTP client, against the server in spec/support/http_server.lua.
local http = require "moonstage.http"
local ms = require "moonstage"
local pretty = require "pl.pretty"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"
local web = require "spec.support.web"

local function escape(text)
  return (text:gsub("%W", function(c) return ("%%%02X"):format(c:byte()) end))
end

local function assert_fails_with(code, f, ...)
  local ok, err = pcall(f, ...)
  assert.is_false(ok)
  assert.equal(code, err.code, tostring(err))
  return err
end

local function make_body_function(...)
  local list = { ... }
  return function() return table.remove(list, 1) end
end

local function make_numbered_lines(count)
  local lines = {}
  for i = 1, count do lines[i] = i .. "\n" end
  return table.concat(lines)
end

describe("moonstage.http", function()
  local server = web()
  suite.use_fresh_system("real")

  local function request_echo(path, options)
    return pretty.read(http.request(server.plain .. path, options).body)
  end

  local function make_raw_url(text, fill, times)
    return ("%s/raw?text=%s&fill=%s&times=%d"):format(server.plain, escape(text), escape(fill or ""), times or 0)
  end

  local function make_redirect_url(base, status, to)
    return ("%s/redirect?status=%d&to=%s"):format(base, status, escape(to))
  end

  local function get_progress(id) return pretty.read(http.get(server.plain .. "/progress?of=" .. id).body) end

  local function await_progress(id, condition)
    local deadline = ms.now() + 20
    while not condition(get_progress(id)) do
      assert(ms.now() < deadline, "the server did not reach the expected state within 20 s")
      ms.sleep(0.002)
    end
  end

  local function await_arrival(id) await_progress(id, function(state) return state.count > 0 end) end
  local function await_disconnect(id) await_progress(id, function(state) return state.closed end) end

  describe("requests", function()
    it("return the status, headers, body and URL, also for a 404", function()
      local url = server.plain .. "/missing"
      assert.same({ status = 404, headers = { ["content-length"] = "12" }, body = "no such page", url = url },
        http.get(url))
    end)

    it("send the method, headers and body, and add no content type", function()
      local received = request_echo("/echo?a=1",
        { method = "patch", body = "abc", headers = { ["X-One"] = "1", empty = "" } })
      assert.same({ "PATCH", "/echo?a=1", "abc" }, { received.method, received.target, received.body })
      assert.same({
        host = server.plain:sub(8), accept = "*/*", ["user-agent"] = "moonstage/" .. ms.version,
        ["content-length"] = "3", ["x-one"] = "1", empty = "",
      }, received.headers)
      assert.equal("0", request_echo("/echo", { method = "POST" }).headers["content-length"])
      assert.is_nil(request_echo("/echo", { method = "DELETE" }).headers["content-length"])
    end)

    it("transfer megabytes of binary data in both directions", function()
      local body = ("\0\255\r\n" .. make_numbered_lines(1000)):rep(2500)
      assert.is_true(body == http.post(server.plain .. "/mirror", body).body)
    end)

    it("join repeated headers, list cookies, and skip interim responses and trailers", function()
      local response = http.get(make_raw_url("HTTP/1.1 103 Early\r\nLink: x\r\n\r\n"
        .. "HTTP/1.1 200 OK\r\nA: 1\r\na:  2 \r\nB:\r\n"
        .. "Set-Cookie: x, y\r\nSet-Cookie: z\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nLate: 1\r\n\r\n"))
      assert.same({ a = "1, 2", b = "", ["set-cookie"] = { "x, y", "z" }, ["transfer-encoding"] = "chunked" },
        response.headers)
      assert.same({ 200, "hi" }, { response.status, response.body })
    end)

    it("expect no body after HEAD, whatever its length", function()
      local response = http.request(make_raw_url("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"),
        { method = "HEAD" })
      assert.same({ "99999999999", "" }, { response.headers["content-length"], response.body })
    end)

    it("reuse a connection", function()
      assert.equal(request_echo("/echo").connection, request_echo("/echo").connection)
    end)

    it("suspend only their actor: a hundred on one VM are in progress at once", function()
      local url = server.plain .. "/barrier?id=hundred&size=100"
      local function fetcher() return { get = function() return http.get(url).body end } end
      local first, futures = ms.spawn(fetcher), {}
      for i = 1, 100 do futures[i] = ms.spawn { fetcher, near = first }:ask_async("get") end
      for i = 1, 100 do assert.equal("together", futures[i]:await(30)) end
    end)

    it("work inside an actor's own coroutine, and raise before sending where Lua cannot yield", function()
      local url = server.plain .. "/bytes?size=3&id=yield"
      local actor = ms.spawn(function()
        return {
          inside = function() return coroutine.wrap(function() return http.get(url).body end)() end,
          callback = function() return select(2, pcall(string.gsub, "a", "a", function() http.get(url) end)) end,
        }
      end)
      suite.assert_contains("cannot wait here", actor:ask("callback"))
      assert.equal("xxx", actor:ask("inside"))
      assert.equal(1, get_progress("yield").count)
    end)

    it("use the proxy option, and ignore the environment's proxy", function()
      local proxied = pretty.read(http.get(server.absent .. "/echo", { proxy = server.plain }).body)
      assert.equal(server.absent .. "/echo", proxied.target)
      local script = ("print(require('moonstage.http').get(%q).body)"):format(server.plain .. "/bytes?size=2")
      assert.equal("xx\n", shell.run(("env -u no_proxy -u NO_PROXY http_proxy=%s %s -e %s")
        :format(server.absent, os.getenv("MOONSTAGE_LUA") or arg[-1], shell.quote(script))))
    end)

    it("are rejected on a virtual clock", function()
      testing.stop()
      testing.start()
      assert.error_matches(function() http.get(server.plain) end, "no network on a virtual clock")
    end)
  end)

  describe("failures", function()
    it("name the server and the caller's line, but no password or query", function()
      local url = server.absent:gsub("//", "//me:hunter2@") .. "/?token=hunter2"
      local err = assert_fails_with("unreachable", function() return (http.get(url)) end)
      suite.assert_contains("GET " .. server.absent .. ": ", err.message)
      suite.assert_contains("http_spec.lua", err.where)
      suite.assert_not_contains("hunter2", tostring(err))
    end)

    it("include a timeout before the headers or in the body, which closes the connection", function()
      suite.assert_contains("no response arrived within 0.05 s",
        assert_fails_with("timeout", http.get, server.plain .. "/silent?id=no_head", { timeout = 0.05 }))
      assert_fails_with("timeout", http.get, server.plain .. "/stalls?id=no_end", { timeout = 0.05 })
      assert_fails_with("timeout", http.get, server.plain .. "/endless", { timeout = 0.05, max_body = math.huge })
      await_disconnect("no_head")
      await_disconnect("no_end")
    end)

    it("include a handshake that exceeds connect_timeout", function()
      local listener = assert(require("socket").bind("127.0.0.1", 0))
      finally(function() listener:close() end)
      local url = "https://127.0.0.1:" .. select(2, listener:getsockname())
      assert_fails_with("timeout", http.get, url, { connect_timeout = 0.05, timeout = math.huge })
    end)

    it("include a response that is truncated, or is not HTTP", function()
      assert_fails_with("closed", http.get, make_raw_url(""))
      assert_fails_with("closed", http.get, make_raw_url("HTTP/1.1 200 OK\r\nA: 1\r\n"))
      assert_fails_with("closed", http.get, make_raw_url("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc"))
      assert_fails_with("closed", http.get,
        make_raw_url("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"))
      assert_fails_with("protocol", http.get, make_raw_url("SSH-2.0-server\r\n"))
      assert_fails_with("protocol", http.get, make_raw_url("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n"))
    end)

    it("include a body that exceeds max_body, whether declared, endless or compressed", function()
      assert.equal(10, #http.get(server.plain .. "/bytes?size=10", { max_body = 10 }).body)
      assert_fails_with("too_large", http.get, server.plain .. "/bytes?size=11", { max_body = 10 })
      assert_fails_with("too_large", http.get, make_raw_url("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"))
      suite.assert_contains("16777216 bytes",
        assert_fails_with("too_large", http.get, server.plain .. "/endless?id=limit"))
      await_disconnect("limit")
      assert_fails_with("too_large", http.get, server.plain .. "/lines?count=20000",
        { compressed = true, max_body = 100000 })
    end)

    it("include too many headers, too long ones, and endless interim responses", function()
      assert_fails_with("too_large", http.get, make_raw_url("HTTP/1.1 200 OK\r\n*\r\n", "A: 1\r\n", 600))
      assert_fails_with("too_large", http.get, make_raw_url("HTTP/1.1 200 OK\r\nA: *\r\n\r\n", "x", 70000))
      assert_fails_with("too_large", http.get, make_raw_url("HTTP/1.1 200 OK\r\nA: *\r\n\r\n", "x", 200000))
      assert_fails_with("too_large", http.get, make_raw_url("*", "HTTP/1.1 100 Continue\r\n\r\n", 600))
    end)

    it("never resend a POST when a reused connection closes, although a GET is resent", function()
      request_echo("/echo")
      assert_fails_with("closed", http.post, make_raw_url("") .. "&id=post", "pay")
      assert.equal(1, get_progress("post").count)
      assert_fails_with("closed", http.get, make_raw_url("") .. "&id=get")
      assert.equal(2, get_progress("get").count)
    end)
  end)

  describe("bad input", function()
    it("is rejected before anything is sent", function()
      local url = server.plain .. "/echo?id=refused"
      for expected, options in pairs {
        ["'X' has a line break"] = { headers = { X = "a\r\nEvil: 1" } },
        ["'Y' has a line break"] = { headers = { Y = "a\nb" } },
        ["'Z' has a line break or another control"] = { headers = { Z = "a\0b" } },
        ["cannot be the name of a header"] = { headers = { ["A: 1\r\nB"] = "2" } },
        ["write headers = { name = value }"] = { headers = { "Accept: text/plain" } },
        ["the header 'N' must be a string"] = { headers = { N = 1 } },
        ["'Content-Length' is derived from the body"] = { headers = { ["Content-Length"] = "0" }, body = "x" },
        ["exceed 64 KiB"] = { headers = { A = ("x"):rep(70000) } },
        ["method must be one word"] = { method = "GET / HTTP/1.1\r\nX:" },
        ["did you mean 'timeout'?"] = { timout = 1 },
        ["takes only named options"] = { "body" },
        ["timeout must be a number of seconds"] = { timeout = -1 },
        ["the body must be a string or a function"] = { body = {} },
        ["a HEAD request has no body"] = { method = "HEAD", body = "x" },
        ["length is only for"] = { body = "x", length = 1 },
        ["'key_file' requires 'cert_file'"] = { key_file = "key" },
        ["ca_file must be a file path"] = { ca_file = "" },
        ["proxy must be like"] = { proxy = "" },
      } do
        local err = select(2, pcall(function() return (http.request(url, options)) end))
        suite.assert_contains(expected, err)
        suite.assert_contains("http_spec.lua", err)
      end
      for expected, invalid_url in pairs {
        ["a control character"] = url .. "\r\nEvil: 1", ["has a control"] = url .. "\0", ["%20"] = url .. " HTTP/1.0",
        ["must start with http"] = "file://" .. server.files .. "/ca.pem", ["http:// or https://"] = url:sub(8),
        ["Port number"] = "http://127.0.0.1:99999/", ["must be a string"] = false,
      } do
        suite.assert_contains(expected, select(2, pcall(http.get, invalid_url)))
      end
      assert.error_matches(function() http.get(url, { body = "x" }) end, "use http.request")
      assert.equal(0, get_progress("refused").count)
    end)
  end)

  describe("redirects", function()
    it("are followed up to the limit, or not at all with 0", function()
      assert.equal(server.plain .. "/echo", http.get(server.plain .. "/redirect?hops=5").url)
      suite.assert_contains("exceeds the limit of 5",
        assert_fails_with("redirect", http.get, server.plain .. "/redirect?hops=6"))
      local response = http.get(server.plain .. "/redirect?hops=1", { redirects = 0 })
      assert.same({ 302, "echo", "moved" }, { response.status, response.headers.location, response.body })
    end)

    it("keep or drop the method and body according to their status", function()
      for _, case in ipairs {
        { 301, "POST", "GET", "" }, { 302, "PUT", "PUT", "x" }, { 303, "DELETE", "GET", "" },
        { 307, "POST", "POST", "x" }, { 308, "PATCH", "PATCH", "x" },
      } do
        local received = request_echo(make_redirect_url("", case[1], "/echo"), { method = case[2], body = "x" })
        assert.same({ case[3], case[4] }, { received.method, received.body })
      end
      assert_fails_with("redirect", http.post, make_redirect_url(server.plain, 307, "/echo"), make_body_function("x"))
    end)

    it("send no credentials to another origin", function()
      local headers = { Cookie = "c", ["X-Api-Key"] = "k", Accept = "text/plain" }
      local function get_received_headers(to)
        local url = make_redirect_url(server.plain:gsub("//", "//me:secret@"), 302, to)
        local received = pretty.read(http.get(url, { headers = headers }).body).headers
        return { received.accept, received.authorization, received.cookie, received["x-api-key"] }
      end
      assert.same({ "text/plain", "Basic bWU6c2VjcmV0", "c", "k" }, get_received_headers("/echo"))
      assert.same({ "text/plain" }, get_received_headers(server.other .. "/echo"))
      assert.same({ "text/plain" }, get_received_headers(server.other:sub(6) .. "/echo"))
    end)

    it("never lead to a file, or from https to http", function()
      assert_fails_with("redirect", http.get,
        make_redirect_url(server.plain, 302, "file://" .. server.files .. "/ca.pem"))
      suite.assert_contains("from https to http",
        assert_fails_with("redirect", http.get, make_redirect_url(server.secure, 302, server.plain),
        { ca_file = server.files .. "/ca.pem" }))
    end)
  end)

  describe("TLS", function()
    local function make_trust_options(name) return { ca_file = ("%s/%s.pem"):format(server.files, name) } end

    it("accepts a server only under its own name and from an authority that is trusted", function()
      local url = server.secure .. "/bytes?size=100000"
      assert.equal(100000, #http.get(url, make_trust_options "ca").body)
      suite.assert_contains("certificate", assert_fails_with("tls", http.get, url))
      assert_fails_with("tls", http.get, url, make_trust_options "untrusted")
      assert_fails_with("tls", http.get, url:gsub("127.0.0.1", "localhost"), make_trust_options "ca")
      suite.assert_contains("missing.pem", assert_fails_with("tls", http.get, url, make_trust_options "missing"))
    end)

    it("presents a client certificate, but not for a request without one or after a redirect elsewhere", function()
      local url, options = server.mutual .. "/bytes?size=1", make_trust_options "ca"
      options.cert_file, options.key_file = server.files .. "/client.pem", server.files .. "/untrusted.key"
      assert_fails_with("tls", http.get, url, options)
      options.key_file = server.files .. "/client.key"
      assert.equal("x", http.get(url, options).body)
      -- In TLS 1.3 the rejection follows the handshake, and the connection may close before it is
      -- read.
      suite.assert_contains(server.mutual, assert_fails_with("closed", http.get, url, make_trust_options "ca"))
      suite.assert_contains(server.mutual,
        assert_fails_with("closed", http.get, make_redirect_url(server.secure, 302, url), options))
    end)
  end)

  describe("a streamed response", function()
    it("returns each chunk as it arrives, and can be read again after a timeout", function()
      local response = http.open(server.plain .. "/paused?id=paused")
      assert.same({ 200, "chunked" }, { response.status, response.headers["transfer-encoding"] })
      assert.equal("first", response:read())
      assert_fails_with("timeout", response.read, response, 0.01)
      assert_fails_with("timeout", response.read, response, 0)
      http.get(server.plain .. "/release?of=paused")
      assert.same({ "second" }, { response:read(), response:read(), response:read() })
    end)

    for _, compressed in ipairs { false, true } do
      it("loses nothing to a slow reader" .. (compressed and ", when it is compressed" or ""), function()
        local response, chunks = http.open(server.plain .. "/lines?count=300000", { compressed = compressed }), {}
        assert.equal(compressed and "gzip" or nil, response.headers["content-encoding"])
        for chunk in response:chunks() do
          chunks[#chunks + 1] = chunk
          ms.sleep(0.01)
        end
        assert.is_true(make_numbered_lines(300000) == table.concat(chunks))
      end)
    end

    it("offers only the encodings whose expansion libcurl can buffer", function()
      assert.equal("gzip, deflate", request_echo("/echo", { compressed = true }).headers["accept-encoding"])
    end)

    it("decompresses a body to a thousand times its size, beyond libcurl's buffer limit", function()
      local size = 0
      for chunk in http.open(server.plain .. "/lines?zeros=1&count=80000000", { compressed = true }):chunks() do
        if size == 0 then ms.sleep(0.01) end
        size = size + #chunk
      end
      assert.equal(80000000, size)
    end)

    it("applies backpressure to the server until it is read", function()
      local response, sent, unchanged_count = http.open(server.plain .. "/endless?id=held"), nil, 0
      await_progress("held", function(state)
        sent, unchanged_count = state.sent, state.sent == sent and unchanged_count + 1 or 0
        assert.is_true(sent < 64e6)
        return unchanged_count == 20
      end)
      local read = 0
      while read <= sent + 1e6 do
        local chunk = response:read()
        assert.is_true(#chunk <= 512 * 1024)
        read = read + #chunk
      end
    end)

    it("returns the data before a truncation, and then raises on every read", function()
      local response = http.open(make_raw_url("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc"))
      assert.equal("abc", response:read())
      assert_fails_with("closed", response.read, response)
      assert_fails_with("closed", response.read, response)
    end)

    it("closes the connection when it is closed or collected", function()
      local response = http.open(server.plain .. "/stalls?id=closed")
      response:close()
      response:close()
      assert_fails_with("closed", response.read, response)
      await_disconnect("closed")
      coroutine.wrap(function() http.open(server.plain .. "/stalls?id=dropped") end)()
      collectgarbage()
      await_disconnect("dropped")
    end)

    it("cannot be sent to another actor", function()
      local response = http.open(server.plain .. "/stalls")
      assert.error_matches(function() ms.self():tell(response) end, "stays with the actor that opened it")
    end)
  end)

  describe("a streamed request", function()
    it("is chunked, or has the length that was given", function()
      local received = request_echo("/echo", { body = make_body_function("a", "", "bc") })
      assert.same({ "POST", "abc", "chunked" },
        { received.method, received.body, received.headers["transfer-encoding"] })
      received = request_echo("/echo", { method = "PUT", body = make_body_function("a", "bc"), length = 3 })
      assert.same({ "PUT", "abc", "3" }, { received.method, received.body, received.headers["content-length"] })
      assert.equal("", request_echo("/echo", { body = make_body_function(), length = 0 }).body)
    end)

    it("can take its body from another response", function()
      local source = http.open(server.plain .. "/lines?count=200000")
      assert.is_true(make_numbered_lines(200000) == http.post(server.other .. "/mirror", (source:chunks())).body)
    end)

    it("is produced no faster than the server reads", function()
      local chunk, produced = ("x"):rep(65536), 0
      assert_fails_with("timeout", http.post, server.plain .. "/unread?id=unread", function()
        produced = produced + #chunk
        assert.is_true(produced < 64e6)
        return chunk
      end, { timeout = 0.2 })
    end)

    it("is aborted if its function raises, or returns the wrong type or length", function()
      local url = server.plain .. "/echo"
      assert.error_matches(function() http.post(url, function() error("no disk") end) end, "no disk")
      assert.error_matches(function() http.post(url, make_body_function(1)) end, "must be a string, got 1")
      assert.error_matches(function() http.post(url, make_body_function("ab"), { length = 3 }) end, "fewer bytes")
      assert.error_matches(function() http.post(url, make_body_function("abc", "d"), { length = 3 }) end, "more bytes")
    end)
  end)

  describe("a transfer", function()
    it("is cancelled when its actor is killed", function()
      local actor = ms.spawn(http.get, server.plain .. "/silent?id=killed")
      await_arrival("killed")
      actor:kill()
      await_disconnect("killed")
    end)

    it("is cancelled when its actor stops or restarts, even if the VM still refers to it", function()
      local function holder()
        return {
          open = function(url) package.loaded.kept_response = http.open(url) end,
          read = function()
            local response = package.loaded.kept_response
            repeat
              local ok, err = pcall(response.read, response)
              if not ok then return err end
            until not err
          end,
          crash = error,
        }
      end
      local actor = ms.spawn(holder)
      actor:ask("open", server.plain .. "/stalls?id=restarted")
      actor:tell("crash")
      await_disconnect("restarted")
      suite.assert_contains("from before a restart", actor:ask("read"))
      actor:ask("open", server.plain .. "/stalls?id=stopped")
      actor:stop()
      await_disconnect("stopped")
    end)

    it("without a timeout does not delay a stop", function()
      local actor = ms.spawn(http.get, server.plain .. "/silent?id=no_timeout", { timeout = math.huge })
      ms.watch(actor)
      await_arrival("no_timeout")
      actor:stop(math.huge)
      assert.equal(actor, (ms.receive("terminated", 20)))
      await_disconnect("no_timeout")
    end)

    it("in an actor is finished after the script's end, while one that is open and unread is dropped", function()
      assert.equal("xxx\n", suite.run_script(([[
        local http = require "moonstage.http"
        unread = http.open(%q)
        ms.spawn(function() print(http.get(%q).body) end)
      ]]):format(server.plain .. "/endless", server.plain .. "/bytes?size=3")).stdout)
    end)
  end)
end)
