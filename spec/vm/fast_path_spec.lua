-- Small tables use fast paths, some only once they are hot. Each must produce the same result as the full codec.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local random = require "spec.support.random"
local suite = require "spec.support.suite"

-- Enough for LuaJIT to build a shape's constructor, and then to compile it.
local HOT = 90

local KEYS = {
  "", '"', "'", "\\", "\n", "\r", "\r\n", "a\nb", "\0", "a\0", "\0001", "a\0b", "@", "a@b", "%", "%1", "%s", "]]", "--",
  "{", "}", ".", "-", "n", "1", "\255", "end", "nil", "true", "function", "return", "goto", "numbers", "get", "__index",
  ("k"):rep(16), ("k"):rep(17), ("k"):rep(41), ("k"):rep(127), ("k"):rep(128), ("k"):rep(255), ("k"):rep(256),
}
local ODD_KEYS = { true, false, 0, -1, 0.5, 1.5, -2.5, 2 ^ 31, 2 ^ 32 + 1, 2 ^ 53, math.huge, -math.huge }

local number_kind = rawget(math, "type") or type

---Equality that distinguishes NaN, the sign of zero, number subtypes and table identity. Keys are not tables.
local function same(a, b, pairs_seen)
  if type(a) ~= type(b) then return false end
  if type(a) == "number" then
    return number_kind(a) == number_kind(b) and (a == b and 1 / a == 1 / b or a ~= a and b ~= b)
  end
  if type(a) ~= "table" then return a == b end
  if pairs_seen[a] or pairs_seen[b] then return pairs_seen[a] == b end
  pairs_seen[a], pairs_seen[b] = b, a
  for key, value in pairs(a) do
    if not same(value, b[key], pairs_seen) then return false end
  end
  for key in pairs(b) do
    if a[key] == nil then return false end
  end
  return true
end

local function format_value(value, depth)
  if type(value) == "string" then return ("%q"):format(value) end
  if type(value) ~= "table" or depth == 0 then return tostring(value) end
  local fields = {}
  for k, v in pairs(value) do fields[#fields + 1] = ("[%s] = %s"):format(format_value(k, 0),
    format_value(v, depth - 1)) end
  return "{ " .. table.concat(fields, ", ") .. " }"
end

local function scalar(source)
  local zero = 0.0
  return source:pick({
    source:int(-1000, 1000), source:int(1, 1000) / 7, source:bytes(source:int(0, 20)), source:pick(KEYS),
    source:chance(50), ms.self(), source:pick({ zero / zero, -1 / math.huge, zero, math.huge, 2 ^ 53, 2 ^ 31 }),
  })
end

local function list(source, size)
  local t = {}
  for i = 1, size do t[i] = scalar(source) end
  return t
end

local function record(source, keys, size, t)
  t = t or {}
  for _ = 1, size do t[source:pick(keys)] = scalar(source) end
  return t
end

local function mirror()
  local kept
  return {
    keep = function(...) kept = actors.pack(...) end,
    kept = function() return actors.unpack(kept, 1, kept.n) end,
    echo = function(...) return ... end,
    ms.case("match", ms.pattern.any, function(...) return ... end),
  }
end

---Sends each of `count` messages from `make(source, index)` repeatedly. Describes the first that arrives changed.
local function find_change(peer, source, make, count, repeats)
  for index = 1, count do
    local sent = actors.pack(make(source, index))
    for round = 1, repeats do
      local back
      if round % 3 == 0 then
        peer:tell("keep", actors.unpack(sent, 1, sent.n))
        back = actors.pack(peer:ask("kept"))
      else
        back = actors.pack(peer:ask(round % 3 == 1 and "echo" or "match", actors.unpack(sent, 1, sent.n)))
      end
      if not same(sent, back, {}) then
        return ("round %d sent %s\nand got %s"):format(round, format_value(sent, 4), format_value(back, 4))
      end
    end
  end
end

