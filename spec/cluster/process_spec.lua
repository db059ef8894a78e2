-- The main scenarios again, on processes, TLS and TCP.
local actors = require "spec.support.actors"
local io = require "moonstage.io"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local relay = require "spec.support.relay"
local scenarios = require "spec.support.scenarios"
local suite = require "spec.support.suite"

local await_convergence, capture_error = labs.await_convergence, actors.capture_error
local ALL = { "a", "b", "c" }

describe("real nodes #slow", function()
  suite.use_fresh_system("real")
  labs.close_after_each()

  it("keep order, run each other's code and supervise across the link", function()
    local lab = labs.new { real = true, nodes = 2, setup = nodes.spawn_test_actors }
    local collector = lab:on("a", nodes.find, "b:/user/collector")
    lab:on("a", nodes.put, collector, 1, 20000)
    assert.same(actors.range(1, 20000), lab:on("a", nodes.ask, collector, "list"))
    assert.same({ "failed", "b", 4 }, lab:on("a", function(n)
      local child = ms.spawn { function()
        return { where = function() return ms.cluster.node(), n end, fail = error }
      end, node = "b" }
      return { capture_error(child.ask, child, "fail").code, child:ask("where") }
    end, 4))
  end)

  it("survive SIGKILL of a peer during a large write, and readmit it on the same port", function()
    local lab = labs.new { real = true, setup = nodes.spawn_test_actors }
    local old = lab:on("a", nodes.watch, "c:/user/test_actor")
    lab:on("a", function()
      ms.spawn(function()
        for _ = 1, 20 do old:tell("call", string.len, ("x"):rep(2 ^ 23)) end
      end)
      old:ask_within(30, "echo")
    end)
    lab:kill("c")
    assert.same({ old, "unreachable" }, { lab:on("a", ms.receive, "terminated", 30) })
    await_convergence(lab, { "a", "b" })
    lab:start("c")
    assert.equal("unreachable", capture_error(lab.on, lab, "a", nodes.ask, old, "echo").code)
    assert.equal(1, lab:on("a", nodes.ask, "c:/user/test_actor", "echo", 1))
  end)

  it("never have two owners through SIGSTOP, a partition and SIGKILL", function() scenarios.run_faults() end)

  it("lose nothing when one joins, one leaves and one gets SIGTERM", function() scenarios.run_graceful_changes() end)

  it("stay reachable while every worker is busy or blocked", function()
    local lab = labs.new { real = true, configure = { threads = 1, max_threads = 1 } }
    local seconds = 1.5 * labs.FAILURE_TIMEOUT
    lab:on("a", function() ms.spawn(function() os.execute("sleep " .. seconds) end) end)
    lab:on("b", function()
      ms.spawn(function()
        local deadline = ms.now() + seconds
        while ms.now() < deadline do end -- luacheck: ignore 563
      end)
    end)
    lab:run(seconds + 0.2)
    await_convergence(lab, ALL)
    labs.assert_undisturbed(lab)
  end)

  local function join_at(lab, name, listen, seeds)
    local options = { name = name, listen = listen, seeds = seeds, secret = lab.secret }
    return lab:on(name, function()
      ms.cluster.join(options)
      return ms.cluster.status().address
    end)
  end

  for _, host in ipairs { "127.0.0.1", "[::1]", "localhost" } do
    local test = pcall(function() io.listen(host .. ":0"):close() end) and it or pending
    test("join on port 0 of " .. host, function()
      local lab = labs.new { real = true, nodes = 2, join = false, setup = nodes.spawn_test_actors }
      local address = join_at(lab, "a", host .. ":0")
      assert.matches(":[1-9]%d*$", address)
      join_at(lab, "b", host .. ":0", { host .. address:match(":%d+$") })
      assert.equal(1, lab:on("a", nodes.ask, "b:/user/test_actor", "echo", 1))
    end)
  end

  ---Starts "c" again behind a relay, which is the address that it advertises.
  local function restart_behind_relay(options, lab_options)
    lab_options = lab_options or {}
    local lab = labs.new {
      real = true, nodes = { "a", "b", { name = "c", join = false } }, setup = nodes.spawn_test_actors,
      patience = lab_options.patience, timeout = lab_options.timeout,
    }
    local public = relay.start(lab:address("c"), options)
    lab:restart("c", { join = { advertise = public, seeds = { lab:address("a"), lab:address("b") } } })
    return lab, public
  end

  it("work through an advertised address, and recover when the node behind it restarts", function()
    local lab, public = restart_behind_relay { silent = true }
    assert.equal(public, lab:on("a", function() return ms.cluster.members()[3].address end))
    assert.equal(1, lab:on("c", nodes.ask, "a:/user/test_actor", "echo", 1))
    local old = lab:on("a", nodes.watch, "c:/user/test_actor")
    lab:on("a", function() old:ask_async("sleep", 60):pipe("answer", 60) end)
    lab:restart("c")
    local ok, problem = lab:on("a", ms.receive, "answer", 30)
    assert.same({ false, "unreachable" }, { ok, problem.code })
    assert.equal(old, lab:on("a", ms.receive, "terminated", 30))
    assert.equal(2, lab:on("a", nodes.ask, "c:/user/test_actor", "echo", 2))
    assert.equal("unreachable", capture_error(lab.on, lab, "a", nodes.ask, old, "echo").code)
  end)

  it("report both addresses when the advertised one is unreachable", function()
    local lab = labs.new { real = true, nodes = { "a", { name = "b", join = false }, { name = "c", join = false } } }
    local options = {
      name = "b", listen = lab:address("b"), advertise = lab:address("c"), seeds = { lab:address("a") },
      secret = lab.secret, timeout = labs.FAILURE_TIMEOUT, patience = labs.FAILURE_TIMEOUT,
    }
    local problem = capture_error(lab.on, lab, "b", function() ms.cluster.join(options) end)
    suite.assert_contains(options.listen, problem)
    suite.assert_contains(options.advertise, problem)
  end)

  -- Each transfer exceeds the 3.5 s after which a silent node is unreachable. MOONSTAGE_LARGE_MESSAGES sends more.
  it("stay reachable while the largest messages cross a slow link, and reject only a larger one", function()
    local max_size, count = 2 ^ 26 - 1024, tonumber(os.getenv("MOONSTAGE_LARGE_MESSAGES") or "") or 1
    local lab = restart_behind_relay({ bytes_per_second = max_size / 4 }, { patience = 5.5, timeout = 600 })
    assert.same({ "full", count * max_size }, { lab:on("a", function()
      local test_actor, text, total = nodes.find("c:/user/test_actor"), ("x"):rep(max_size), 0
      local rejection = capture_error(test_actor.tell, test_actor, "echo", text, ("x"):rep(1024))
      for _ = 1, count do total = total + test_actor:ask_within(50, "call", string.len, text) end
      return rejection.code, total
    end) })
    labs.assert_undisturbed(lab)
  end)
end)

