local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local function owner()
  note("start", ms.cluster.token())
  ms.on_stop(function()
    ms.sleep(0.5)
    note("stop")
  end)
  return {
    put = function(number) note("put", number) end,
    where = function() return ms.cluster.node(), ms.cluster.token() end,
    prepare_stop = function(word)
      note("prepare_stop", word)
      ms.stop()
    end,
  }
end

---Returns each note as "node event value".
local function get_timeline(lab, what)
  local list = {}
  for _, event in ipairs(labs.find_events(lab, { kind = "note" })) do
    local kind, value = event.values[1], event.values[2]
    if what == kind then list[#list + 1] = value end
    if not what and kind ~= "put" then
      list[#list + 1] = event.node .. " " .. kind .. (kind == "prepare_stop" and " " .. value or "")
    end
  end
  return list
end

describe("a singleton", function()
  labs.close_after_each()

  local function singleton(options)
    local spec = { owner, name = "one" }
    for name, value in pairs(options or {}) do spec[name] = value end
    return ms.cluster.singleton(spec)
  end

  local function where()
    return singleton():ask_within(30, "where")
  end

  it("runs once, on the oldest member with its role, behind a ref on every node", function()
    local lab = labs.new {
      nodes = { "a", { name = "b", roles = { "db" } }, { name = "c", roles = { "db" } } },
      setup = function() singleton { role = "db" } end,
    }
    for _, name in ipairs { "a", "b", "c" } do assert.equal("b", (lab:on(name, where))) end
    lab:start("d", { roles = { "db" } })
    assert.is_true(lab:on("d", function() return singleton() == singleton() end))
    assert.same({ "b start" }, get_timeline(lab))
  end)

  it("buffers messages until a member with its role joins", function()
    local lab = labs.new { nodes = 1, setup = function() singleton { role = "db" } end }
    lab:on("a", function() singleton():tell("put", 1) end)
    lab:run(30)
    lab:start("b", { roles = { "db" } })
    lab:run(1)
    assert.same({ 1 }, get_timeline(lab, "put"))
  end)

  for _, how in ipairs { "leave", "stop" } do
    it("moves on a " .. how .. " after the old one has stopped, with all its messages in order", function()
      local lab = labs.new { setup = function() singleton { stop_message = { "prepare_stop", "bye" } } end }
      lab:on("c", function()
        ms.spawn(function()
          for i = 1, 300 do
            singleton():tell("put", i)
            ms.sleep(0.005)
          end
        end)
      end)
      lab:run(0.2)
      lab[how](lab, "a")
      lab:run(5)
      assert.same({ "a start", "a prepare_stop bye", "a stop", "b start" }, get_timeline(lab))
      assert.same(actors.range(1, 300), get_timeline(lab, "put"))
    end)
  end

  for _, fault in ipairs { "kill", "pause", "partition" } do
    it("has a successor with a higher token within 10 s of a " .. fault, function()
      local lab = labs.new { setup = function() singleton() end }
      lab:run(1.3)
      lab[fault](lab, fault == "partition" and { "a" } or "a")
      lab:run(10)
      assert.same(fault == "partition" and { "a start", "a stop", "b start" } or { "a start", "b start" },
        get_timeline(lab))
      local tokens = get_timeline(lab, "start")
      assert.is_true(tokens[2] > tokens[1])
      assert.same({ "b", tokens[2] }, { lab:on("c", where) })
    end)
  end

  it("reports the message whose handler is aborted when its lease expires", function()
    local function sleeper() return { sleep = function() ms.sleep(60) end } end
    local lab = labs.new()
    lab:on("a", function()
      ms.subscribe("dead_letter")
      local ref = ms.cluster.singleton { sleeper, name = "sleeper" }
      ref:tell("sleep", 1)
      ref:tell("sleep", 2)
    end)
    lab:partition { "a" }
    assert.same({ "unreachable 1", "dead 2" }, lab:on("a", function()
      local dead_letters = {}
      for i = 1, 2 do
        local _, cause, _, number = ms.receive("dead_letter", 10)
        dead_letters[i] = ("%s %s"):format(cause, number)
      end
      return dead_letters
    end))
  end)

  it("handles none of its queued messages after a pause longer than its lease", function()
    local lab = labs.new { setup = function() singleton() end }
    local instance = lab:on("a", function() return ms.children(singleton())[1] end)
    lab:on("a", function()
      ms.spawn(function()
        ms.sleep(1)
        instance:tell("put", 1)
      end)
    end)
    lab:pause("a")
    lab:run(10)
    lab:resume("a")
    lab:run(10)
    assert.same({}, get_timeline(lab, "put"))
  end)
end)

describe("sharded entities", function()
  labs.close_after_each()

  local COUNT = 400

  local function entity(id)
    local count = 0
    return {
      where = function() return ms.cluster.node(), id end,
      count = function()
        count = count + 1
        return count
      end,
    }
  end

  local function entities(options)
    options = options or {}
    return ms.cluster.sharded { entity, name = "many", role = options.role, idle = options.idle }
  end

  local function get_owner_nodes()
    local ref, futures = entities(), {}
    for id = 1, COUNT do futures[id] = ref:ref(id):ask_async("where") end
    return (ms.await_all(futures, 30))
  end

  local function list_moves(before, after)
    local found = {}
    assert.equal(COUNT, #after)
    for id = 1, COUNT do
      if before[id] ~= after[id] then found[#found + 1] = before[id] .. ">" .. after[id] end
    end
    return found
  end

  it("move about 1/n to a node that joins, and no others", function()
    local lab = labs.new { setup = function() entities() end }
    local before = lab:on("a", get_owner_nodes)
    assert.same(before, lab:on("c", get_owner_nodes))
    lab:start("d")
    local moved = list_moves(before, lab:on("b", get_owner_nodes))
    assert.near(COUNT / 4, #moved, COUNT / 12)
    for _, move in ipairs(moved) do assert.matches(">d$", move) end
  end)

  it("start again elsewhere when their node dies, and the others keep their state", function()
    local lab = labs.new { setup = function() entities() end }
    local function count_all()
      local counts = {}
      for id = 1, COUNT do counts[id] = entities():ref(id):ask("count") end
      return counts
    end
    local before = lab:on("a", get_owner_nodes)
    lab:on("a", count_all)
    lab:kill("b")
    lab:run(10)
    for id, count in ipairs(lab:on("c", count_all)) do assert.equal(before[id] == "b" and 1 or 2, count) end
  end)

  it("run only on members with their role, and are passivated when idle", function()
    local lab = labs.new {
      nodes = { "a", { name = "b", roles = { "db" } } }, setup = function() entities { role = "db", idle = 10 } end,
    }
    local function count_entities() return ms.cluster.services()[1].entities end
    assert.equal(("b"):rep(COUNT), table.concat(lab:on("a", get_owner_nodes)))
    assert.same({ 0, COUNT }, { lab:on("a", count_entities), lab:on("b", count_entities) })
    lab:run(11)
    assert.equal(0, lab:on("b", count_entities))
    assert.same({ "b", 7 }, { lab:on("a", function() return entities():ref(7):ask("where") end) })
  end)
end)
