local applications = require "spec.support.applications"
local audit = require "iot.audit"
local fleet = require "iot.fleet"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local net = require "moonstage.io"
local node = require "iot.node"
local outcomes = require "spec.support.outcomes"
local store = require "iot.store"
local suite = require "spec.support.suite"

describe("the iot application", function()
  it("loses no acknowledged reading while nodes join, die and leave #slow", function()
    applications.assert_output(applications.run("iot"), outcomes.IOT)
  end)

  describe("has a database that", function()
    local path, query, close
    labs.close_after_each()
    suite.use_fresh_system("virtual")
    before_each(function()
      path = os.tmpname()
      query, close = store.connect(path)
      store.create(query)
    end)
    after_each(function()
      close()
      for _, suffix in ipairs { "", "-wal", "-shm" } do os.remove(path .. suffix) end
    end)

    it("rejects an earlier owner once a later one has loaded", function()
      local database, id, old, new = ms.spawn(store.spec(path)), "'; DROP TABLE devices; --", 2 ^ 40, 2 ^ 40 + 1
      assert.same({ seq = 0, total = 0 }, database:ask("claim", id, old))
      assert.is_true(database:ask("save", id, old, 1, 5, 5))
      assert.same({ seq = 1, total = 5 }, database:ask("claim", id, new))
      assert.is_false(database:ask("save", id, old, 2, 6, 11))
      assert.is_nil(database:ask("claim", id, old))
      assert.is_true(database:ask("save", id, new, 2, 7, 12))
      assert.same({ { id, 1, 5 }, { id, 2, 7 } }, query("SELECT * FROM readings"))
    end)

    it("rolls back a failed transaction, fails all its calls, and continues", function()
      local database = ms.spawn(store.spec(path))
      query([[CREATE TRIGGER refuse BEFORE INSERT ON readings BEGIN SELECT RAISE(ABORT, 'no room'); END]])
      local results, errors = ms.await_all {
        database:ask_async("claim", "x", 1), database:ask_async("save", "x", 1, 1, 5, 5),
      }
      assert.same({}, results)
      for i = 1, 2 do suite.assert_contains("no room", errors[i]) end
      assert.same({}, query("SELECT * FROM devices"))
      assert.same({ seq = 0, total = 0 }, database:ask("claim", "x", 1))
    end)

    it("is audited for lost and repeated readings, and for wrong states", function()
      local database, ranges = ms.spawn(store.spec(path)), { { first = 1, last = 2, rounds = 1 } }
      for device = 1, 2 do
        database:ask("claim", "d" .. device, 1)
        database:ask("save", "d" .. device, 1, 1, fleet.value(device, 1), fleet.value(device, 1))
      end
      assert.same({ lost = 0, surplus = 0, wrong = 0 }, audit(query, ranges))
      query("DELETE FROM readings WHERE device = 'd1'")
      query("INSERT INTO readings SELECT * FROM readings")
      query("UPDATE devices SET total = total + 1 WHERE id = 'd2'")
      assert.same({ lost = 1, surplus = 1, wrong = 1 }, audit(query, ranges))
    end)

    it("stores a repeated reading once, and nothing for an invalid line or after a gap", function()
      local lab = labs.new { nodes = { { name = "a", roles = { "gateway" } } } }
      local address = lab:on("a", node.gateway, { database = path, idle = 60, report = print })
      local answers = lab:on("a", function()
        local connection, seen = net.connect(address), {}
        for _, line in ipairs { "x 1 2.5", "x 1 2.5", "x 3 1\nx 2 1", "x 0 1", "x 3 1e999", "x 99999999999 1", "" } do
          connection:write(line .. "\n")
          seen[#seen + 1] = connection:read_line(5):gsub("^error.*", "error")
        end
        return seen
      end)
      assert.same({ "ok x 1", "ok x 1", "ok x 2", "error", "error", "error", "error" }, answers)
      assert.same({ { 2, 3.5 } }, query("SELECT seq, total FROM devices"))
      assert.equal(2, #query("SELECT * FROM readings"))
    end)
  end)
end)
