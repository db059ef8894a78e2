local Lab = require "moonstage.lab"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local services = require "spec.support.services"
local suite = require "spec.support.suite"

local NODES = { "a", { name = "b", roles = { "work" } }, { name = "c", roles = { "work" } } }

local function ask_router(...)
  return ms.lookup("/user/router"):ask(...)
end

---Keeps a simulated node's processor busy.
local function consume_cpu()
  for _ = 1, 10 do
    ms.spawn(function()
      ms.every(0.01, "tick")
      return { tick = function() end }
    end)
  end
end

describe("routing across a cluster:", function()
  local lab
  before_each(function() lab = Lab.new { nodes = NODES, log_level = "off" } end)
  after_each(function() lab:close() end)

  local function spread(count) return lab:on("a", services.count_replies_by_node, count) end

  ---A pool with a worker on each node, or a group with a service on each.
  local function start(kind, options)
    if kind == "group" then
      options[1] = "worker"
      for _, node in ipairs { "a", "b", "c" } do lab:on(node, services.register_worker, "worker") end
    end
    lab:on("a", services.start_router, kind, options)
  end

  for _, kind in ipairs { "pool", "group" } do
    describe("a " .. kind, function()
      it("routes round-robin over all nodes, from its first message", function()
        start(kind, {})
        assert.same({ a = 10, b = 10, c = 10 }, spread(30))
      end)

      it("uses only nodes with its role", function()
        start(kind, { role = "work" })
        assert.same({ b = 5, c = 5 }, spread(10))
      end)

      it("can exclude its own node", function()
        start(kind, { here = false, route = "random" })
        local answers = spread(200)
        assert.is_nil(answers.a)
        assert.near(100, answers.b, 30)
      end)

      it("broadcasts what was sent before it knew any routee", function()
        if kind == "group" then
          for _, node in ipairs { "a", "b", "c" } do lab:on(node, services.register_worker, "worker") end
        end
        assert.same({ "a", "b", "c" }, lab:on("a", function()
          local function greeter(ref) ref:tell("hello", ms.cluster.node()) end
          local function member(key)
            if key then ms.cluster.register(key) end
            return { greet = greeter }
          end
          if kind == "group" then
            for _, node in ipairs { "a", "b", "c" } do ms.spawn { member, "greeter", node = node } end
            ms.sleep(1)
          end
          services.start_router(kind, { kind == "pool" and member or "greeter", route = "broadcast" })
          ms.lookup("/user/router"):tell("greet", ms.self())
          local nodes = {}
          for i, message in ipairs(actors.drain(1)) do nodes[i] = message[2] end
          table.sort(nodes)
          return nodes
        end))
      end)

      for form, route in pairs { ["built-in"] = "round_robin", Lua = function(_, _, i) return i % 3 + 1 end } do
        it("with a " .. form .. " route forwards its messages, even if it is stopped immediately", function()
          if kind == "group" then
            for _, node in ipairs { "a", "b", "c" } do lab:on(node, services.register_worker, "worker") end
          end
          assert.equal(30, lab:on("a", function()
            local router = ms.spawn(ms.cluster[kind] { kind == "pool" and services.worker or "worker", route = route })
            local futures = {}
            for i = 1, 30 do futures[i] = router:ask_async("where", i) end
            router:stop()
            return #ms.await_all(futures)
          end))
        end)
      end

      it("reports why it buffers an ask", function()
        start(kind, { role = "misspelt" })
        suite.assert_contains("it has no routees yet", lab:on("a", actors.capture_error, ask_router, "where").message)
      end)

      it("returns the first reply", function()
        lab:link("a", "b", { delay = 0.2 })
        start(kind, { route = "first_reply", role = "work" })
        assert.equal("c", (lab:on("a", ask_router, "where")))
      end)

      it("routes by a function, and forwards messages that look like cluster events", function()
        start(kind, { route = function(routees) return #routees end })
        assert.same({ c = 3 }, spread(3))
        for _, tag in ipairs { "member_up", "service_up", "terminated" } do
          local err = lab:on("a", actors.capture_error, ask_router, tag)
          assert.equal("unhandled", err.code)
        end
      end)

      it("sends little to a node whose mailbox is long", function()
        start(kind, { route = "smallest_mailbox", role = "work" })
        local busy, answers = lab:on("a", function()
          local sleep_future = ms.lookup("/user/router"):ask_async("sleep", 100)
          local futures, counts = {}, {}
          for i = 1, 50 do
            futures[i] = ms.lookup("/user/router"):ask_async("where")
            ms.sleep(0.1)
          end
          for _, node in pairs((ms.await_all(futures, 1))) do counts[node] = (counts[node] or 0) + 1 end
          return sleep_future:await(200), counts
        end)
        assert.is_nil(answers[busy])
        assert.is_true(answers[busy == "b" and "c" or "b"] >= 47)
      end)

      for form, key in pairs { position = 2, ["function"] = function(_, name) return name end } do
        it("hashes a key " .. form .. " identically on every node, and moves only the keys of a removed node",
          function()
          start(kind, { route = "consistent_hash", key = key })
          local service = kind == "group" and "worker" or nil
          lab:on("b", services.start_router, kind, { service, route = "consistent_hash", key = key })
          local before = lab:on("a", services.get_owners, 150)
          assert.same(before, (lab:on("b", services.get_owners, 150)))
          lab:kill("c")
          lab:run(10)
          local moved = 0
          for i, node in ipairs((lab:on("a", services.get_owners, 150))) do
            assert.equal(before[i] ~= "c", node == before[i])
            moved = moved + (before[i] == "c" and 1 or 0)
          end
          assert.near(50, moved, 20)
        end)
      end

      it("sends less to a busy node, by its metrics", function()
        lab:on("b", consume_cpu)
        start(kind, { route = "adaptive", metric = "cpu", role = "work" })
        lab:run(10)
        local answers = spread(100)
        assert.is_true((answers.b or 0) < 15)
      end)

      it("skips an unreachable node, and uses it again when it is back", function()
        lab:close()
        lab = Lab.new { nodes = NODES, log_level = "off", patience = 30 }
        start(kind, {})
        spread(3)
        lab:partition { "c" }
        lab:await(function() return not lab:on("a", ms.cluster.members)[3].reachable end, 30)
        lab:run(0.1)
        assert.same({ a = 3, b = 3 }, spread(6))
        lab:heal()
        lab:run(15)
        assert.same({ a = 2, b = 2, c = 2 }, spread(6))
      end)

      for _, node in ipairs { "a", "c" } do
        it(("uses all nodes again after %s has been removed and has rejoined"):format(node), function()
          start(kind, {})
          spread(3)
          services.rejoin(lab, node)
          assert.same({ a = 2, b = 2, c = 2 }, spread(6))
        end)
      end

      for form, route in pairs { ["built-in"] = "round_robin", Lua = function() return 1 end } do
        it("with a " .. form .. " route buffers messages until its first routee, but not after losing all", function()
          start(kind, { role = "late", route = route })
          lab:on("a", function() ms.lookup("/user/router"):ask_async("where"):pipe("answer", 60) end)
          lab:run(10)
          lab:start("d", { roles = { "late" } })
          if kind == "group" then lab:on("d", services.register_worker, "worker") end
          local ok, node = lab:on("a", ms.receive, "answer")
          assert.same({ true, "d" }, { ok, node })
          lab:leave("d")
          lab:run(5)
          assert.equal("dead", lab:on("a", actors.capture_error, ask_router, "where").code)
        end)
      end
    end)
  end

  describe("a pool", function()
    local function workers(count)
      local nodes, refs = lab:on("a", services.get_owners, count)
      local seen, per_node = {}, {}
      for i, ref in ipairs(refs) do
        if not seen[ref] then per_node[nodes[i]] = (per_node[nodes[i]] or 0) + 1 end
        seen[ref] = true
      end
      return per_node
    end

    it("respects its per-node and total limits as nodes join and leave", function()
      start("pool", { per_node = 2, size = 7 })
      assert.same({ a = 2, b = 2, c = 2 }, workers(30))
      lab:start("d")
      lab:start("e")
      lab:run(2)
      assert.same({ a = 2, b = 2, c = 1, d = 1, e = 1 }, workers(30))
      lab:kill("b")
      lab:run(10)
      assert.same({ a = 2, c = 2, d = 2, e = 1 }, workers(30))
    end)

    it("loses no message while its workers move to a new node, or from one that leaves", function()
      start("pool", { size = 6 })
      lab:on("a", function()
        ms.spawn(function(router, report_to)
          local futures = {}
          for i = 1, 1000 do
            futures[i] = router:ask_async("sleep", 0)
            ms.sleep(0.01)
          end
          local answers, failures = ms.await_all(futures, 10)
          report_to:tell("answered", #answers, (select(2, next(failures))))
        end, ms.lookup("/user/router"), ms.self())
      end)
      lab:start("d")
      lab:run(1)
      lab:leave("b")
      assert.same({ 1000 }, { lab:on("a", ms.receive, "answered") })
      assert.same({ a = 2, c = 2, d = 2 }, workers(30))
    end)

    for _, ending in ipairs { "leave", "stop" } do
      it("receives the replies of a worker with queued messages at lab:" .. ending, function()
        start("pool", {})
        lab:on("a", function()
          local router = ms.lookup("/user/router")
          for _ = 1, 30 do router:ask_async("sleep", 0.1):pipe("answer", 20) end
        end)
        lab:run(0.1)
        local since = lab:now()
        lab[ending](lab, "b")
        assert.is_true(lab:now() - since < 2)
        for _ = 1, 30 do assert.is_true((lab:on("a", ms.receive, "answer"))) end
      end)
    end

    it("delays a node's leave by only 30 s when a worker is stuck", function()
      start("pool", { role = "work" })
      lab:on("a", function() for _ = 1, 2 do ms.lookup("/user/router"):tell("sleep", 1000) end end)
      lab:run(0.1)
      local since = lab:now()
      lab:leave("b")
      assert.near(30, lab:now() - since, 1)
    end)

    it("delivers what a script sends just before it exits", function()
      lab:on("b", services.listen)
      lab:on("a", function()
        local listener = ms.lookup("b:/user/listener")
        local function worker() return { job = function(i) listener:tell("done", i) end } end
        local router = ms.spawn(ms.cluster.pool { worker, here = false })
        for i = 1, 10 do router:tell("job", i) end
        ms.spawn(ms.shutdown)
      end)
      lab:run(5)
      assert.equal(10, #lab:on("b", services.get_received))
    end)

    it("replaces a worker that stops, which keeps its keys", function()
      start("pool", { per_node = 2, route = "consistent_hash", key = 2 })
      local nodes, before = lab:on("a", services.get_owners, 60)
      local victim
      for i, node in ipairs(nodes) do victim = node == "b" and before[i] or victim end
      lab:on("a", function() victim:kill() end)
      lab:run(1)
      local nodes_after, after = lab:on("a", services.get_owners, 60)
      assert.same(nodes, nodes_after)
      for i, ref in ipairs(after) do assert.equal(before[i] ~= victim, ref == before[i]) end
    end)

    it("replaces the workers of one node when one of them escalates", function()
      start("pool", { { services.worker, supervise = "escalate" }, per_node = 2 })
      local nodes, before = lab:on("a", services.get_owners, 6)
      lab:on("a", function() before[3]:tell("sleep", "not a time") end)
      lab:run(2)
      local survivors = {}
      for _, ref in ipairs(select(2, lab:on("a", services.get_owners, 6))) do survivors[ref] = true end
      for i, ref in ipairs(before) do assert.equal(nodes[i] ~= nodes[3], survivors[ref] == true) end
      assert.same({ a = 2, b = 2, c = 2 }, workers(6))
    end)

    for _, ending in ipairs { "stops", "loses its node" } do
      it("leaves no worker behind when it " .. ending, function()
        start("pool", { role = "work", per_node = 2 })
        local _, refs = lab:on("a", services.get_owners, 4)
        lab:on("b", function() for _, ref in ipairs(refs) do ms.watch(ref) end end)
        if ending == "stops" then lab:on("a", function() ms.lookup("/user/router"):stop() end) else lab:kill("a") end
        lab:run(15)
        assert.equal(4, #lab:on("b", actors.drain))
      end)
    end

    it("starts on the other nodes while one is silent", function()
      lab:pause("b")
      start("pool", {})
      lab:run(4.5)
      assert.same({ a = 2, c = 2 }, spread(4))
    end)
  end)

  describe("a local group", function()
    it("accepts remote actors, hashes identically on every node, and drops lost routees", function()
      local refs = {}
      for i, node in ipairs { "a", "b", "c" } do refs[i] = lab:on(node, ms.spawn, services.worker) end
      local function start_group(members)
        ms.spawn(ms.group { members, name = "router", route = "consistent_hash", key = 2 })
        local nodes = services.get_owners(60)
        for _, ref in ipairs(refs) do nodes[#nodes + 1] = ask_router("where", ref) end
        return nodes
      end
      assert.same(lab:on("a", start_group, refs), lab:on("b", start_group, { refs[3], refs[1], refs[2] }))
      assert.is_true(spread(60).c > 5)
      lab:kill("c")
      lab:run(10)
      assert.is_nil(spread(60).c)
    end)

    it("routes round-robin over remote actors, whose mailbox sizes are unknown", function()
      local b, c = lab:on("b", ms.spawn, services.worker), lab:on("c", ms.spawn, services.worker)
      lab:on("a", function() ms.spawn(ms.group { b, c, name = "router", route = "smallest_mailbox" }) end)
      assert.same({ b = 3, c = 3 }, spread(6))
    end)
  end)

  describe("metrics", function()
    it("are not sampled until a node asks, and then come from every member", function()
      assert.is_nil(lab:on("b", ms.lookup, "/system/metrics"))
      local names = {}
      for i, node in ipairs(lab:on("a", ms.cluster.metrics)) do
        names[i] = node.name
        assert.near(1, node.capacity.heap, 0.01)
      end
      assert.same({ "a", "b", "c" }, names)
    end)

    it("follow a change with a half-life of 12 s, and replay exactly", function()
      local function history()
        lab:on("a", ms.cluster.metrics)
        lab:run(120)
        lab:on("b", consume_cpu)
        lab:run(13.5)
        return lab:on("a", ms.cluster.metrics)
      end
      local first = history()
      assert.near(0.5, first[2].cpu, 0.1)
      assert.near(0, first[3].cpu, 0.05)
      assert.is_true(first[2].capacity.mix < first[3].capacity.mix - 0.2)
      lab:close()
      lab = Lab.new { nodes = NODES, log_level = "off" }
      assert.same(first, history())
    end)

    it("omit a removed node, and include one that has rejoined", function()
      lab:on("a", ms.cluster.metrics)
      services.rejoin(lab, "c")
      lab:start("d")
      lab:kill("b")
      lab:run(15)
      local names = {}
      for i, node in ipairs(lab:on("a", ms.cluster.metrics)) do names[i] = node.name end
      assert.same({ "a", "c", "d" }, names)
    end)
  end)
end)

describe("the options of a clustered router", function()
  it("are validated", function()
    local function capture_rejection(kind, options) return actors.capture_error(ms.cluster[kind], options) end
    suite.assert_contains("did you mean 'adaptive'", capture_rejection("pool", { print, route = "adaptiv" }))
    suite.assert_contains("did you mean 'heap'",
      capture_rejection("pool", { print, route = "adaptive", metric = "hep" }))
    suite.assert_contains("'metric' goes with", capture_rejection("pool", { print, metric = "cpu" }))
    suite.assert_contains("did you mean 'per_node'", capture_rejection("pool", { print, pernode = 1 }))
    suite.assert_contains("size must be a whole number", capture_rejection("pool", { print, size = 0 }))
    suite.assert_contains("chooses where its workers run", capture_rejection("pool", { { print, node = "b" } }))
    suite.assert_contains("key", capture_rejection("group", { print }))
    suite.assert_contains("takes one key", capture_rejection("group", { "a", "b" }))
  end)
end)

describe("on real processes #slow", function()
  it("pools, groups, topics and metrics work, and recover from the loss of a node", function()
    local lab = Lab.new { nodes = NODES, real = true, patience = 2, log_level = "off" }
    finally(function() lab:close() end)
    for _, node in ipairs { "b", "c" } do
      lab:on(node, services.register_worker, "worker")
      lab:on(node, services.listen, "news")
    end
    lab:on("a", services.start_router, "pool", { per_node = 2 })
    lab:on("b", services.start_router, "group", { "worker", route = "adaptive" })
    assert.same({ a = 4, b = 4, c = 4 }, lab:on("a", services.count_replies_by_node, 12))
    local answers = lab:on("b", services.count_replies_by_node, 50)
    assert.equal(50, (answers.b or 0) + (answers.c or 0))
    lab:on("a", function() for i = 1, 5000 do ms.cluster.publish("news", i) end end)
    lab:await(function() return #lab:on("c", services.get_received) == 5000 end, 20)
    assert.same(actors.range(1, 5000), lab:on("c", services.get_received))
    local nodes = lab:on("a", ms.cluster.metrics)
    assert.equal(3, #nodes)
    for _, node in ipairs(nodes) do
      assert.is_true(node.cores >= 1 and node.heap > 1e6 and node.heap < node.heap_max)
      assert.is_true(node.cpu >= 0 and node.cpu <= 1 and node.capacity.mix > 0 and node.capacity.mix < 1)
    end
    lab:kill("c")
    lab:await(function() return #lab:on("b", ms.cluster.find, "worker") == 1 end, 20)
    lab:await(function() return #lab:on("a", ms.cluster.members) == 2 end, 20)
    assert.same({ a = 4, b = 4 }, lab:on("a", services.count_replies_by_node, 8))
  end)
end)
