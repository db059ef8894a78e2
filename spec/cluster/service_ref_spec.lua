local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local function counter(id)
  local count = 0
  return {
    increment = function() count = count + 1 return count end,
    get_id = function() return id end,
    get_node = function() return ms.cluster.node() end,
    get_parent = function() return ms.parent() end,
    record = function(number) require("moonstage.lab").note(number) end,
  }
end

local function declare_rooms() return ms.cluster.sharded { counter, name = "room" } end
local function declare_leader() return ms.cluster.singleton { counter, name = "leader" } end
local function declare_both() declare_rooms() declare_leader() end

describe("the ref of a service", function()
  labs.close_after_each()

  for _, method in ipairs { "stop", "kill" } do
    it("works and equals a local one after lab:" .. method .. " of the node that created it", function()
      local lab = labs.new { nodes = 3, setup = declare_both }
      local room, leader = lab:on("c", function() return declare_rooms():ref("r1"), declare_leader() end)
      lab[method](lab, "c")
      lab:run(15)
      assert.same({ "r1", 1, true, true, "found" }, { lab:on("b", function()
        return room:ask("get_id"), leader:ask("increment"), room == declare_rooms():ref("r1"),
          leader == declare_leader(), ({ [leader] = "found" })[ms.cluster.service("leader")]
      end) })
    end)
  end

  it("survives a rejoin of the node that holds it", function()
    local lab = labs.new { nodes = 3, setup = declare_both }
    lab:partition({ "a", "b" }, { "c" })
    lab:run(20)
    lab:heal()
    labs.await_convergence(lab, { "a", "b", "c" })
    local leader = lab:on("c", declare_leader)
    assert.is_true(lab:on("a", function() return leader == declare_leader() end))
  end)

  it("is what ms.parent, ms.lookup and a watch return for the local router", function()
    local lab = labs.new { nodes = 2, setup = declare_both }
    assert.same({ true, true, true }, { lab:on("b", function()
      local leader = declare_leader()
      local is_parent, is_found = leader:ask("get_parent") == leader, ms.lookup(leader:path()) == leader
      ms.watch(leader)
      leader:stop()
      return is_parent, is_found, ms.receive("terminated", 10) == leader
    end) })
  end)

  it("keeps the order of messages from a node that has not declared it while hosts leave", function()
    local lab = labs.new { nodes = 4 }
    for _, name in ipairs { "a", "b", "c" } do lab:on(name, declare_rooms) end
    local room = lab:on("a", function() return declare_rooms():ref(7) end)
    lab:on("d", function()
      ms.spawn { name = "sender", function()
        local number = 0
        ms.every(0.01, "tick")
        return { tick = function() if number < 500 then number = number + 1 room:tell("record", number) end end }
      end, internal = { system = true } }
    end)
    lab:run(1)
    lab:stop("a")
    lab:stop("b")
    lab:run(10)
    local expected, received = {}, {}
    for number = 1, 500 do expected[number] = number end
    for index, event in ipairs(labs.find_events(lab, { kind = "note" })) do received[index] = event.values[1] end
    assert.same(expected, received)
    assert.same({}, lab:on("d", function() return ms.cluster.services() end))
  end)

  it("lets a node that has only sent to the service declare and host it", function()
    local lab = labs.new { nodes = 2 }
    lab:on("a", declare_both)
    assert.same({ "a", "a" }, { lab:on("b", function()
      return ms.cluster.service("room"):ref(1):ask("get_node"), ms.cluster.service("leader"):ask("get_node")
    end) })
    lab:on("b", declare_both)
    local nodes = lab:on("b", function()
      local found = {}
      for id = 1, 40 do found[declare_rooms():ref(id):ask("get_node")] = true end
      return found
    end)
    assert.same({ a = true, b = true }, nodes)
    assert.equal("a", lab:on("b", function() return declare_leader():ask("get_node") end))
  end)
end)

