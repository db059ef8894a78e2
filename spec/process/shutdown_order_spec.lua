-- The order of stop hooks at a shutdown.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local function get_notes(lab)
  local notes = {}
  for i, event in ipairs(labs.find_events(lab, { kind = "note" })) do notes[i] = table.concat(event.values, " ") end
  return notes
end

local function database()
  ms.on_stop(function() note("close") end)
  return { save = function(name) ms.sleep(0.01) note("save", name) end }
end

local function save_on_stop(name, db)
  ms.on_stop(function() (db or ms.lookup("/user/db")):ask("save", name) end)
  return { touch = function() end }
end

local function get_stop_notes(setup, options)
  options = options or {}
  options.nodes, options.setup = 1, setup
  local lab = labs.new(options)
  lab:run(options.real and 0 or 1)
  lab:stop("a")
  return get_notes(lab)
end

describe("a shutdown", function()
  labs.close_after_each()

  for _, real in ipairs { false, true } do
    it("runs the hooks of the script, the entities, and the rest in reverse" .. (real and " #slow" or ""), function()
      local notes = get_stop_notes(function()
        local carts = ms.cluster.sharded { save_on_stop, name = "cart" }
        local db = ms.spawn { database, name = "db" }
        ms.cluster.singleton { save_on_stop, "singleton", name = "one" }:ask("touch")
        ms.spawn(ms.entities { save_on_stop }):ask("local", "touch")
        for _, name in ipairs { "first", "second" } do ms.spawn(save_on_stop, name):ask("touch") end
        carts:ask("cart", "touch")
        save_on_stop("script", db)
      end, { real = real })
      assert.same({ "save script", "save local", "save cart", "save singleton", "save second", "save first", "close" },
        notes)
    end)
  end

  it("lets a child's hook use its older siblings and its parent", function()
    assert.same({ "save child", "parent answered", "close", "parent terminated" }, get_stop_notes(function()
      ms.spawn(function()
        local db = ms.spawn(database)
        local child = ms.spawn(function()
          ms.on_stop(function() ms.parent():ask("ping") end)
          return save_on_stop("child", db)
        end)
        ms.watch(child)
        ms.on_stop(function() note("parent", (ms.receive(nil, 0))) end)
        return { ping = function() note("parent answered") end, terminated = function() note("replaces it") end }
      end)
    end))
  end)

  it("stops a late child of an old actor before a newer actor", function()
    assert.same({ "save session", "close" }, get_stop_notes(function()
      local server = ms.spawn(function() return { connect = function() ms.spawn(save_on_stop, "session") end } end)
      ms.spawn { database, name = "db" }
      server:ask("connect")
    end))
  end)

  it("counts the workers of a pool as started with the pool", function()
    assert.same({ "save client", "close", "close" }, get_stop_notes(function()
      ms.spawn(save_on_stop, "client", ms.spawn(ms.pool { database, size = 2 }))
    end))
  end)

  it("stops a child from start_child before a newer actor, and the first children after it", function()
    assert.same({ "save late", "close", "save client", "close" }, get_stop_notes(function()
      local supervisor = ms.spawn(ms.supervisor { { database, name = "db" }, name = "app" })
      ms.spawn(save_on_stop, "client", ms.lookup("/user/app/db", 1))
      supervisor:ask("start_child", { save_on_stop, "late", ms.spawn(database) })
    end))
  end)

  it("orders the children from start_child across supervisors, and their replacements", function()
    assert.same({ "close", "save late", "close" }, get_stop_notes(function()
      local first, second = ms.spawn(ms.supervisor {}), ms.spawn(ms.supervisor { name = "second" })
      local db = second:ask("start_child", { database, name = "db" })
      first:ask("start_child", function()
        ms.on_stop(function() ms.lookup("/user/second/db"):ask("save", "late") end)
        return {}
      end)
      db:kill()
    end))
  end)

  for kind, options in pairs { fixed = { size = 1 }, elastic = { min = 0, max = 1 } } do
    it("stops a later worker of a " .. kind .. " pool before a newer actor, and keeps the pool usable", function()
      local notes = get_stop_notes(function()
        local function worker()
          local db = ms.lookup("/user/db")
          if db then save_on_stop("worker", db) end
          return { save = function(name) note("pool saves", name) end }
        end
        local pool = ms.spawn(ms.pool { worker, size = options.size, min = options.min, max = options.max })
        ms.spawn(function()
          ms.on_stop(function()
            for _ = 1, 2 do pool:ask("save", "client") end
          end)
          return {}
        end)
        ms.sleep(0.1)
        ms.spawn { database, name = "db" }
        if options.size then require("moonstage.pool").resize(pool, 2) end
        pool:ask("save", "script")
      end)
      assert.same({ "pool saves script", "save worker", "close", "pool saves client", "pool saves client" }, notes)
    end)
  end

  it("starts an entity for a later hook, and runs its hook too", function()
    assert.same({ "save cart", "close" }, get_stop_notes(function()
      ms.spawn { database, name = "db" }
      local carts = ms.cluster.sharded { save_on_stop, name = "cart" }
      ms.spawn(function()
        ms.on_stop(function() carts:ask("cart", "touch") end)
        return {}
      end)
    end))
  end)

  it("ends although two entities' hooks start each other", function()
    local notes = get_stop_notes(function()
      ms.spawn { database, name = "db" }
      ms.spawn(ms.entities { function(id)
        ms.on_stop(function() ms.parent():tell(3 - id, "touch") end)
        return { touch = function() end }
      end }):ask(1, "touch")
    end)
    assert.same({ "close" }, notes)
  end)

  it("runs hooks together if one after another they would miss the deadline, and the oldest last", function()
    local notes = get_stop_notes(function()
      local db = ms.spawn(database)
      for i = 1, 50 do
        ms.spawn(function()
          save_on_stop(i, db)
          ms.on_stop(function() ms.sleep(0.5) end)
          return {}
        end)
      end
    end)
    assert.same({ 51, "close" }, { #notes, notes[#notes] })
  end)

  it("keeps the order after its deadline", function()
    assert.same({ "save entity", "save busy", "close" }, get_stop_notes(function()
      ms.cluster.leave()
      ms.spawn { database, name = "db" }
      ms.spawn(ms.entities { save_on_stop }):ask("entity", "touch")
      ms.spawn(function()
        save_on_stop("busy")
        return { work = function() ms.sleep(100) end }
      end):tell("work")
    end))
  end)
end)

describe("the shutdown of the last node, when an entity passivates itself and stashes its other messages,", function()
  labs.close_after_each()

  -- Each instance takes 0.5 s to stop, so the jobs take longer than the first half of the 5 s deadline.
  local function get_job_notes(job_count, is_stuck_at_last)
    return get_stop_notes(function()
      local db = ms.spawn { database, name = "db" }
      local jobs = ms.cluster.sharded { name = "jobs", function()
        local has_worked = false
        ms.on_stop(function() ms.sleep(0.5) end)
        return { job = function(n)
          ms.passivate()
          if has_worked or is_stuck_at_last and n == job_count then return ms.stash() end
          has_worked = true
          db:ask("save", n)
        end }
      end }
      for n = 1, job_count do jobs:tell("a", "job", n) end
    end)
  end

  local function get_expected_notes(save_count)
    local notes = {}
    for n = 1, save_count do notes[n] = "save " .. n end
    notes[#notes + 1] = "close"
    return notes
  end

  it("starts successors until all are handled, before it stops the database", function()
    assert.same(get_expected_notes(9), get_job_notes(9))
  end)

  it("stops starting successors when one handles no message", function()
    assert.same(get_expected_notes(8), get_job_notes(9, true))
  end)
end)
