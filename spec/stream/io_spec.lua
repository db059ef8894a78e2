-- Stream sources and sinks for files, TCP, HTTP and resources.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local msio = require "moonstage.io"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"
local tck = require "moonstage.stream.tck"
local testing = require "moonstage.testing"
local web = require "spec.support.web"

local collect, get_failure, range = streams.collect, streams.get_failure, actors.range

local function format_line(x) return x .. "\n" end

local function make_line_source(n)
  return S.range(1, n):map(format_line)
end

---Starts a server, owned by the calling actor, that runs `f(connection)` for each client. Returns
---its address.
local function serve(f)
  local server = msio.listen("127.0.0.1:0")
  server:serve(f)
  return server.address
end

local function verify_source(create, failed)
  local scenarios = tck.publisher { create = create, failed = failed, max_elements = 100, quiet = 0.01, timeout = 30 }
  assert.same({ 22, 0 }, { tck.verify(scenarios) })
end

local function verify_sink(make_sink)
  local scenarios = tck.subscriber {
    create = function() return make_sink():subscriber() end, element = format_line, quiet = 0.01, timeout = 30,
  }
  assert.equal(11, (tck.verify(scenarios)))
end

describe("a stream of a file", function()
  local path
  setup(function()
    testing.start { clock = "real", threads = 2 }
    path = os.tmpname()
  end)
  teardown(function()
    testing.stop()
    os.remove(path)
  end)

  it("is written, appended to and read back by line", function()
    assert.equal(288894, make_line_source(50000):run(S.to_file(path)):await(60))
    S.from { "50001" }:run(S.to_file(path, { append = true })):await(60)
    assert.same(range(1, 50001), collect(S.file_lines(path):map(tonumber)))
    assert.equal(msio.read_file(path), table.concat(collect(S.file(path))))
  end)

  it("does not truncate the file if its source fails at the start, or reads that file", function()
    msio.write_file(path, "original")
    for cause, source in pairs {
      ["no such file"] = S.file(path .. ".absent"), ["must be a string"] = S.range(1, 1),
      ["also reads " .. path] = S.file_lines(path):map(format_line):async(),
    } do
      local future = source:run(S.to_file(path))
      suite.assert_contains(cause, actors.capture_error(future.await, future, 60))
      assert.equal("original", msio.read_file(path))
    end
    local by_another_name = S.file(path):run(S.to_file((path:gsub("/([^/]*)$", "/./%1"))))
    suite.assert_contains("also reads", actors.capture_error(by_another_name.await, by_another_name, 60))
    assert.same({ 0, "" }, { S.empty():run(S.to_file(path)):await(60), msio.read_file(path) })
  end)

  it("fails with the cause", function()
    assert.equal("ENOENT", get_failure(S.file_lines(path .. ".absent")).errno)
    local future = S.empty():run(S.to_file(path .. ".absent/file"))
    assert.equal("ENOENT", actors.capture_error(future.await, future, 60).errno)
    future = S.range(1, 3):run(S.to_file(path))
    suite.assert_contains("S.to_file: an element must be a string", actors.capture_error(future.await, future, 60))
  end)

  it("passes the TCK", function()
    local name = path
    verify_source(function(n)
      make_line_source(n):run(S.to_file(name)):await(60)
      return S.file_lines(name)
    end, function() return S.file_lines(name .. ".absent") end)
    verify_sink(function() return S.to_file(name) end)
  end)
end)

