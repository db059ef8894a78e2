-- Streams between the nodes of a cluster, with network and node faults.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"

local F, SUM = S.flow(), S.fold(0, streams.add)

---A sink that counts the integers from 1, and raises on one that is out of order.
local IN_ORDER = S.fold(0, function(last, x) return x == last + 1 and x or error("out of order at " .. x) end)

local function make_throttled_source(count)
  return S.range(1, count):throttle(100)
end

---Pipes a stream's result to the script as a message with `tag`.
local function pipe_result(tag, future)
  future:pipe(tag)
end

---Returns the result that was piped with `tag`, or the error's code.
local function receive_result(tag)
  local ok, value = ms.receive(tag, 60)
  assert(ok ~= nil, "the stream neither completed nor failed")
  return ok and (value or "done") or value.code
end

local function export_source(source)
  local ref, done = source:to_ref()
  pipe_result("origin", done)
  return ref
end

local function consume(source, sink)
  pipe_result("reader", source:run(sink))
end

---Relays the messages between the two ends of a link, and drops the one at `lost_index`.
local function lossy_relay(origin, lost_index)
  local count, reader, live_count = 0, nil, 2
  ms.watch(origin)
  return {
    terminated = function()
      live_count = live_count - 1
      ms.after(live_count * 3, "quit")
    end,
    quit = ms.stop,
    ms.otherwise(function(tag, key, verb, sender, ...)
      if sender ~= origin and not reader then ms.watch(sender) end
      count, reader = count + 1, reader or sender
      if count == lost_index then return end
      (sender == origin and reader or origin):tell(tag, key, verb, ms.self(), ...)
    end),
  }
end

