local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local P, pack = ms.pattern, actors.pack

local function return_true() return true end

local function matches(pattern, value)
  local ref = ms.spawn(function()
    return { ms.case("test", pattern, return_true), ms.otherwise(function() return false end) }
  end)
  return ref:ask("test", value)
end

describe("a pattern", function()
  suite.use_fresh_system("virtual")

  local function row(name, pattern, accepted, rejected)
    it(name, function()
      for i = 1, accepted.n do assert.is_true(matches(pattern, accepted[i]), "accepted value " .. i) end
      for i = 1, rejected.n do assert.is_false(matches(pattern, rejected[i]), "refused value " .. i) end
    end)
  end

  row("that is a number matches by equality", 1, pack(1, 1.0), pack(2, "1", true, nil))
  row("that is a string matches by equality", "a.", pack("a."), pack("ab", {}, nil))
  row("that is false does not match nil", false, pack(false), pack(nil, true, 0))
  row("that is nil matches only nil", nil, pack(nil), pack(false, 0))
  row("that is a table matches the fields that it names, recursively", { a = 1, b = { P.string } },
    pack({ a = 1, b = { "x", 2 }, c = 3 }), pack({ a = 1 }, { a = 1, b = { 1 } }, { a = 1, b = "x" }, "a", 1, nil))
  row("that is an empty table matches any table", {}, pack({}, { 1 }), pack("", nil))
  row("P.any matches everything", P.any, pack(nil, false, 0, {}), pack())
  row("P.number matches numbers", P.number, pack(0, 1.5), pack("1", nil))
  row("P.string matches strings", P.string, pack(""), pack(1, nil))
  row("P.boolean matches booleans", P.boolean, pack(true, false), pack(nil, 0))
  row("P.table matches tables", P.table, pack({}), pack("", nil))
  row("P['function'] matches functions", P["function"], pack(return_true), pack({}))
  row("P.gt is strict, and rejects other types", P.gt(80), pack(80.5, math.huge), pack(80, "90", {}, nil, 0 / 0))
  row("P.lt is strict, and rejects other types", P.lt(0), pack(-1), pack(0, "-1", false, 0 / 0))
  row("P.between includes both ends", P.between(1, 3), pack(1, 2.5, 3), pack(0.9, 3.1, "2", 0 / 0))
  row("P.one_of takes patterns", P.one_of("a", false, P.gt(5), { k = 1 }),
    pack("a", false, 6, { k = 1 }), pack("b", nil, 5, {}))
  row("P.match takes a Lua pattern", P.match("^%d+$"), pack("12"), pack("1a", 12, nil))
  row("P.where takes a predicate", P.where(function(v) return v == 1 or v == "x" end), pack(1, "x"), pack(2, nil))

  it("that is a ref matches by equality, and a ref is not a table", function()
    local ref = ms.spawn(actors.echo)
    assert.is_true(matches(ref, ref))
    assert.is_true(matches({ from = ref }, { from = ref }))
    assert.is_false(matches(ref, ms.self()))
    assert.is_false(matches(ref, {}))
    assert.is_false(matches(P.table, ref))
    assert.is_false(matches({}, ref))
  end)

  it("that is misspelt is an error", function()
    suite.assert_contains("between", actors.capture_error(function() return P.betwen end))
  end)
end)

