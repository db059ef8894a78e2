local actors = require "spec.support.actors"
local Lab = require "moonstage.lab"
local ms = require "moonstage"
local random = require "spec.support.random"
local services = require "spec.support.services"
local suite = require "spec.support.suite"
local versioned_map = require "moonstage.cluster.replication.versioned_map"

local function publish(topic, first, last)
  for i = first, last or first do ms.cluster.publish(topic, i) end
end

describe("topics across a cluster", function()
  local lab
  before_each(function() lab = Lab.new { nodes = 3, log_level = "off" } end)
  after_each(function() lab:close() end)

  local function got(node)
    lab:run(0.5)
    return lab:on(node, services.get_received)
  end

  it("start no actor until they are used", function()
    lab:on("a", services.listen, "news")
    lab:on("b", publish, "news", 1)
    assert.is_nil(lab:on("c", ms.lookup, "/system/topics"))
  end)

  it("reach the subscribers on every node in order, from a node's first message on", function()
    for _, node in ipairs { "a", "b", "c" } do lab:on(node, services.listen, "news") end
    lab:on("a", publish, "news", 1, 500)
    for _, node in ipairs { "a", "b", "c" } do assert.same(actors.range(1, 500), got(node)) end
  end)

  it("are transmitted once to each node with subscribers, and not to others", function()
    lab:on("b", function()
      for _ = 1, 20 do ms.spawn(services.listener, "news"):ask("$received") end
      services.listen("news")
    end)
    lab:on("c", services.listen, "weather")
    lab:on("a", publish, "news", 0)
    lab:run(1)
    local to_b, to_c = lab:on("a", services.count_sent_to, "b"), lab:on("a", services.count_sent_to, "c")
    lab:on("a", publish, "news", 1, 100)
    assert.same(actors.range(0, 100), got("b"))
    assert.equal(100, lab:on("a", services.count_sent_to, "b") - to_b)
    assert.equal(0, lab:on("a", services.count_sent_to, "c") - to_c)
  end)

  it("send nothing while nothing changes", function()
    lab:on("b", services.listen, "news")
    lab:on("a", publish, "news", 1)
    lab:run(5)
    local before = lab:on("b", services.count_sent_to, "a")
    lab:run(60)
    assert.equal(before, lab:on("b", services.count_sent_to, "a"))
  end)

  ---Starts /user/NAME, which takes 10 ms for each message and counts them.
  local function subscribe_slowly(name, mailbox)
    ms.spawn({ name = name, mailbox = mailbox, function()
      local count, max_size = 0, 0
      ms.cluster.subscribe("bulk")
      return {
        bulk = function(i)
          count, max_size = count + (i == count + 1 and 1 or 0), math.max(max_size, ms.stats(ms.self()).mailbox)
          ms.sleep(0.01)
        end,
        counts = function() return count, max_size end,
      }
    end }):ask("counts")
    ms.cluster.sync()
  end

  local function publish_bulk(count, size)
    ms.spawn { name = "bulk", function()
      for i = 1, count do
        ms.cluster.publish("bulk", i, ("x"):rep(size))
        if i % 10 == 0 then ms.sleep(0.001) end
      end
    end }
  end

  local function await_bulk(name, count)
    lab:await(function() return not lab:on("a", ms.lookup, "/user/bulk") end)
    lab:run(1)
    local handled, max_size = lab:on("b", function() return ms.lookup("/user/" .. name):ask_within(60, "counts") end)
    assert.equal(count, handled)
    return max_size
  end

  it("apply backpressure only to the publishers of a topic with a slow subscriber", function()
    lab:on("b", services.listen, "news")
    lab:on("b", subscribe_slowly, "slow")
    lab:on("a", publish_bulk, 1000, 10000)
    for i = 1, 5 do
      lab:run(0.7)
      lab:on(i % 2 == 0 and "c" or "a", publish, "news", i)
      lab:run(0.05)
      assert.same(actors.range(1, i), lab:on("b", services.get_received))
    end
    assert.is_true(await_bulk("slow", 1000) < 200)
  end)

  it("lose nothing for a subscriber whose full mailbox makes senders wait", function()
    lab:on("b", subscribe_slowly, "bounded", { capacity = 5, overflow = "wait" })
    lab:on("a", publish_bulk, 300, 1)
    assert.is_true(await_bulk("bounded", 300) < 100)
  end)

  it("lose nothing when more is in flight than the node could buffer for each slow subscriber", function()
    lab:close()
    lab = Lab.new { nodes = 2, log_level = "off", configure = { max_node_bytes = 2 ^ 25 } }
    for i = 1, 20 do lab:on("b", subscribe_slowly, "slow" .. i) end
    lab:link("b", "a", { delay = 0.025, one_way = true })
    lab:on("a", publish_bulk, 600, 10000)
    for i = 1, 20 do await_bulk("slow" .. i, 600) end
  end)

  it("transmit refs and functions", function()
    lab:on("b", services.listen, "news")
    lab:on("a", function() ms.cluster.publish("news", { ms.self(), function(n) return n + 1 end }) end)
    lab:run(1)
    lab:on("b", function()
      local value = services.get_received()[1]
      value[1]:tell("result", value[2](41))
    end)
    assert.equal(42, lab:on("a", ms.receive, "result", 1))
  end)

  it("are separate from the local event stream", function()
    assert.same({ { "news", "here" }, { "weather", "everywhere" } }, lab:on("a", function()
      ms.subscribe("news")
      ms.cluster.subscribe("weather")
      ms.publish("news", "here")
      ms.publish("weather", "here")
      ms.cluster.publish("news", "everywhere")
      ms.cluster.publish("weather", "everywhere")
      return actors.drain(1)
    end))
  end)

  for ending, finish in pairs {
    unsubscribes = function(ref) ref:ask("$call", ms.cluster.unsubscribe, "news") end,
    stops = function(ref) ref:stop() end,
    restarts = function(ref) ref:tell("$call", error) end,
  } do
    it("are no longer sent to a node whose last subscriber " .. ending, function()
      lab:on("b", function()
        services.listen()
        ms.lookup("/user/listener"):ask("$call", ms.cluster.subscribe, "news")
      end)
      lab:on("a", publish, "news", 1)
      assert.same({ 1 }, got("b"))
      lab:on("b", function() finish(ms.lookup("/user/listener")) end)
      lab:run(1)
      local before = lab:on("a", services.count_sent_to, "b")
      lab:on("a", publish, "news", 2)
      lab:run(1)
      assert.equal(before, lab:on("a", services.count_sent_to, "b"))
    end)
  end

  it("reach a node that joins later, and come from it", function()
    lab:on("a", services.listen, "news")
    lab:on("a", publish, "news", 1)
    lab:start("d")
    lab:on("d", services.listen, "news")
    lab:on("a", publish, "news", 2)
    lab:run(1)
    lab:on("d", publish, "news", 3)
    assert.same({ 1, 2, 3 }, got("a"))
    assert.same({ 2, 3 }, got("d"))
  end)

  it("learn of a subscription that was made during a short partition", function()
    lab:on("a", publish, "news", 1)
    lab:partition { "b" }
    lab:on("b", function() ms.spawn { services.listener, "news", name = "listener" } end)
    lab:run(2)
    lab:heal()
    lab:run(3)
    lab:on("a", publish, "news", 2)
    assert.same({ 2 }, got("b"))
  end)

  it("work in both directions after a node has been removed and has rejoined", function()
    for _, node in ipairs { "a", "c" } do
      lab:on(node, services.listen, "news")
      lab:on(node, publish, "other", 0)
    end
    services.rejoin(lab, "c")
    lab:on("a", publish, "news", 1)
    lab:run(1)
    lab:on("c", publish, "news", 2)
    assert.same({ 1, 2 }, got("a"))
    assert.same({ 1, 2 }, got("c"))
  end)

  it("delay a first publisher only briefly when a node does not respond", function()
    lab:on("b", services.listen, "news")
    lab:pause("c")
    local start = lab:now()
    lab:on("a", publish, "news", 1)
    assert.is_true(lab:now() - start < 2.5)
    assert.same({ 1 }, got("b"))
  end)

  it("make ms.cluster.sync time out while a reachable node does not respond", function()
    lab:pause("c")
    local err = lab:on("a", function()
      ms.cluster.subscribe("news")
      return actors.capture_error(ms.cluster.sync, 1)
    end)
    assert.equal("timeout", err.code)
  end)

  it("replicate thousands of subscriptions in few messages", function()
    lab:on("a", publish, "first", 0)
    local before = lab:on("b", services.count_sent_to, "a")
    lab:on("b", function()
      services.listen()
      ms.lookup("/user/listener"):ask("$call", function()
        for i = 1, 5000 do ms.cluster.subscribe("topic " .. i) end
      end)
      ms.cluster.sync()
    end)
    assert.is_true(lab:on("b", services.count_sent_to, "a") - before < 100)
    lab:on("a", function()
      for i = 1, 5000 do ms.cluster.publish("topic " .. i, i) end
    end)
    assert.same(actors.range(1, 5000), got("b"))
  end)

  it("reject an observer node, whose subscriptions no member would receive", function()
    lab:close()
    lab = Lab.new { nodes = 2, join = false, log_level = "off" }
    local address = lab:address("a")
    lab:on("a", ms.cluster.join, { name = "a", listen = address, secret = lab.secret })
    lab:on("b", ms.cluster.join, { observer = true, seeds = { address }, secret = lab.secret })
    suite.assert_contains("an observer is not a member", lab:on("b", actors.capture_error, ms.cluster.publish, "news"))
  end)

  it("reject a topic that is not a string or is too long", function()
    suite.assert_contains("topic must be a string", lab:on("a", actors.capture_error, ms.cluster.publish, 1))
    suite.assert_contains("at most 1024 bytes",
      lab:on("a", actors.capture_error, ms.cluster.subscribe, ("x"):rep(1025)))
  end)
end)