describe("a stream between nodes", function()
  labs.close_after_each()

  it("delivers every element through a source ref and a sink ref, over an unreliable network", function()
    local lab = labs.new { nodes = 2 }
    lab:link("a", "b", { delay = 0.02, jitter = 0.02, loss = 0.02 })
    lab:on("b", consume, lab:on("a", export_source, S.range(1, 30000)), IN_ORDER)
    assert.same({ 30000, "done" }, { lab:on("b", receive_result, "reader"), lab:on("a", receive_result, "origin") })

    local sink = lab:on("a", function()
      local ref, result = IN_ORDER:to_ref()
      pipe_result("origin", result)
      return ref
    end)
    lab:on("b", consume, S.range(1, 30000), sink)
    assert.same({ "done", 30000 }, { lab:on("b", receive_result, "reader"), lab:on("a", receive_result, "origin") })
  end)

  it("applies backpressure from a slow sink to an endless source", function()
    local lab = labs.new { nodes = 2 }
    local counter = lab:on("a", streams.spawn_counter)
    lab:on("b", consume, lab:on("a", export_source, streams.count_emitted(counter)), S.foreach(streams.delay(0.1)))
    lab:run(10)
    local produced_count = lab:on("a", function() return counter:ask("get") end)
    assert.is_true(produced_count >= 95 and produced_count <= 103)
  end)

  it("propagates a failure in both directions", function()
    local lab = labs.new { nodes = 2 }
    local failing = F:map(streams.fail_at(500))
    for _, flows in ipairs { { failing, F }, { F, failing } } do
      local ref = lab:on("a", export_source, S.range(1, math.huge):via(flows[1]))
      assert.equal("bad 500", lab:on("b", streams.get_failure, ref:via(flows[2])).error)
      assert.equal("failed", lab:on("a", receive_result, "origin"))
    end
  end)

  for ending, flow in pairs { completes = F, ["is cancelled"] = F:take(5) } do
    it(("ends cleanly on both sides if it %s and its actor stops, with the data delayed"):format(ending), function()
      local lab = labs.new { nodes = 2 }
      for _, slow in ipairs { { "a", "b" }, { "b", "a" } } do
        lab:heal()
        lab:link(slow[1], slow[2], { delay = 0.4, one_way = true })
        local ref = lab:on("a", export_source, S.range(1, 50))
        assert.equal(flow == F and 50 or 5, lab:on("b", function()
          local owner = ms.spawn(actors.test_actor)
          local count = owner:ask_within(60, "call", function() return ref:via(flow):run(IN_ORDER):await() end)
          owner:stop()
          return count
        end))
        assert.equal("done", lab:on("a", receive_result, "origin"))
      end
    end)
  end

  it("completes from its buffer if the origin's node dies after completion", function()
    local lab = labs.new { nodes = 3 }
    lab:on("b", consume, lab:on("c", export_source, S.range(1, 1)), F:map(streams.delay(20)):to(SUM))
    lab:run(1)
    lab:kill("c")
    assert.equal(1, lab:on("b", receive_result, "reader"))
  end)

  for fault, inject_fault in pairs {
    killed = function(lab, node) lab:kill(node) end,
    ["partitioned"] = function(lab, node) lab:partition { node } end,
  } do
    for _, lost in ipairs { "origin", "reader" } do
      it(("fails if the node of its %s is %s"):format(lost, fault), function()
        local lab, nodes = labs.new { nodes = 3 }, { origin = "b", reader = "c" }
        lab:on("c", consume, lab:on("b", export_source, make_throttled_source(1000)), IN_ORDER)
        lab:run(1)
        inject_fault(lab, nodes[lost])
        for side, node in pairs(nodes) do
          if side ~= lost or fault ~= "killed" then assert.equal("unreachable", lab:on(node, receive_result, side)) end
        end
      end)
    end
  end

  it("fails if the origin's process ends gracefully in the middle", function()
    local lab = labs.new { nodes = 3 }
    lab:on("b", consume, lab:on("c", export_source, make_throttled_source(1e5)), IN_ORDER)
    lab:run(1)
    lab:stop("c")
    suite.assert_contains(lab:on("b", receive_result, "reader"), "dead unreachable")
  end)

  it("only stalls during a short break in the network", function()
    local lab = labs.new { nodes = 3 }
    lab:on("c", consume, lab:on("b", export_source, make_throttled_source(100)), IN_ORDER)
    lab:run(0.5)
    lab:partition { "c" }
    lab:run(2)
    lab:heal()
    assert.same({ 100, "done" }, { lab:on("c", receive_result, "reader"), lab:on("b", receive_result, "origin") })
  end)

  it("completes with every element or fails, and never hangs, whichever single message is lost", function()
    local lab, outcomes = labs.new { nodes = 3 }, {}
    for lost = 1, 16 do
      local ref = lab:on("a", export_source, S.range(1, 12))
      local link_spec = ref.parts[1].args[1]
      link_spec.peer = lab:on("b", ms.spawn, lossy_relay, link_spec.peer, lost)
      lab:on("c", consume, ref, IN_ORDER)
      local reader, origin = lab:on("c", receive_result, "reader"), lab:on("a", receive_result, "origin")
      outcomes[reader] = true
      assert.is_true(reader == 12 or origin ~= "done")
    end
    -- Lost demand or a lost close is resent, a lost batch is detected, and a lost open message ends
    -- in `dead`.
    assert.same({ [12] = true, lost = true, dead = true }, outcomes)
  end)

  it("balances over nodes, and fails when one of them is lost", function()
    local lab = labs.new { nodes = 3 }
    local work = F:map(streams.delay(0.1)):map(function(x) return { x, ms.cluster.node() } end)
    local sum, shares = 0, {}
    local balanced = S.range(1, 80):balance(work, { nodes = { "b", "c" }, size = 2 })
    for _, pair in ipairs(lab:on("a", streams.collect, balanced)) do
      sum, shares[pair[2]] = sum + pair[1], (shares[pair[2]] or 0) + 1
    end
    assert.equal(3240, sum)
    assert.is_true(shares.b >= 35 and shares.c >= 35)

    lab:run(1)
    local idle = lab:on("b", ms.stats).actors
    lab:on("a", consume, S.range(1, 1000):balance(work, { nodes = { "b", "c" } }), S.ignore())
    lab:run(1)
    lab:kill("c")
    assert.equal("unreachable", lab:on("a", receive_result, "reader"))
    lab:run(1)
    assert.equal(idle, lab:on("b", ms.stats).actors)
    assert.equal("unreachable", lab:on("a", streams.get_failure, S.range(1, 9):via(work:async { node = "c" })).code)
  end)

  it("runs entirely on another node, and reads a hub there", function()
    local lab = labs.new { nodes = 2 }
    local hub = lab:on("a", S.hub)
    lab:on("b", consume, hub:source(), IN_ORDER)
    lab:on("b", function() S.range(1, 2000):run(hub:sink(), { node = "a" }):await() end)
    assert.equal(2000, lab:on("b", receive_result, "reader"))
  end)

  it("runs between real processes, and fails when one is killed #slow", function()
    local lab = labs.new { nodes = 3, real = true }
    lab:on("b", consume, lab:on("c", export_source, S.range(1, 200000)), IN_ORDER)
    assert.same({ 200000, "done" }, { lab:on("b", receive_result, "reader"), lab:on("c", receive_result, "origin") })
    lab:on("b", consume, lab:on("c", export_source, make_throttled_source(1e6)), IN_ORDER)
    lab:kill("c")
    assert.equal("unreachable", lab:on("b", receive_result, "reader"))
  end)
end)
