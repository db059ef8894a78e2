local Lab = require "moonstage.lab"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local random = require "spec.support.random"
local services = require "spec.support.services"
local suite = require "spec.support.suite"

describe("the registry", function()
  local lab
  before_each(function() lab = Lab.new { nodes = 3, log_level = "off" } end)
  after_each(function() lab:close() end)

  ---Returns the events that a follower's script has received, as "event node".
  local function read_events(node)
    return lab:on(node, function()
      local lines = {}
      for i, message in ipairs(actors.drain(1)) do lines[i] = message[1] .. " " .. message[2] end
      return lines
    end)
  end

  it("finds the services of all nodes, in the same order on each", function()
    for _, node in ipairs { "c", "a", "c" } do lab:on(node, services.register_worker, "printer") end
    lab:on("b", services.register_worker, "scanner")
    for _, node in ipairs { "a", "b", "c" } do
      assert.same({ "a", "c", "c" }, lab:on(node, services.find_nodes, "printer"))
    end
    assert.same({}, lab:on("a", services.find_nodes, "fax"))
  end)

  it("waits for a first service, up to the timeout", function()
    lab:on("b", function() ms.spawn(function() ms.sleep(10) return services.worker("printer") end) end)
    local start = lab:now()
    assert.same({}, lab:on("a", services.find_nodes, "printer", 4))
    assert.near(4, lab:now() - start, 0.2)
    assert.same({ "b" }, lab:on("a", services.find_nodes, "printer", 60))
    assert.near(10, lab:now() - start, 0.3)
  end)

  it("sends a follower the current state, and then each addition and removal once", function()
    local first = lab:on("b", services.register_worker, "printer")
    lab:on("a", ms.cluster.follow, "printer")
    assert.same({ "service_up", "printer", first }, { lab:on("a", ms.receive, nil, 0) })
    local second = lab:on("c", services.register_worker, "printer")
    lab:on("c", ms.cluster.register, "printer", second)
    assert.same({ "service_up printer" }, read_events("a"))
    lab:on("b", function() first:stop() end)
    assert.same({ "service_down", "printer", first }, { lab:on("a", ms.receive, nil, 1) })
    lab:on("c", ms.cluster.deregister, "printer", second)
    assert.same({ "service_down printer" }, read_events("a"))
    lab:on("a", ms.cluster.unfollow, "printer")
    lab:on("b", services.register_worker, "printer")
    assert.same({}, read_events("a"))
  end)

  it("keeps an actor that restarts, and drops all the keys of one that stops", function()
    local ref = lab:on("b", function()
      local test_actor = ms.spawn(actors.test_actor)
      for _, key in ipairs { "printer", "scanner" } do test_actor:ask("call", ms.cluster.register, key) end
      test_actor:tell("raise", "jam")
      return test_actor
    end)
    lab:run(1)
    assert.same({ ref }, lab:on("a", ms.cluster.find, "scanner"))
    lab:on("b", function() ref:stop() end)
    lab:run(1)
    assert.same({}, lab:on("a", ms.cluster.find, "printer"))
    assert.same({}, lab:on("a", ms.cluster.find, "scanner"))
  end)

  for _, ending in ipairs { "kill", "leave" } do
    it("drops the services of a node after lab:" .. ending, function()
      lab:on("b", services.register_worker, "printer")
      lab:on("c", services.register_worker, "printer")
      assert.same({ "b", "c" }, lab:on("a", services.find_nodes, "printer"))
      lab[ending](lab, "c")
      lab:run(10)
      assert.same({ "b" }, lab:on("a", services.find_nodes, "printer"))
    end)
  end

  it("returns live refs on both sides after a node has been removed and has rejoined", function()
    for _, node in ipairs { "a", "c" } do lab:on(node, services.register_worker, "printer") end
    for _, node in ipairs { "a", "c" } do
      lab:on(node, ms.cluster.follow, "printer")
      assert.equal(2, #read_events(node))
    end
    services.rejoin(lab, "c")
    for _, node in ipairs { "a", "c" } do
      assert.same({ "service_down printer", "service_up printer" }, read_events(node))
      assert.same({ "a", "c" }, lab:on(node, services.find_nodes, "printer"))
    end
  end)

  it("rejects an actor of another node", function()
    local ref = lab:on("b", services.register_worker, "printer")
    suite.assert_contains("not on this node", lab:on("a", actors.capture_error, ms.cluster.register, "printer", ref))
  end)
end)

describe("the registry, topics and routers, after random faults and changes,", function()
  local NODES = { "a", "b", "c", "d", "e" }

  local function toggle(key)
    local ref = ms.lookup("/user/" .. key)
    if ref then
      ms.watch(ref)
      ref:stop()
      ms.receive("terminated")
    else
      ms.spawn { function()
        ms.cluster.register(key)
        ms.cluster.subscribe(key)
        return { where = ms.cluster.node, [key] = function(caller) caller:tell("heard", ms.cluster.node()) end }
      end, name = key }
    end
    return not ref
  end

  local function list_receivers(key)
    ms.cluster.publish(key, ms.self())
    local nodes = {}
    for node in function() return ms.receive("heard", 1) end do nodes[#nodes + 1] = node end
    table.sort(nodes)
    return nodes
  end

  it("match the actual state on every node", function()
    random.check(3, function(source)
      local lab = Lab.new { nodes = NODES, seed = source:int(1, 1000000), log_level = "off" }
      local registered = { x = {}, y = {} }
      local ok, err = pcall(function()
        lab:on("b", services.start_router, "pool", { size = 7 })
        lab:on("c", services.start_router, "group", { "x" })
        for _ = 1, 40 do
          local node, other, key = source:pick(NODES), source:pick(NODES), source:pick { "x", "y" }
          local action = source:int(1, 10)
          if action <= 4 then registered[key][node] = lab:on(node, toggle, key) end
          if action == 5 then lab:on(node, ms.cluster.find, key) end
          if action == 6 then lab:on(node, ms.cluster.publish, "unheard") end
          if action >= 7 and action <= 8 then
            if action == 7 or node == other then lab:partition { node } else lab:cut(node, other) end
            registered[key][other] = lab:on(other, toggle, key)
            lab:run(source:pick { 0.3, 2, 4, 9 })
            lab:heal()
            lab:run(source:pick { 0.1, 10 })
          end
          lab:run(source:pick { 0, 0.001, 0.2 })
        end
        lab:run(60)
        local shares = {}
        for i, member in ipairs(lab:on("b", ms.cluster.members)) do shares[member.name] = i <= 2 and 2 or 1 end
        assert.same(shares, lab:on("b", services.count_replies_by_node, 7))
        assert.equal(5 + 1, #lab:on("b", function() return ms.children(ms.lookup("/user/router")) end))
        for key, present in pairs(registered) do
          local expected = {}
          for _, node in ipairs(NODES) do expected[#expected + 1] = present[node] and node or nil end
          if key == "x" then
            local answers = lab:on("c", services.count_replies_by_node, #expected)
            for _, node in ipairs(expected) do assert.equal(1, answers[node]) end
          end
          for _, node in ipairs(NODES) do
            assert.same(expected, lab:on(node, services.find_nodes, key))
            assert.same(expected, lab:on(node, list_receivers, key))
          end
        end
      end)
      lab:close()
      if not ok then error(err, 0) end
    end)
  end)
end)
