local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local test_actor = actors.test_actor

describe("paths", function()
  suite.use_fresh_system("virtual")

  local function spawn_child(parent, name)
    return parent:ask("call", ms.spawn, { test_actor, name = name })
  end

  it("put the script at /user, and its actors under it", function()
    local a = ms.spawn({ test_actor, name = "a" })
    assert.equal("/user", ms.self():path())
    assert.equal("/user/a/b", spawn_child(a, "b"):path())
    assert.equal(ms.self(), a:ask("call", ms.parent))
    assert.equal(a, a:ask("call", ms.self))
    assert.is_nil(ms.parent())
    suite.assert_contains("/user/a", tostring(a))
  end)

  it("name an unnamed actor by its id", function()
    local ref = ms.spawn(test_actor)
    assert.matches("^/user/%$%w+$", ref:path())
    assert.equal(ref, ms.lookup(ref:path()))
  end)

  it("allow any string as a name", function()
    local names = { "", "a/b", "a%2Fb", ".", "..", "%", "$1", "a b", "a:b", "\0\n\255", "é", "user", ("x"):rep(5000) }
    local refs = {}
    for i, name in ipairs(names) do refs[i] = ms.spawn({ test_actor, name = name }) end
    for _, ref in ipairs(refs) do
      assert.matches("^/user/[^/%c]+$", ref:path())
      assert.equal(ref, ms.lookup(ref:path()))
    end
  end)

  it("reject a duplicate name among siblings only", function()
    local first = ms.spawn({ test_actor, name = "twin" })
    suite.assert_contains("twin", actors.capture_error(ms.spawn, { test_actor, name = "twin" }))
    assert.equal("/user/twin/twin", spawn_child(first, "twin"):path())
    assert.same({ first }, ms.children())
  end)

  it("are looked up absolutely or from the caller", function()
    local a = ms.spawn({ test_actor, name = "a" })
    local b, c = spawn_child(a, "b"), spawn_child(a, "c")
    assert.equal(b, ms.lookup("/user/a/b"))
    assert.equal(b, ms.lookup("a/b"))
    assert.equal(c, b:ask("call", ms.lookup, "../c"))
    assert.equal(b, b:ask("call", ms.lookup, "."))
    assert.equal(ms.self(), b:ask("call", ms.lookup, "/user"))
    for _, path in ipairs({ "b", "/a", "/user/a/b/c", "/", "/nowhere", "../../.." }) do
      assert.is_nil(ms.lookup(path))
    end
  end)

  it("can be awaited", function()
    local start = ms.now()
    assert.is_nil(ms.lookup("missing", 2))
    suite.assert_elapsed(2, ms.now() - start)
    local a = ms.spawn({ test_actor, name = "a" })
    a:tell("sleep", 1)
    a:tell("call", ms.spawn, { test_actor, name = "late" })
    assert.equal("/user/a/late", actors.run_in_actor(ms.lookup, "/user/a/late", 60):path())
    assert.is_true(ms.now() - start < 4)
  end)

  it("do not resolve to a terminated actor, whose ref still has its path", function()
    local ref = ms.spawn({ function() end, name = "brief" })
    ms.sleep(1)
    assert.is_nil(ms.lookup("brief"))
    assert.equal("/user/brief", ref:path())
    assert.not_equal(ref, ms.spawn({ test_actor, name = "brief" }))
  end)

  it("list live children, oldest first", function()
    local parent, expected = ms.spawn(test_actor), {}
    assert.same({}, ms.children(parent))
    for i = 1, 300 do expected[i] = spawn_child(parent) end
    table.remove(expected, 7):stop()
    ms.sleep(1)
    for _, children in ipairs({ ms.children(parent), parent:ask("call", ms.children) }) do
      assert.equal(#expected, #children)
      for i, child in ipairs(children) do assert.equal(expected[i], child) end
    end
  end)
end)