describe("a real node #slow", function()
  local lab
  suite.use_fresh_system("real")
  labs.close_after_each()
  before_each(function()
    lab = labs.new { real = true, nodes = { "a", "b", { name = "c", join = false } }, setup = nodes.spawn_test_actors }
  end)

  local function assert_still_works()
    assert.equal(1, lab:on("b", nodes.ask, "a:/user/test_actor", "echo", 1))
    assert.equal("a b", lab:on("a", nodes.describe_members))
    labs.assert_undisturbed(lab)
  end

  local function assert_dropped(connection)
    local ok, problem = pcall(connection.read_all, connection, 30)
    assert(ok or problem.errno == "ECONNRESET", tostring(problem))
  end

  local function try_join(options)
    options.name, options.timeout = "c", 1
    return capture_error(lab.on, lab, "c", function() ms.cluster.join(options) end)
  end

  it("rejects a wrong secret", function()
    suite.assert_contains("secret", try_join { seeds = { lab:address("a") }, secret = ("wrong"):rep(8) })
    assert_still_works()
  end)

  it("drops a plain TCP client", function()
    for _, bytes in ipairs { "GET / HTTP/1.0\r\n\r\n", ("\255"):rep(4096), "\22\3\1\255\255" .. ("\0"):rep(64) } do
      local connection = io.connect(lab:address("a"))
      connection:write(bytes)
      assert_dropped(connection)
    end
    assert_still_works()
  end)

  it("rejects a TLS peer that lacks the key", function()
    for _, options in ipairs { { "-tls1_3" }, { "-tls1_2" }, { "-tls1_3", "-psk", ("ab"):rep(32) } } do
      local result = io.run { input = "hello\n", timeout = 30,
        "openssl", "s_client", "-connect", lab:address("a"), actors.unpack(options) }
      suite.assert_contains("CONNECTED", result.stdout)
      assert.is_false(result.code == 0)
    end
    assert_still_works()
  end)

  it("drops stalled handshakes, and admits a node meanwhile", function()
    local stalled = {}
    for i = 1, 300 do
      stalled[i] = io.connect(lab:address("a"))
      if i % 2 == 0 then pcall(stalled[i].write, stalled[i], "\22\3\1") end
    end
    assert_still_works()
    lab:restart("c", { join = {} })
    for _, connection in ipairs(stalled) do assert_dropped(connection) end
    await_convergence(lab, ALL)
  end)
end)
