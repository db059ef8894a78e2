-- What a shard or a singleton takes with it to another node.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

---The first values of the notes with this tag.
local function get_notes(lab, tag)
  local values = {}
  for _, event in ipairs(labs.find_events(lab, { kind = "note" })) do
    if event.values[1] == tag then values[#values + 1] = event.values[2] end
  end
  return values
end

local function get_range(count)
  local numbers = {}
  for i = 1, count do numbers[i] = i end
  return numbers
end

---Stashes every "put" on node a, and handles them anywhere else.
local function stasher()
  ms.on_stop(function() ms.sleep(0.2) end)
  return { put = function(number, seconds)
    if ms.cluster.node() == "a" then return ms.stash() end
    if seconds then ms.sleep(seconds) end
    note("put", number)
    return ms.cluster.node()
  end }
end

local function get_service() return ms.cluster.service("service") end

describe("a move", function()
  labs.close_after_each()

  local function start_singleton(behaviour, options)
    return labs.new { nodes = 3, setup = function()
      local spec = { behaviour, name = "service" }
      for name, value in pairs(options or {}) do spec[name] = value end
      ms.cluster.singleton(spec)
    end }
  end

  for _, how in ipairs { "leave", "stop" } do
    it("by " .. how .. " delivers the stash first, even over a slower link than the sender's", function()
      local lab = start_singleton(stasher, { mailbox = { capacity = 5 } })
      lab:link("a", "b", { delay = 0.1 })
      lab:on("c", function()
        ms.spawn(function()
          for number = 1, 200 do
            get_service():tell("put", number)
            ms.sleep(0.01)
          end
        end)
      end)
      lab:run(0.3)
      lab[how](lab, "a")
      lab:run(5)
      assert.same(get_range(200), get_notes(lab, "put"))
    end)
  end

  it("answers a stashed ask after the old owner has gone", function()
    local lab = start_singleton(stasher)
    for _, name in ipairs { "b", "c" } do
      lab:on(name, function() ms.spawn(function() note("reply", get_service():ask_within(30, "put", 1, 5)) end) end)
    end
    lab:run(0.1)
    lab:stop("a")
    lab:run(15)
    assert.same({ "b", "b" }, get_notes(lab, "reply"))
  end)

  it("of a cluster pool's worker returns its stash to the pool", function()
    local lab = labs.new { nodes = 2 }
    local pool = lab:on("a", function()
      return ms.spawn(ms.cluster.pool { function()
        local is_stashing = ms.cluster.node() == "b"
        return { resize = function(number)
          if is_stashing then return ms.stash() end
          note("put", number)
          return number
        end }
      end, per_node = 1 })
    end)
    lab:run(1)
    lab:on("a", function()
      for number = 1, 4 do pool:tell("resize", number) end
      for number = 5, 6 do
        ms.spawn(function() note("reply", pool:ask_within(30, "resize", number)) end)
      end
    end)
    lab:run(1)
    assert.equal(3, #get_notes(lab, "put"))
    lab:leave("b")
    lab:run(5)
    local numbers = get_notes(lab, "put")
    table.sort(numbers)
    assert.same(get_range(6), numbers)
    assert.equal(2, #get_notes(lab, "reply"))
  end)

  it("continues an endless chain of messages to self on the new owner", function()
    local lab = start_singleton(function()
      return { count = function(number)
        note("count", number)
        ms.sleep(0.1)
        ms.self():tell("count", number + 1)
      end }
    end)
    lab:on("c", function() get_service():tell("count", 1) end)
    lab:stop("a")
    local count_at_stop = #get_notes(lab, "count")
    lab:run(2)
    local counts = get_notes(lab, "count")
    assert.is_true(#counts > count_at_stop + 10)
    assert.same(get_range(#counts), counts)
  end)

  it("sends the stop message after the pending work, and not to the successor", function()
    local lab = start_singleton(function()
      return {
        work = function() ms.spawn(function() ms.sleep(0.5) ms.parent():tell("done") end) end,
        done = function() note("step", "done") end,
        close = function() note("step", "close") ms.stash() ms.stop() end,
      }
    end, { stop_message = "close" })
    lab:on("c", function() get_service():ask("work") end)
    lab:stop("a")
    lab:run(5)
    assert.same({ "done", "close" }, get_notes(lab, "step"))
  end)

  it("lets the children of stopping entities ask any entity of their node", function()
    local function wallet()
      return {
        get_node = ms.cluster.node,
        credit = function() return "credited" end,
        transfer = function(target)
          ms.spawn(function()
            ms.sleep(0.1)
            note("transfer", target:ask_within(1, "credit"))
          end)
        end,
      }
    end
    local lab = labs.new { nodes = 2, setup = function() ms.cluster.sharded { wallet, name = "service" } end }
    local count = lab:on("a", function()
      local ids = {}
      for id = 1, 600 do ids[#ids + 1] = get_service():ask(id, "get_node") == "a" and id or nil end
      for i, id in ipairs(ids) do get_service():ask(id, "transfer", get_service():ref(ids[i % #ids + 1])) end
      return #ids
    end)
    lab:stop("a")
    assert.equal(count, #get_notes(lab, "transfer"))
  end)
end)