describe("a set of handlers", function()
  suite.use_fresh_system("virtual")

  local function named(name)
    return function(...) return name, ... end
  end

  local function serve(handlers)
    return ms.spawn(function() return handlers end)
  end

  it("tries the cases in order, then the tag key, then otherwise", function()
    local ref = serve({
      ms.otherwise(named("otherwise")),
      n = named("key"),
      ms.case("n", P.gt(10), named("first")),
      ms.case(P.string, P.gt(5), named("second")),
      ms.case("n", P.gt(1), named("third")),
    })
    assert.same({ "first", 11 }, { ref:ask("n", 11) })
    assert.same({ "second", "n", 6 }, { ref:ask("n", 6) })
    assert.same({ "third", 2 }, { ref:ask("n", 2) })
    assert.same({ "key", 0 }, { ref:ask("n", 0) })
    assert.same({ "otherwise", "m", 0 }, { ref:ask("m", 0) })
    assert.same(pack("otherwise"), pack(ref:ask()))
    assert.same(pack("otherwise", nil, 1), pack(ref:ask(nil, 1)))
    assert.equal("otherwise", (ref:ask(0 / 0)))
  end)

  it("ignores further values, and drops only a literal string tag", function()
    local ref = serve({
      ms.case("a", 1, named("tag")), ms.case(7, named("number")), ms.case({ k = 1 }, named("table")),
    })
    assert.same(pack("tag", 1, 2, nil), pack(ref:ask("a", 1, 2, nil)))
    assert.same({ "number", 7, 8 }, { ref:ask(7, 8) })
    assert.same({ "table", { k = 1 } }, { ref:ask({ k = 1 }) })
  end)

  it("does not confuse a numeric tag with an index of the cases", function()
    local ref = serve({ ms.case("a", named("a")) })
    assert.equal("unhandled", actors.capture_error(ref.ask, ref, 1).code)
  end)

  it("does not try the cases of other tags", function()
    assert.same({ 50, 1 }, actors.run_in_actor(function()
      local tests, cases = 0, {}
      local counted = P.where(function()
        tests = tests + 1
        return true
      end)
      for i = 1, 50 do cases[i] = ms.case("tag" .. i, counted, function() return i end) end
      ms.self():tell("tag50", true)
      return { ms.receive(ms.handlers(cases)), tests }
    end))
  end)

  it("is immutable once compiled", function()
    local source = { get = named("old") }
    local compiled = ms.handlers(source)
    source.get = named("new")
    assert.has_error(function() compiled.get = named("new") end)
    assert.equal("old", serve(compiled):ask("get"))
  end)

  it("from or_else tries all of the first, then the second, and otherwise last", function()
    local first = { a = named("first a"), ms.otherwise(named("first otherwise")) }
    local second = ms.handlers({
      ms.case("a", named("second a")), b = named("second b"), ms.otherwise(named("second otherwise")),
    })
    local ref = serve(ms.or_else(ms.or_else(first, second), { ms.case(P.number, named("third")) }))
    assert.equal("first a", ref:ask("a"))
    assert.equal("second b", ref:ask("b"))
    assert.same({ "third", 1 }, { ref:ask(1) })
    assert.same({ "first otherwise", "c" }, { ref:ask("c") })
  end)

  it("gives each actor its own copy of what a compiled set captures", function()
    local n = 0
    local handlers = ms.handlers({
      bump = function()
        n = n + 1
        return n
      end,
    })
    local function behaviour() return handlers end
    local first = ms.spawn(behaviour)
    local second = ms.spawn({ behaviour, near = first })
    assert.same({ 1, 2, 1 }, { first:ask("bump"), first:ask("bump"), second:ask("bump") })
  end)

  it("fails the ask when a predicate raises", function()
    local ref = serve({ ms.case("n", P.where(function(v) return v.x.y end), return_true) })
    assert.equal("failed", actors.capture_error(ref.ask, ref, "n", {}).code)
    assert.is_true(ref:ask("n", { x = { y = 1 } }))
  end)

  it("dispatches a hot mix of messages", function()
    assert.same({ hot = 950, cold = 4050, key = 5000, other = 5000 }, actors.run_in_actor(function()
      local ref = ms.spawn(function()
        local counts = { hot = 0, cold = 0, key = 0, other = 0 }
        local function count(name) return function() counts[name] = counts[name] + 1 end end
        return {
          ms.case("reading", { temp = P.gt(80) }, count("hot")),
          ms.case("reading", P.table, count("cold")),
          reading = count("key"),
          counts = function() return counts end,
          ms.otherwise(count("other")),
        }
      end)
      for i = 1, 5000 do
        ref:tell("reading", { temp = i % 100 })
        ref:tell("reading", i)
        ref:tell(i % 2 == 0 and i or "tag" .. i)
      end
      return ref:ask("counts")
    end))
  end)
end)

describe("a predicate", function()
  suite.use_fresh_system("virtual")

  it("cannot wait, however many messages it has seen", function()
    local filtering_actor = ms.spawn(function()
      local function test(should_sleep)
        if should_sleep then ms.sleep(1) end
        return true
      end
      return { ms.case("try", P.where(test), function() return "matched" end) }
    end)
    for _ = 1, 200 do assert.equal("matched", filtering_actor:ask("try", false)) end
    suite.assert_contains("cannot wait", actors.capture_error(filtering_actor.ask, filtering_actor, "try", true))
  end)
end)
