local labs = require "spec.support.labs"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local function account()
  return {
    sleep = function() ms.sleep(100) end,
    get_node = function() return ms.cluster.node() end,
    -- Each entity of `ids` asks the next one.
    relay = function(ids)
      ms.parent():ref(table.remove(ids, 1)):ask_within(100, "relay", ids)
    end,
  }
end

local function get_timeout_message(target, ...)
  local ok, err = pcall(target.ask_within, target, 2, ...)
  assert(not ok and err.code == "timeout", tostring(err))
  return err.message
end

describe("a timed-out ask of a local entity", function()
  suite.use_fresh_system("virtual")

  it("names the router, the id and the entity's state, and is on time", function()
    local accounts, started = ms.spawn(ms.entities { account, name = "accounts" }), ms.now()
    assert.equal('no reply from the entity "ada" of /user/accounts within 2 s: it is sleeping',
      get_timeout_message(accounts:ref("ada"), "sleep"))
    suite.assert_elapsed(2, ms.now() - started)
  end)

  it("names a cycle of entities", function()
    local accounts = ms.spawn(ms.entities { account, name = "accounts" })
    suite.assert_contains(
      "it is waiting for a reply from /user/accounts/2, with 1 message waiting; these wait for each "
      .. "other in a cycle: /user/accounts/1 -> /user/accounts/2 -> /user/accounts/1",
      get_timeout_message(accounts:ref(1), "relay", { 2, "1" }))
  end)

  it("is explained in a piped future too", function()
    ms.spawn(ms.entities { account, name = "accounts" }):ref(7):ask_async("sleep"):pipe("result", 2)
    local ok, err = ms.receive("result", 3)
    assert.is_false(ok)
    suite.assert_contains("the entity 7 of /user/accounts within 2 s: it is sleeping", err.message)
  end)
end)

describe("a timed-out ask in a cluster", function()
  labs.close_after_each()

  local function start_cluster()
    local lab = labs.new { nodes = 3, setup = function()
      ms.cluster.sharded { account, name = "account" }
      ms.cluster.singleton { account, name = "bank" }
    end }
    return lab, lab:on("a", function()
      local id_on_node = {}
      for id = 1, 30 do id_on_node[ms.cluster.service("account"):ref(id):ask("get_node")] = id end
      return id_on_node
    end)
  end

  it("names the service, the id, the owner and the entity's state there", function()
    local lab, ids = start_cluster()
    assert.equal(('no reply from the entity %d of the sharded service "account" within 2 s: on node b, it is sleeping')
      :format(ids.b),
      lab:on("a", function() return get_timeout_message(ms.cluster.service("account"):ref(ids.b), "sleep") end))
    assert.equal('no reply from the singleton "bank" within 2 s: on node a, it is sleeping',
      lab:on("c", function() return get_timeout_message(ms.cluster.service("bank"), "sleep") end))
  end)

  it("names a cycle that spans three nodes", function()
    local lab, ids = start_cluster()
    local cycle = ("/system/sharded-account/%d -> "):rep(4):format(ids.a, ids.b, ids.c, ids.a):sub(1, -5)
    for _, node in ipairs { "a", "b" } do
      suite.assert_contains("in a cycle: " .. cycle, lab:on(node, function()
        return get_timeout_message(ms.cluster.service("account"):ref(ids.a), "relay", { ids.b, ids.c, ids.a })
      end))
    end
  end)

  it("says so if the owner's node does not report", function()
    local lab, ids = start_cluster()
    lab:pause("b")
    suite.assert_contains("on node b, which has not reported its state", lab:on("a", function()
      local entity = ms.cluster.service("account"):ref(ids.b)
      return select(2, pcall(entity.ask_within, entity, 0.5, "get_node")).message
    end))
  end)
end)
