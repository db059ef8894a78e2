-- A tell to another node that succeeds is handled: its sender is slowed, or gets `full`.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local note = require("moonstage.lab").note
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local PAYLOAD_BYTES, PAUSE_SECONDS = 20000, 20

---Sleeps in its first handler, and notes each sender's sequence numbers.
local function paused_consumer(topic)
  if topic == "rows" then ms.cluster.subscribe(topic) end
  local has_paused = false
  local function receive_row(sender, sequence)
    if not has_paused then ms.sleep(PAUSE_SECONDS) end
    has_paused = true
    note(sender, sequence)
  end
  return { rows = receive_row }
end

local function declare_entities()
  return ms.cluster.sharded { paused_consumer, name = "consumers", role = "host" }
end

local function declare_singleton()
  return ms.cluster.singleton { paused_consumer, name = "consumer", role = "host" }
end

local function spawn_on_host(spec)
  spec.node = "c"
  return ms.spawn(spec)
end

local function get_sender(ref)
  return function(...) ref:tell(...) end
end

---Each returns, on node a, a function that sends to a paused consumer on node c.
local TARGETS = {
  ["a plain ref"] = function() return get_sender(spawn_on_host { paused_consumer }) end,
  ["a mailbox that rejects"] = function()
    return get_sender(spawn_on_host { paused_consumer, mailbox = { capacity = 10 } })
  end,
  ["an entity"] = function() return get_sender(declare_entities():ref(7)) end,
  ["a singleton"] = function() return get_sender(declare_singleton()) end,
  ["a local router"] = function() return get_sender(ms.spawn(ms.group { spawn_on_host { paused_consumer } })) end,
  ["a broadcast router"] = function()
    return get_sender(ms.spawn(ms.group { spawn_on_host { paused_consumer }, route = "broadcast" }))
  end,
  ["a router on a third node"] = function()
    local router = ms.group { spawn_on_host { paused_consumer } }
    router.node = "b"
    return get_sender(ms.spawn(router))
  end,
  ["a topic"] = function()
    spawn_on_host { paused_consumer, "rows" }
    ms.sleep(1)
    return function(...) ms.cluster.publish(...) end
  end,
}

---Runs the senders to completion. Returns the accepted "sender:sequence" strings, and the number of `full` errors.
local function send_rows(send, sender_count, row_count)
  local futures, accepted, full_count = {}, {}, 0
  for sender = 1, sender_count do
    futures[sender] = ms.spawn(function()
      return { run = function()
        local payload, sequences = ("x"):rep(PAYLOAD_BYTES), {}
        for sequence = 1, row_count do
          local ok, err = pcall(send, "rows", sender, sequence, payload)
          assert(ok or err.code == "full", err)
          sequences[#sequences + 1] = ok and sequence or nil
          ms.sleep(0.001)
        end
        return sequences
      end }
    end):ask_async("run")
  end
  for sender, future in ipairs(futures) do
    accepted[sender] = future:await(1000)
    full_count = full_count + row_count - #accepted[sender]
  end
  return accepted, full_count
end

local function get_handled(lab, sender_count)
  local handled = {}
  for sender = 1, sender_count do handled[sender] = {} end
  for _, event in ipairs(labs.find_events(lab, { kind = "note" })) do
    table.insert(handled[event.values[1]], event.values[2])
  end
  return handled
end

local function start_lab(limits)
  return labs.new {
    nodes = { "a", "b", { name = "c", roles = { "host" } } }, configure = limits or { max_mailbox_bytes = 2 ^ 20 },
    setup = function() declare_entities() declare_singleton() end,
  }
end

describe("tells to a paused receiver on another node", function()
  labs.close_after_each()

  for name, create_sender in pairs(TARGETS) do
    for _, sender_count in ipairs { 1, 20 } do
      it(("are handled or raise full, for %s with %d senders"):format(name, sender_count), function()
        local lab, row_count = start_lab(), 300 / sender_count
        local send = lab:on("a", create_sender)
        local accepted, full_count = lab:on("a", send_rows, send, sender_count, row_count)
        lab:run(PAUSE_SECONDS + 1)
        assert.same(accepted, get_handled(lab, sender_count))
        assert.is_true(full_count > 100)
        assert.equal(0, select(2, lab:on("a", send_rows, send, 1, 5)))
      end)
    end
  end

  it("are handled or raise full when the receiving node exceeds max_node_bytes", function()
    local lab = start_lab { max_node_bytes = 2 ^ 22 }
    local accepted, full_count = lab:on("a", send_rows, lab:on("a", TARGETS["a plain ref"]), 1, 600)
    lab:run(PAUSE_SECONDS + 1)
    assert.same(accepted, get_handled(lab, 1))
    assert.is_true(full_count > 100)
  end)

  it("still reach a topic's other subscribers", function()
    local lab = start_lab()
    local counter = lab:on("c", function()
      return ms.spawn(function()
        ms.cluster.subscribe("rows")
        local count = 0
        return { rows = function() count = count + 1 end, get_count = function() return count end }
      end)
    end)
    assert.is_true(select(2, lab:on("a", send_rows, lab:on("a", TARGETS["a topic"]), 1, 200)) > 0)
    lab:run(1)
    assert.equal(200, lab:ask("c", counter, "get_count"))
  end)

  it("do not affect other receivers on that node", function()
    local lab = start_lab()
    assert.is_true(select(2, lab:on("a", send_rows, lab:on("a", TARGETS["an entity"]), 1, 200)) > 0)
    local send_to_other = lab:on("a", function() return get_sender(declare_entities():ref(8)) end)
    assert.equal(0, select(2, lab:on("a", send_rows, send_to_other, 1, 5)))
  end)
end)

describe("tells to an unreachable node", function()
  labs.close_after_each()

  it("are all handled if it comes back, however many there are", function()
    local lab = labs.new { nodes = 3, setup = nodes.spawn_test_actors }
    local collector = lab:on("a", nodes.find, "c:/user/collector")
    lab:partition { "c" }
    lab:run(4)
    lab:on("a", function()
      ms.spawn(function()
        local payload = ("x"):rep(2 ^ 20)
        for index = 1, 24 do collector:tell("put", index, payload) end
      end)
    end)
    lab:run(0.1)
    lab:heal()
    lab:run(5)
    assert.equal(24, #lab:ask("c", collector, "list"))
  end)
end)

describe("the log", function()
  it("names the receiver that holds a sender, on this node or behind a topic on another", function()
    local result = process.run [[
      local ms, Lab = require "moonstage", require "moonstage.lab"
      local function stuck()
        ms.cluster.subscribe("rows")
        return { rows = function() ms.sleep(5) end }
      end
      local function flood(send)
        for _ = 1, 100 do
          send("rows", ("x"):rep(20000))
          ms.sleep(0.001)
        end
      end
      local lab = Lab.new { nodes = 2, log_level = "warn", sample = false }
      lab:on("b", function() ms.spawn { stuck, name = "remote_consumer" } end)
      lab:run(1)
      lab:on("a", flood, function(...) ms.cluster.publish(...) end)
      lab:on("a", function()
        local consumer = ms.spawn { stuck, name = "local_consumer" }
        flood(function(...) consumer:tell(...) end)
      end)
      lab:close()]]
    suite.assert_contains("backpressure from the mailbox of b:/user/remote_consumer", result.stderr)
    assert.matches("backpressure from the mailbox of %S*/user/local_consumer", result.stderr)
  end)
end)
