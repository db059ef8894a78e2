local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local pool = require "moonstage.pool"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

---Fails an ask without failing itself, or answers it after `delay` seconds.
local function member(delay)
  return {
    quote = function()
      if not delay then return ms.defer():fail("no quote") end
      ms.sleep(delay)
      return "answer"
    end,
    who = ms.self,
  }
end

local function spawn_members(count)
  local members = {}
  for i = 1, count do members[i] = ms.spawn(member) end
  return members
end

local function spawn_group(members, route)
  return ms.spawn(ms.group { members, route = route or "first_reply" })
end

local function assert_fails_promptly(group, code)
  assert.equal(code, actors.capture_error(group.ask_within, group, 1000, "quote").code)
end

describe("an ask to all the members of a group", function()
  suite.use_fresh_system("virtual")

  for _, size in ipairs { 1, 2, 255, 256, 2047, 2048, 2049, 66000 } do
    it(("waits for the one answer, or for all %d failures%s"):format(size, size > 5000 and " #slow" or ""), function()
      local members = spawn_members(size)
      local group = spawn_group(members, size % 2 == 0 and "broadcast" or "first_reply")
      assert_fails_promptly(group, "failed")
      pool.add(group, ms.spawn(member, 10))
      assert.equal("answer", group:ask_within(1000, "quote"))
    end)
  end

  it("fails if there is no member", function()
    assert_fails_promptly(spawn_group {}, "dead")
  end)

  it("counts the members of nested groups of different sizes", function()
    local function spawn_nested(last)
      return spawn_group { ms.spawn(member), spawn_group {}, spawn_group(spawn_members(7)), spawn_group { last } }
    end
    assert.equal("answer", spawn_nested(ms.spawn(member, 10)):ask_within(1000, "quote"))
    assert_fails_promptly(spawn_nested(spawn_group(spawn_members(3))), "failed")
  end)

  it("counts members that die before they answer", function()
    local members = { ms.spawn(member, 5), ms.spawn(member, 5), ms.spawn(member, 10) }
    local future = spawn_group(members):ask_async("quote")
    testing.settle()
    members[1]:kill()
    members[2]:kill()
    assert.equal("answer", future:await(1000))
  end)
end)

describe("a group that changes one member at a time", function()
  suite.use_fresh_system("virtual")

  for name, key in pairs { ["the core"] = 2, Lua = function(_, value) return value end } do
    it("routes each key as a new group of those members does, when it is routed in " .. name, function()
      local members, kept = spawn_members(40), {}
      local group = ms.spawn(ms.group { {}, route = "consistent_hash", key = key })
      for _, ref in ipairs(members) do pool.add(group, ref) end
      for i, ref in ipairs(members) do
        if i % 3 == 1 then pool.remove(group, ref) else kept[#kept + 1] = ref end
      end
      local expected = ms.spawn(ms.group { kept, route = "consistent_hash", key = key })
      for i = 1, 200 do assert.equal(expected:ask("who", i), group:ask("who", i)) end
    end)
  end
end)

describe("a pool that is resized by one worker at a time", function()
  suite.use_fresh_system("virtual")

  it("uses exactly its present workers", function()
    local ref = ms.spawn(ms.pool { member, size = 3 })
    for _, size in ipairs { 4, 5, 8, 7, 4, 5 } do
      pool.resize(ref, size)
      testing.settle()
      local expected, reached = {}, {}
      for _, worker in ipairs(ms.children(ref)) do expected[worker:path()] = true end
      for _ = 1, size do reached[ref:ask("who"):path()] = true end
      assert.same(expected, reached)
    end
  end)
end)

describe("a large clustered group", function()
  labs.close_after_each()

  local function register_members(count, delay)
    for _ = 1, count do ms.cluster.register("quotes", ms.spawn(member, delay)) end
  end

  local function start_group(route)
    ms.spawn(ms.cluster.group { "quotes", route = route, name = "group" })
  end

  local function ask_group()
    local ok, result = pcall(function() return ms.lookup("a:/user/group"):ask_within(20, "quote") end)
    return ok and result or result.code
  end

  it("answers a first_reply ask from another node after thousands of failures", function()
    local lab = labs.new { nodes = { "a", "b", "c" } }
    for _, node in ipairs { "a", "b" } do lab:on(node, register_members, 1100) end
    lab:on("a", start_group, "first_reply")
    lab:run(2)
    assert.equal("failed", lab:on("c", ask_group))
    lab:on("b", register_members, 1, 3)
    lab:run(2)
    assert.equal("answer", lab:on("c", ask_group))
  end)

  for _, route in ipairs { "round_robin", "smallest_mailbox", "adaptive" } do
    it("follows single registrations with the route " .. route, function()
      local lab = labs.new { nodes = { "a" } }
      lab:on("a", start_group, route)
      assert.same({ 10, 0 }, lab:on("a", function()
        local members, is_removed, is_reached = spawn_members(20), {}, {}
        for _, ref in ipairs(members) do
          ms.cluster.register("quotes", ref)
          ms.sleep(0.01)
        end
        for i = 1, #members, 2 do
          ms.cluster.deregister("quotes", members[i])
          is_removed[members[i]] = true
          ms.sleep(0.01)
        end
        for _ = 1, 300 do is_reached[ms.lookup("/user/group"):ask("who")] = true end
        local counts = { 0, 0 }
        for ref in pairs(is_reached) do
          local index = is_removed[ref] and 2 or 1
          counts[index] = counts[index] + 1
        end
        return counts
      end))
    end)
  end
end)

describe("ms.tree of a deep line of descent", function()
  suite.use_fresh_system("virtual")

  it("has the path of every actor, and prints a bounded line for each", function()
    local function descend(depth)
      if depth > 0 then ms.spawn { descend, depth - 1, name = "d" .. depth } end
      return {}
    end
    local root = ms.spawn(descend, 600)
    testing.settle()
    local tree, node_count = ms.tree(root), 0
    local node = tree
    while node do
      assert.equal(node.ref:path(), node.path)
      node, node_count = node.children[1], node_count + 1
    end
    assert.equal(601, node_count)
    assert.matches("\n +%[600%] `%- d1  idle$", tostring(tree))
    for line in tostring(tree):gmatch("[^\n]+") do assert.is_true(#line < 250) end
  end)
end)
