-- The database: SQLite through LuaDBI. Its calls block, so each connection is in an isolated actor.
local DBI = require "DBI"
local ms = require "moonstage"

local store = {}

local SCHEMA = {
  "PRAGMA journal_mode = WAL",
  [[CREATE TABLE devices (id TEXT PRIMARY KEY, token INTEGER NOT NULL, seq INTEGER NOT NULL DEFAULT 0,
    value REAL, total REAL NOT NULL DEFAULT 0) WITHOUT ROWID]],
  "CREATE TABLE readings (device TEXT NOT NULL, seq INTEGER NOT NULL, value REAL NOT NULL)",
  -- One statement thus saves both the device's state and its reading, or neither.
  [[CREATE TRIGGER history AFTER UPDATE OF seq ON devices
    BEGIN INSERT INTO readings VALUES (new.id, new.seq, new.value); END]],
}

-- Loading raises the row's token, so an earlier owner can save nothing that the new one has not seen.
local CLAIM = [[INSERT INTO devices (id, token) VALUES (?1, ?2)
  ON CONFLICT (id) DO UPDATE SET token = ?2 WHERE token <= ?2 RETURNING seq, total]]
local SAVE = [[UPDATE devices SET seq = ?3, value = ?4, total = ?5
  WHERE id = ?1 AND token = ?2 AND seq = ?3 - 1 RETURNING seq]]

local function fetch_rows(statement, ...)
  assert(statement:execute(...))
  local rows = {}
  for row in statement:rows() do rows[#rows + 1] = row end
  return rows
end

---@param path string
---@return fun(sql: string, ...: any): any[][] query Binds the values, and returns the rows.
---@return fun() close
function store.connect(path)
  local connection, prepared = assert(DBI.Connect("SQLite3", path)), {}
  connection:autocommit(true)
  local function query(sql, ...)
    prepared[sql] = prepared[sql] or assert(connection:prepare(sql))
    local ok, result = pcall(fetch_rows, prepared[sql], ...)
    if ok then return result end
    -- A statement that has failed would report that again at its next use.
    prepared[sql]:close()
    prepared[sql] = nil
    error(result, 0)
  end
  query("PRAGMA busy_timeout = 2000")
  query("PRAGMA synchronous = NORMAL") -- A commit survives a crash, but not a power failure.
  return query, function()
    for _, statement in pairs(prepared) do statement:close() end
    connection:close()
  end
end

---@param query fun(sql: string) Of a new, empty database.
function store.create(query)
  for _, sql in ipairs(SCHEMA) do query(sql) end
end

local function run_transaction(query, batch)
  query("BEGIN IMMEDIATE")
  for _, call in ipairs(batch) do call.result = call.work() end
  query("COMMIT")
end

-- A commit costs far more than a statement, so the calls that are waiting share one. None is answered before it.
local function connection(path)
  local query, close = store.connect(path)
  ms.on_stop(close)
  local batch = {}
  local function enqueue(work)
    batch[#batch + 1] = { work = work, caller = ms.defer() }
    if #batch == 1 then ms.self():tell("commit") end
  end
  -- A stale token is a reply and not an error, so that it does not count against the breaker.
  return {
    claim = function(id, token)
      enqueue(function()
        local row = query(CLAIM, id, token)[1]
        return row and { seq = row[1], total = row[2] }
      end)
    end,
    save = function(id, token, seq, value, total)
      enqueue(function() return query(SAVE, id, token, seq, value, total)[1] ~= nil end)
    end,
    commit = function()
      local ok, err = pcall(run_transaction, query, batch)
      if not ok then pcall(query, "ROLLBACK") end -- That fails too if no transaction is open.
      for _, call in ipairs(batch) do
        if ok then call.caller:reply(call.result) else call.caller:fail(err) end
      end
      batch = {}
    end,
  }
end

---A pool of connections behind a circuit breaker. One device's calls go to one connection, and so stay in order.
---@param path string
---@param on_change? fun(state: string) Of the breaker.
---@return moonstage.Spec
function store.spec(path, on_change)
  local worker = { connection, path, isolated = true }
  return ms.breaker {
    ms.pool { worker, size = 2, route = "consistent_hash", key = 2 },
    name = "database", max_failures = 5, call_timeout = 4, reset_timeout = 0.5, on_change = on_change,
  }
end

return store