for _, placement in ipairs(suite.PLACEMENTS) do
  describe("in a hot loop on " .. placement .. ", a small table arrives equal", function()
    suite.use_fresh_system("real")

    local function assert_property(property, count, make, repeats)
      it(property, function()
        random.check(1, function(source)
          local change = actors.run_with_peer(placement, { mirror }, find_change, source, make, count, repeats or HOT)
          if change then error(change, 0) end
        end)
      end)
    end

    assert_property("with a key that would need quoting in Lua source", #KEYS, function(source, index)
      return { [KEYS[index]] = scalar(source) }
    end)

    assert_property("with several such keys, beside items and other values", 20, function(source)
      return scalar(source), record(source, KEYS, source:int(2, 6), list(source, source:int(0, 3))), nil
    end)

    assert_property("with keys and values that differ in one byte", 20, function(source, size)
      local t = {}
      for _ = 1, 6 do
        local at = source:int(1, size)
        t[("k"):rep(at - 1) .. source:bytes(1) .. ("k"):rep(size - at)] = ("k"):rep(at - 1) .. "\0"
      end
      return t
    end)

    assert_property("with holes", 20, function(source)
      local t = list(source, source:int(2, 12))
      for _ = 1, source:int(1, 4) do t[source:int(1, 12)] = nil end
      return t, { nil, 2, nil, 4 }
    end)

    assert_property("with items that were set out of order", 15, function(source)
      return record(source, actors.range(1, 6), source:int(1, 8), { name = "first" })
    end)

    assert_property("with float, boolean and other keys that are not items", #ODD_KEYS, function(source, index)
      local t = list(source, source:int(0, 3))
      t[ODD_KEYS[index]] = scalar(source)
      return t
    end)

    assert_property("with refs, NaN and negative zero", 4, function(source)
      local nan, negative_zero = math.huge - math.huge, -1 / math.huge
      return { nan, negative_zero, ms.self(), nan = nan, zero = negative_zero, ref = ms.parent(), scalar(source) },
        source:chance(50) and { [ms.self()] = negative_zero } or nan
    end)

    assert_property("with nested, repeated and cyclic subtables", 30, function(source)
      local tables = { {} }
      for i = 2, source:int(2, 6) do
        tables[i] = record(source, KEYS, source:int(0, 2))
        tables[source:int(1, i - 1)][source:pick({ 1, 2, "a", "b", "c" })] = tables[i]
      end
      if source:chance(60) then source:pick(tables).again = source:pick(tables) end
      return tables[1], source:chance(30) and source:pick(tables) or {}
    end)

    for _, size in ipairs({ 12, 13, 33 }) do
      assert_property(("with %d fields, alone or three to a message"):format(size), 6, function(source, index)
        local function make()
          local items = ({ 0, size, source:int(1, size - 1) })[index % 3 + 1]
          local t = list(source, items)
          for i = items + 1, size do t["f" .. i] = scalar(source) end
          return t
        end
        if index <= 3 then return make() end
        return make(), make(), make()
      end)
    end

    assert_property("after removals and after #t", 30, function(source)
      local t = record(source, KEYS, source:int(0, 4), list(source, source:int(1, 17)))
      for _ = 1, source:int(1, 10) do
        local step = source:int(1, 4)
        if step == 1 then t[#t + 1] = scalar(source) end
        if step == 2 then t[source:int(1, 17)] = nil end
        if step == 3 then t[next(t) or 1] = nil end
        if step == 4 then t[#t] = nil end
      end
      return t, #t
    end)

    assert_property("among more than 200 shapes that keep coming", 230, function(source, index)
      return { ["field" .. index] = scalar(source), scalar(source) }
    end, 24)

    assert_property("among more than 1000 shapes that come once", 1100, function(source, index)
      return { ["field" .. index] = scalar(source) }
    end, 1)

    assert_property("when one shape carries ever new values", 1500, function(source, index)
      return { id = index, text = source:bytes(index % 20), on = source:chance(50), any = scalar(source) }
    end, 1)
  end)
end

describe("a table constructor in a function that was sent", function()
  suite.use_fresh_system("real")

  local LITERALS = { "1", "-7", "0.5", "-0.0", "2^53", "true", "false", "nil", '"s"', '"\\0"', "x", "x + 1", "{}" }

  local function constructor(source, depth)
    local fields = {}
    for i = 1, source:pick({ 0, 1, 2, 3, 5, 12, 13, 33 }) do
      local value = depth > 0 and source:chance(10) and constructor(source, depth - 1) or source:pick(LITERALS)
      local key = source:pick({ "", "", ("f%d = "):format(i), ("[%q] = "):format(source:pick(KEYS) .. i),
        ("[%d.5] = "):format(i), ("[%d] = "):format(100 + i) })
      fields[i] = key .. value
    end
    if source:chance(20) then fields[#fields + 1] = "..." end
    return "{ " .. table.concat(fields, ", ") .. " }"
  end

  it("builds the same contents as in the sender, in a new table each time", function()
    local host = ms.spawn(actors.test_actor)
    random.check(25, function(source)
      local code = "local x = ... return " .. constructor(source, 1)
      local make = assert(load(code))
      local arrived = host:ask("call", function()
        for i = 1, HOT do
          local t = make(i, "more")
          t[1], t.f1, t.spoiled = "spoiled", "spoiled", true
        end
        return make(3, "more")
      end)
      assert(same(make(3, "more"), arrived, {}), code)
    end)
  end)
end)

describe("a long message that a fast path abandons", function()
  suite.use_fresh_system("virtual")

  it("leaves nothing behind for the next system", function()
    for _ = 1, 2 do
      local echo, text = ms.spawn(actors.echo), ("x"):rep(5000)
      echo:tell(text, print)
      assert.equal("small", echo:ask("small"))
      echo:tell(text, print)
      require("moonstage.testing").start()
    end
  end)
end)

describe("a handler that LuaJIT miscompiles", function()
  suite.it_if(jit)("does not accumulate side traces", function()
    assert.equal("20000\ttrue\n", suite.run_script([[
      local function join(...) return "<" .. table.concat({ ... }, " ") .. ">" end
      local joiner = ms.spawn(function()
        local size = 0
        return {
          one = function(i) size = size + #join("x", i, "yyyyyyyy") end,
          two = function(i) size = size + #join("x", i) + #join("z", "x", i, i) end,
          report = function() return ("%d"):format(size / 14), not require("jit.util").traceinfo(300) end,
        }
      end)
      for i = 1, 20000 do joiner:tell(i % 3 == 0 and "one" or "two", i % 10) end
      print(joiner:ask_within(60, "report"))
    ]]).stdout)
  end)
end)

describe("ms.configure before the first spawn", function()
  for _, call in ipairs({ "ms.self()", 'ms.log.warn("early")' }) do
    it("takes effect after " .. call, function()
      assert.equal("db\nfull\n", suite.run_script(call .. [[
        ms.configure { threads = 1, dispatchers = { db = 1 }, max_mailbox_bytes = 65536 }
        local echo = ms.spawn { actors.echo, dispatcher = "db" }
        print(echo:ask("db"))
        print(actors.capture_error(echo.tell, echo, ("x"):rep(100000)).code)
      ]]).stdout)
    end)
  end

  it("leaves the script's ref unchanged", function()
    assert.equal("true\thello\n", suite.run_script([[
      local script = ms.self()
      ms.configure { threads = 1 }
      ms.spawn(function() script:tell("hello") end)
      print(script == ms.self(), ms.receive(nil, 10))
    ]]).stdout)
  end)
end)
