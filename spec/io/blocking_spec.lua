-- Ordinary rocks block their thread. Each test blocks more actors than there are threads, on a
-- condition that only another actor can satisfy, so it passes only if the other actors keep
-- running.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local DRIVERS = {
  LuaSQL = function(path)
    local environment = require("luasql.sqlite3").sqlite3()
    local connection = assert(environment:connect(path))
    return function(statement)
      local cursor = assert(connection:execute(statement))
      if type(cursor) == "number" then return end
      local value = cursor:fetch()
      cursor:close()
      return value
    end, function()
      connection:close()
      environment:close()
    end
  end,
  LuaDBI = function(path)
    local connection = assert(require("DBI").Connect("SQLite3", path))
    connection:autocommit(true)
    return function(statement)
      local prepared = assert(connection:prepare(statement))
      assert(prepared:execute())
      local row = statement:find("^SELECT") and prepared:fetch()
      prepared:close()
      return row and row[1]
    end, function() connection:close() end
  end,
}

local function database(connect, path, observer)
  local execute, close = connect(path)
  ms.on_stop(close)
  execute("PRAGMA busy_timeout = 60000")
  execute("PRAGMA synchronous = OFF")
  return {
    execute = execute,
    insert = function(n)
      observer:tell("inserting")
      execute(("INSERT INTO numbers VALUES (%d)"):format(n))
    end,
  }
end

for name, connect in pairs(DRIVERS) do
  describe("SQLite through " .. name, function()
    local path
    before_each(function() path = os.tmpname() end)
    suite.use_fresh_system("real")
    after_each(function() os.remove(path) end)

    it("blocks only the pool of isolated actors that waits for a lock", function()
      local lock_holder = ms.spawn { database, connect, path, isolated = true }
      lock_holder:ask_within(60, "execute", "CREATE TABLE numbers (n INTEGER)")
      lock_holder:ask_within(60, "execute", "BEGIN IMMEDIATE")
      local pool = ms.spawn(ms.pool { { database, connect, path, ms.self(), isolated = true }, size = 4 })
      local inserts = {}
      for n = 1, 4 do inserts[n] = pool:ask_async("insert", n) end
      for _ = 1, 4 do assert.same({}, { ms.receive("inserting", 60) }) end

      for n = 1, 20 do assert.equal(n, ms.spawn(actors.echo):ask(n)) end
      assert.equal("timeout", actors.capture_error(inserts[1].await, inserts[1], 0).code)

      lock_holder:ask_within(60, "execute", "COMMIT")
      assert.same({}, select(2, ms.await_all(inserts, 60)))
      assert.equal(10, pool:ask_within(60, "execute", "SELECT sum(n) FROM numbers"))
    end)

    it("gets a new connection when an invalid statement restarts its actor", function()
      local db = ms.spawn { database, connect, path, isolated = true }
      db:ask_within(60, "execute", "CREATE TEMPORARY TABLE scratch (n INTEGER)")
      suite.assert_contains("syntax error", actors.capture_error(db.ask_within, db, 60, "execute", "NONSENSE"))
      assert.equal(0, db:ask_within(60, "execute", "SELECT count(*) FROM sqlite_temp_master"))
    end)
  end)
end

describe("LuaSocket", function()
  suite.use_fresh_system("real")

  it("blocks isolated actors until an ordinary actor has answered them all", function()
    local server = require("moonstage.io").listen(0)
    ms.spawn(function(listener)
      local waiting = {}
      for i = 1, 4 do waiting[i] = listener:accept() end
      for _, connection in ipairs(waiting) do connection:write("all here\n") end
    end, server)
    local function client(port)
      local socket = assert(require("socket").connect("127.0.0.1", port))
      socket:settimeout(60)
      ms.parent():tell("got", (socket:receive("*l")))
      socket:close()
    end
    for _ = 1, 4 do ms.spawn { client, server.port, isolated = true } end
    for _ = 1, 4 do assert.equal("all here", ms.receive("got", 60)) end
  end)
end)
