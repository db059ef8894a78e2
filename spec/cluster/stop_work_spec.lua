-- Work that is in progress when a node, a router or an entity stops.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local function count_notes(lab) return #labs.find_events(lab, { kind = "note" }) end

---Answers in batches, from a periodic timer.
local function database()
  local callers = {}
  ms.every(0.05, "commit")
  return {
    save = function() callers[#callers + 1] = ms.defer() end,
    commit = function()
      while callers[1] do table.remove(callers):reply(true) end
    end,
  }
end

---Saves one message at a time, and stashes the others meanwhile.
local function writer(_, db)
  local is_saving = false
  return {
    add = function()
      if is_saving then return ms.stash() end
      is_saving = true
      db:ask_async("save"):pipe("saved")
    end,
    saved = function(ok)
      assert(ok)
      note("saved")
      is_saving = false
      ms.unstash()
    end,
  }
end

describe("a shutdown", function()
  labs.close_after_each()

  for _, database_node in ipairs { "a", "b" } do
    it("of node b waits for an ordinary actor's futures piped from node " .. database_node, function()
      local lab = labs.new { nodes = 2 }
      local db = lab:on(database_node, function() return ms.spawn(database) end)
      lab:on("b", function()
        local ref = ms.spawn(writer, nil, db)
        for _ = 1, 10 do ref:tell("add") end
      end)
      lab:stop("b")
      assert.equal(10, count_notes(lab))
    end)
  end

  for name, timeout in pairs { ["is renewed after each timeout"] = 0.1, ["is answered for ever"] = 1 } do
    it("runs the stop hooks of an actor whose piped future " .. name, function()
      local lab = labs.new { nodes = 1, log_level = "off" }
      lab:on("a", function()
        local server = ms.spawn(function()
          return { poll = function() ms.after(0.2, "answer", ms.defer()) end, answer = function(to) to:reply() end }
        end)
        ms.spawn(function()
          local function poll() server:ask_async("poll"):pipe("polled", timeout) end
          ms.on_stop(function(reason) note(reason) end)
          poll()
          return { polled = poll }
        end)
      end)
      local stopped_at = lab:now()
      lab:stop("a")
      local event = labs.find_events(lab, { kind = "note" })[1]
      assert.equal("shutdown", event.values[1])
      assert.is_true(event.time - stopped_at < timeout * 3)
    end)
  end
end)

describe("stopping a router", function()
  labs.close_after_each()

  it("of local entities lets them finish their work and ask each other", function()
    local lab = labs.new { nodes = 1 }
    lab:on("a", function()
      local router = ms.spawn(ms.entities { function(id, db)
        local handlers = writer(id, db)
        function handlers.relay()
          ms.sleep(0.1)
          ms.parent():ask(id + 10, "add")
        end
        return handlers
      end, ms.spawn(database) })
      for id = 1, 5 do
        for _ = 1, 10 do router:tell(id, "add") end
        router:tell(id, "relay")
      end
      router:stop()
    end)
    lab:run(5)
    assert.equal(55, count_notes(lab))
  end)

  for _, kind in ipairs { "sharded", "singleton" } do
    it("of a " .. kind .. " service moves its instances without losing a message", function()
      local lab = labs.new { nodes = 3 }
      local db = lab:on("c", function() return ms.spawn(database) end)
      for _, name in ipairs { "a", "b", "c" } do
        lab:on(name, function() ms.cluster[kind] { function() return writer(nil, db) end, name = "service" } end)
      end
      lab:on("b", function()
        ms.spawn(function()
          local service = ms.cluster.service("service")
          for number = 1, 100 do
            (kind == "sharded" and service:ref(number % 20) or service):tell("add")
            ms.sleep(0.002)
          end
        end)
      end)
      lab:run(0.05)
      lab:on("a", function() ms.cluster.service("service"):stop() end)
      lab:run(10)
      assert.equal(100, count_notes(lab))
      assert.is_nil(lab:on("a", ms.lookup, "/system/" .. kind .. "%2Dservice"))
    end)
  end
end)

describe("a child's stop hook can use its older siblings", function()
  labs.close_after_each()

  local function spawn_chain(length)
    local older
    for _ = 1, length do
      older = ms.spawn(function(sibling)
        ms.on_stop(function()
          ms.sleep(0.01)
          if sibling then note(sibling:ask("ping")) end
        end)
        return { ping = function() return "pong" end }
      end, older)
    end
    return { ping = function() end }
  end

  local function parent()
    ms.spawn(spawn_chain, 3)
    return spawn_chain(4)
  end

  it("when an entity is passivated", function()
    local lab = labs.new { nodes = 1 }
    lab:on("a", function() ms.spawn(ms.entities { parent, idle = 1 }):ask("id", "ping") end)
    lab:run(3)
    assert.equal(5, count_notes(lab))
  end)

  for name, get_spec in pairs {
    supervisor = function() return ms.supervisor { parent } end,
    pool = function() return ms.pool { parent, size = 1 } end,
  } do
    it("in a shutdown, under a " .. name, function()
      local lab = labs.new { nodes = 1 }
      lab:on("a", function() ms.spawn(get_spec()) end)
      lab:run(1)
      lab:stop("a")
      assert.equal(5, count_notes(lab))
    end)
  end

  it("unless so many slow hooks would miss the deadline, which then all run", function()
    local lab = labs.new { nodes = 1 }
    lab:on("a", function()
      ms.spawn(ms.entities { function()
        for _ = 1, 100 do
          ms.spawn(function()
            ms.on_stop(function() ms.sleep(0.2) note("stopped") end)
            return {}
          end)
        end
        return { ping = function() end }
      end }):ask("id", "ping")
    end)
    lab:stop("a")
    assert.equal(100, count_notes(lab))
  end)
end)

describe("a descendant on another node", function()
  labs.close_after_each()

  local function work(entity)
    for _ = 1, 6 do ms.sleep(0.25) end
    entity:tell("done")
  end

  local function wait_for_messages() return { run = work } end

  local START_WORK = {
    child = function() ms.spawn { work, ms.self(), node = "b" } end,
    grandchild = function()
      ms.spawn { function(entity)
        ms.spawn({ wait_for_messages, node = "c" }):tell("run", entity)
        return {}
      end, ms.self(), node = "b" }
    end,
  }

  local function start_entity(start_work)
    local lab = labs.new { nodes = 3 }
    lab:on("a", function()
      ms.spawn(ms.entities { function()
        ms.on_stop(function() note("stopped") end)
        return { start = start_work, done = function() note("done") end }
      end, idle = 0.5 }):ask("id", "start")
    end)
    return lab
  end

  local function get_notes(lab)
    local texts = {}
    for index, event in ipairs(labs.find_events(lab, { kind = "note" })) do texts[index] = event.values[1] end
    return texts
  end

  for name, start_work in pairs(START_WORK) do
    it("delays idle passivation only while it works, as a " .. name, function()
      local lab = start_entity(start_work)
      lab:run(5)
      assert.same({ "done", "stopped" }, get_notes(lab))
    end)

    it("delays a shutdown only while it works, as a " .. name, function()
      local lab = start_entity(start_work)
      local stopped_at = lab:now()
      lab:stop("a")
      assert.same({ "done", "stopped" }, get_notes(lab))
      assert.is_true(lab:now() - stopped_at < 2)
    end)
  end

  it("prevents idle passivation while it has a pending timer", function()
    local lab = start_entity(function()
      ms.spawn { function(entity)
        ms.after(3, "expire")
        return { expire = function() entity:tell("done") end }
      end, ms.self(), node = "b" }
    end)
    lab:run(8)
    assert.same({ "done", "stopped" }, get_notes(lab))
  end)
end)