describe("ms.cluster.service", function()
  labs.close_after_each()

  local function get_error(lab, ...)
    return lab:on("a", function(...) return select(2, pcall(ms.cluster.service, ...)) end, ...)
  end

  it("names the nearest service if there is none of that name", function()
    local lab = labs.new { nodes = 1, setup = declare_both }
    suite.assert_contains([[no member has declared a service named "rooms"; did you mean 'room'?]],
      get_error(lab, "rooms"))
    suite.assert_contains('no member has declared a singleton named "room"', get_error(lab, "room", "singleton"))
  end)

  it("needs the kind of a name that both kinds have", function()
    local lab = labs.new { nodes = 1, setup = declare_rooms }
    lab:on("a", function() ms.cluster.singleton { counter, name = "room" } end)
    suite.assert_contains("names both a singleton and a sharded service", get_error(lab, "room"))
    assert.is_true(lab:on("a", function() return ms.cluster.service("room", "sharded") == declare_rooms() end))
  end)
end)

describe("a second declaration of a service", function()
  labs.close_after_each()

  local function declare_twice(first, second)
    return labs.new { nodes = 1 }:on("a", function()
      local ref = ms.cluster.sharded(first)
      local ok, result = pcall(ms.cluster.sharded, second)
      return ok and result == ref or result
    end)
  end

  it("returns the same ref if its settings are equal", function()
    local options = { limits = { 1, 2 } }
    options.self = options
    assert.is_true(declare_twice({ counter, options, name = "x", mailbox = { capacity = 5 } },
      { { counter, options, mailbox = { capacity = 5 } }, name = "x", idle = 120 }))
  end)

  it("returns the same ref, and logs one warning, if it only omits settings", function()
    local output = suite.run_script [[
      local lab = require("moonstage.lab").new { nodes = 1, log_level = "warn" }
      say(lab:on("a", function()
        local function declare(idle) return ms.cluster.sharded { actors.test_actor, name = "x", idle = idle } end
        return declare(10) == declare() and declare() == declare(10)
      end))
      lab:close()]]
    assert.equal("true\n", output.stdout)
    assert.equal(1, select(2, output.stderr:gsub("with other settings: idle was 10 and is now not set", "")))
  end)

  it("raises an error that names each setting that differs", function()
    suite.assert_contains([[has already declared "x" with other settings: argument 1 was "EUR" and is now not set; ]]
      .. "idle was not set and is now 5",
      declare_twice({ counter, "EUR", name = "x" }, { counter, name = "x", idle = 5 }))
    suite.assert_contains("the behaviour was function at",
      declare_twice({ counter, name = "x" }, { actors.test_actor, name = "x" }))
  end)
end)

describe("an entity id", function()
  local SAME_IDS = { { 7, "7" }, { "8", 8 }, { "-3", -3 }, { 0, "0" }, { 2 ^ 53, "9007199254740992" } }

  describe("on one node", function()
    suite.use_fresh_system("virtual")

    it("is the same as a number and as its decimal string, and is passed as first sent", function()
      local counters = ms.spawn(ms.entities { counter })
      for _, ids in ipairs(SAME_IDS) do
        assert.equal(1, counters:ref(ids[1]):ask("increment"))
        assert.equal(2, counters:ask(ids[2], "increment"))
        assert.equal(ids[1], counters:ref(ids[2]):ask("get_id"))
        assert.is_true(counters:ref(ids[1]) == counters:ref(ids[2]))
      end
    end)

    it("is distinct for strings that are not canonical decimals", function()
      local counters = ms.spawn(ms.entities { counter })
      for _, id in ipairs { 7, "07", "+7", "7.0", " 7", 0, "-0", "", "-", "18446744073709551623" } do
        assert.equal(1, counters:ref(id):ask("increment"))
      end
      assert.is_false(counters:ref(7) == counters:ref("07"))
    end)
  end)

  describe("in a cluster", function()
    labs.close_after_each()

    it("has one owner for both forms", function()
      local lab = labs.new { nodes = 3, setup = declare_rooms }
      local function increment_all(convert)
        local counts = {}
        for id = -20, 20 do counts[declare_rooms():ref(convert(id)):ask("increment")] = true end
        return counts
      end
      assert.same({ [1] = true }, lab:on("a", increment_all, tonumber))
      assert.same({ [2] = true }, lab:on("b", increment_all, tostring))
    end)
  end)
end)