describe("topics in a process that is in no cluster", function()
  suite.use_fresh_system("virtual")

  it("reach its own subscribers", function()
    services.listen("news")
    publish("news", 1, 3)
    assert.same({ 1, 2, 3 }, services.get_received())
  end)
end)

describe("the versioned map behind topics and the registry", function()
  it("brings readers at any version up to date, and stays as small as its entries", function()
    random.check(20, function(source)
      local map, readers = versioned_map.new(), { { seen = 0, copy = {} }, { seen = 0, copy = {} } }
      local function read(reader, max_count)
        local changes
        changes, reader.seen = map:get_changes_since(reader.seen, max_count)
        for i = 1, #changes, 2 do reader.copy[changes[i]] = changes[i + 1] or nil end
      end
      for step = 1, 2000 do
        map:put(step - source:int(0, 5), source:chance(70) and step or nil)
        map:put(step - 6, nil)
        if source:chance(20) then read(source:pick(readers), source:int(1, 40)) end
        map:compact(math.min(readers[1].seen, readers[2].seen))
      end
      readers[3] = { seen = 0, copy = {} }
      assert.is_true(#map:get_changes_since(0, 10000) < 1000)
      for _, reader in ipairs(readers) do
        while reader.seen < map.version do read(reader, 7) end
        assert.same(map.values, reader.copy)
      end
    end)
  end)
end)