describe("a stream over TCP", function()
  suite.use_fresh_system("real")

  it("reads and writes one connection at once", function()
    local connection = msio.connect(serve(function(client)
      S.tcp(client):lines():map(streams.double):map(math.floor):map(format_line):run(S.to_tcp(client)):await()
    end))
    local sent = make_line_source(20000):run(S.to_tcp(connection))
    assert.equal(20000 * 20001, S.tcp(connection):lines():map(tonumber):run(S.fold(0, streams.add)):await(60))
    assert.equal(108894, sent:await(60))
  end)

  it("closes its own connection when it is cancelled in the middle of a read", function()
    local server = msio.listen("127.0.0.1:0")
    local queue, test_actor = S.queue(), ms.self()
    local future = S.tcp(server.address):merge(queue:source()):take(2)
      :run(S.foreach(function(x) test_actor:tell("got", x) end))
    local connection = server:accept(60)
    connection:write("x")
    assert.equal("x", (ms.receive("got", 60)))
    queue:offer("y")
    future:await(60)
    assert.equal("y", (ms.receive("got", 60)))
    assert.is_nil(connection:read(nil, 60))
  end)

  it("also accepts a port, and the pipes of a child process", function()
    local port = tonumber(serve(function(client) client:write("hello") end):match("%d+$"))
    local cat = msio.spawn { "cat" }
    S.tcp(port):run(S.to_tcp(cat.stdin))
    assert.same({ "hello" }, collect(S.tcp(cat.stdout):lines()))
    cat = msio.spawn { "cat" }
    S.failed("broken"):run(S.to_tcp(cat.stdin))
    assert.equal(0, (cat:wait(60)))
  end)

  it("delivers every byte to a peer whose greeting it never reads", function()
    local server = msio.listen("127.0.0.1:0")
    local sent = S.range(1, 40):map(function() return ("x"):rep(50000) end):run(S.to_tcp(server.address))
    local connection = server:accept(60)
    connection:write("hello\n")
    assert.equal(2e6, #connection:read_all(60))
    connection:close()
    assert.equal(2e6, sent:await(60))
  end)

  it("fails when it cannot connect, or the peer disconnects", function()
    local server = msio.listen("127.0.0.1:0")
    local sent = make_line_source(math.huge):run(S.to_tcp(server.address))
    server:accept(60):close()
    assert.equal("io", actors.capture_error(sent.await, sent, 60).code)
    server:close()
    assert.equal("ECONNREFUSED", get_failure(S.tcp(server.address)).errno)
  end)

  for _, clock in ipairs(suite.CLOCKS) do
    it(("fails its reader when its writer fails or is aborted, on the %s clock"):format(clock), function()
      testing.start { clock = clock, threads = 2 }
      local server = msio.listen(0)
      for _, ending in ipairs { "fail", "stop" } do
        local queue = S.queue()
        queue:source():run(S.to_tcp(server.address))
        local connection = server:accept(60)
        queue:offer("half\n")
        assert.equal("half", connection:read_line(60))
        queue[ending](queue, "broken")
        assert.equal("ECONNRESET", get_failure(S.tcp(connection)).errno)
      end
    end)
  end

  it("passes the TCK", function()
    verify_source(function(n)
      local text = n > 0 and table.concat(range(1, n), "\n") or ""
      return S.tcp(serve(function(client) client:write(text) end)):lines()
    end, function()
      local server = msio.listen("127.0.0.1:0")
      server:close()
      return S.tcp(server.address)
    end)
    verify_sink(function() return S.to_tcp(serve(function(client) pcall(client.read_all, client) end)) end)
  end)

  it("stops producing when the sink on the other side has no demand", function()
    testing.start { threads = 2 }
    local server, counter, probe = msio.listen("127.0.0.1:0"), streams.spawn_counter(), testing.probe()
    streams.count_emitted(counter):map(function() return ("x"):rep(999) .. "\n" end):run(S.to_tcp(server.address))
    S.tcp(server:accept()):lines():subscribe(streams.make_subscriber(probe.ref, 10))
    testing.advance(1)
    local produced_count = counter:ask("get")
    testing.advance(60)
    assert.equal(produced_count, counter:ask("get"))
    assert.is_true(produced_count >= 10 and produced_count < 5000)
  end)
end)

describe("a stream of an HTTP body", function()
  local server = web()
  suite.use_fresh_system("real")

  local function make_raw_url(text)
    return server.plain .. "/raw?text=" .. text:gsub("%W", function(char) return ("%%%02X"):format(char:byte()) end)
  end

  it("delivers every byte, and can be cancelled", function()
    assert.same(range(1, 30000), collect(S.http(server.plain .. "/lines?count=30000"):lines():map(tonumber)))
    assert.equal(3, #collect(S.http(server.plain .. "/endless"):take(3)))
    assert.same({ "first" }, collect(S.http(server.plain .. "/stalls"):take(1)))
  end)

  it("fails on an error status, and on a truncated body", function()
    local err = get_failure(S.http(make_raw_url("HTTP/1.1 404 X\r\nContent-Length: 2\r\n\r\nno")))
    assert.same({ "status", 404 }, { err.code, err.status })
    assert.equal("closed", get_failure(S.http(make_raw_url("HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\nshort"))).code)
  end)

  it("passes the TCK", function()
    local plain, absent = server.plain, server.absent
    verify_source(function(n) return S.http(plain .. "/lines?count=" .. n):lines() end,
      function() return S.http(absent) end)
  end)
end)

describe("a slow resource sink", function()
  suite.use_fresh_system("virtual")

  it("requests little more than it is about to write", function()
    local max_wait = S.range(1, 500):map(function() return ms.now() end):run(S.to_resource {
      open = function() return { max_seconds = 0 } end,
      write = function(waits, taken_at)
        waits.max_seconds = math.max(waits.max_seconds, ms.now() - taken_at)
        ms.sleep(0.01)
      end,
      close = function(waits) return waits.max_seconds end,
    }):await(60)
    assert.is_true(max_wait < 0.15, max_wait)
  end)
end)
