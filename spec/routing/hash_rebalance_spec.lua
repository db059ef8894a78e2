local labs = require "spec.support.labs"
local ms = require "moonstage"
local pool = require "moonstage.pool"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

local KEY_COUNT = 20
local KEY_OPTIONS = { position = 2, ["function"] = function(_, key) return key end }

local function sleeping_worker(recorder)
  return { update = function(key, version)
    ms.sleep(0.01)
    recorder:tell("stored", key, version)
  end }
end

local function database()
  return { save = function(...)
    ms.sleep(0.01)
    return ...
  end }
end

---Stashes further updates while it waits for the piped result of one.
local function stashing_worker(recorder)
  local is_busy, storage = false, ms.spawn(database)
  return {
    update = function(key, version)
      if is_busy then return ms.stash() end
      is_busy = true
      storage:ask_async("save", key, version):pipe("saved")
    end,
    saved = function(_, key, version)
      recorder:tell("stored", key, version)
      is_busy = false
      ms.unstash()
    end,
  }
end

local function send_versions(router, first, last)
  for version = first, last do
    for key = 1, KEY_COUNT do router:tell("update", key, version) end
  end
end

local function assert_received_in_order(version_count)
  local latest = {}
  for _ = 1, KEY_COUNT * version_count do
    local key, version = ms.receive("stored", 20)
    assert(key, "a message was lost")
    assert(version == (latest[key] or 0) + 1, ("key %d: version %d after %s"):format(key, version, latest[key]))
    latest[key] = version
  end
end

for key_kind, key in pairs(KEY_OPTIONS) do
  describe("a consistent-hash router whose key is a " .. key_kind, function()
    suite.use_fresh_system("virtual")

    for worker_kind, worker in pairs { sleep = sleeping_worker, stash = stashing_worker } do
      it("keeps each key's order while a pool of workers that " .. worker_kind .. " grows and shrinks", function()
        local router = ms.spawn(ms.pool { { worker, ms.self() }, size = 2, route = "consistent_hash", key = key })
        for step, size in ipairs { 5, 3, 8, 1, 4 } do
          send_versions(router, 3 * step - 2, 3 * step)
          pool.resize(router, size)
        end
        send_versions(router, 16, 18)
        assert_received_in_order(18)
      end)
    end

    it("keeps each key's order while a group gains and loses members", function()
      local first, second = ms.spawn(sleeping_worker, ms.self()), ms.spawn(stashing_worker, ms.self())
      local router = ms.spawn(ms.group { first, route = "consistent_hash", key = key })
      send_versions(router, 1, 3)
      pool.add(router, second)
      send_versions(router, 4, 6)
      pool.remove(router, first)
      send_versions(router, 7, 9)
      pool.add(router, first)
      send_versions(router, 10, 12)
      assert_received_in_order(12)
    end)

    it("delivers what it holds before it stops", function()
      local router = ms.spawn(ms.pool {
        { sleeping_worker, ms.self() }, size = 1, route = "consistent_hash", key = key,
      })
      send_versions(router, 1, 3)
      pool.resize(router, 4)
      send_versions(router, 4, 6)
      router:stop()
      assert_received_in_order(6)
    end)

    it("lets a member remove itself from its handler", function()
      local function leaver(recorder)
        return { update = function(...) recorder:tell("stored", ...) end, leave = function(group)
          pool.remove(group, ms.self())
        end }
      end
      local member = ms.spawn(leaver, ms.self())
      local router = ms.spawn(ms.group { member, ms.spawn(leaver, ms.self()), route = "consistent_hash", key = key })
      send_versions(router, 1, 1)
      member:ask_within(1, "leave", router)
      send_versions(router, 2, 2)
      testing.settle()
      assert_received_in_order(2)
    end)
  end)
end

describe("a consistent-hash group with a blocked member", function()
  suite.use_fresh_system("virtual")

  it("holds only the keys that move away from that member", function()
    local function member(name)
      return { get = function() return name end, block = function() ms.sleep(100) end }
    end
    local blocked = ms.spawn(member, "blocked")
    local router = ms.spawn(ms.group { blocked, ms.spawn(member, "free"), route = "consistent_hash", key = 2 })
    local free_keys = {}
    for key = 1, 50 do
      if router:ask("get", key) == "free" then free_keys[#free_keys + 1] = key end
    end
    blocked:tell("block")
    pool.add(router, ms.spawn(member, "new"))
    local owners = {}
    for _, key in ipairs(free_keys) do owners[router:ask_within(1, "get", key)] = true end
    assert.same({ free = true, new = true }, owners)
  end)
end)

describe("a clustered consistent-hash pool", function()
  labs.close_after_each()

  for _, case in ipairs { { "leave", "b" }, { "start", "b" }, { "start", "a" } } do
    local change, stashing_node = case[1], case[2]
    it(("routes the stash of a worker on %s ahead of newer messages after a lab:%s"):format(stashing_node, change),
      function()
        local lab = labs.new { nodes = 3 }
        if change == "start" then lab:stop("c") end
        lab:on("a", function()
          local recorder = ms.self()
          local function worker()
            local is_stashing = false
            ms.on_stop(function() ms.sleep(0.2) end) -- Delays the return of the stash.
            return {
              start_stashing = function() is_stashing = true end,
              update = function(...)
                if is_stashing then return ms.stash() end
                recorder:tell("stored", ...)
              end,
            }
          end
          local size = change == "start" and 6 or 9
          local router = ms.spawn(ms.cluster.pool { worker, name = "pool", size = size, route = "consistent_hash",
            key = 2 })
          ms.sleep(1)
          local surplus_worker
          for number = 1, 3 do
            surplus_worker = surplus_worker or ms.lookup(("/user/pool/%s-%d/worker-3"):format(stashing_node, number))
          end
          surplus_worker:ask("start_stashing")
          ms.spawn(function()
            for version = 1, 40 do
              send_versions(router, version, version)
              ms.sleep(0.05)
            end
          end)
        end)
        lab:run(0.5)
        lab[change](lab, change == "start" and "c" or "b")
        lab:run(10)
        lab:on("a", assert_received_in_order, 40)
      end)
  end

  for _, change in ipairs { "start", "stop" } do
    it("keeps each key's order across a lab:" .. change .. " of a node", function()
      local lab = labs.new { nodes = 3 }
      if change == "start" then lab:stop("c") end
      lab:on("a", function()
        local router = ms.spawn(ms.cluster.pool { { sleeping_worker, ms.self() }, route = "consistent_hash", key = 2 })
        ms.spawn(function()
          for version = 1, 40 do
            send_versions(router, version, version)
            ms.sleep(0.05)
          end
        end)
      end)
      lab:run(0.5)
      lab[change](lab, "c")
      lab:run(10)
      assert.is_true(lab:on("a", function()
        local latest = {}
        for _ = 1, KEY_COUNT * 40 do
          local key, version = ms.receive("stored", 1)
          if not key or version ~= (latest[key] or 0) + 1 then return false end
          latest[key] = version
        end
        return true
      end))
    end)
  end
end)
