local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local random = require "spec.support.random"

local P = ms.pattern
local TAGS, KEYS = { "a", "b", "ab" }, { "x", "y", 1 }
local LITERALS = { "a", "b", "ab", 1, 2, 2.5, true, false }

local function value(source, depth)
  if depth == 0 or source:chance(70) then return LITERALS[source:int(1, #LITERALS + 1)] end
  local fields = {}
  for _ = 1, source:int(0, 3) do fields[source:pick(KEYS)] = value(source, depth - 1) end
  return fields
end

-- Returns a pattern, and an equivalent plain predicate.
local function pattern(source, depth)
  local kind, n = source:int(1, depth == 0 and 8 or 11), source:int(0, 3)
  if kind == 1 then return P.any, function() return true end end
  if kind == 2 then
    local name = source:pick({ "string", "number", "boolean", "table" })
    return P[name], function(v) return type(v) == name end
  end
  if kind == 3 then return P.gt(n), function(v) return type(v) == "number" and v > n end end
  if kind == 4 then return P.lt(n), function(v) return type(v) == "number" and v < n end end
  if kind == 5 then return P.between(n, n + 1), function(v) return type(v) == "number" and v >= n and v <= n + 1 end end
  if kind == 6 then return P.match("^a"), function(v) return v == "a" or v == "ab" end end
  if kind == 7 then return P.where(function(v) return not v end), function(v) return not v end end
  if kind == 8 then
    local literal = source:pick(LITERALS)
    return literal, function(v) return v == literal end
  end
  local first, first_test = pattern(source, depth - 1)
  local second, second_test = pattern(source, depth - 1)
  if kind == 9 then return P.one_of(first, second), function(v) return first_test(v) or second_test(v) end end
  if kind == 10 then return { x = first }, function(v) return type(v) == "table" and first_test(v.x) end end
  return { first, y = second }, function(v) return type(v) == "table" and first_test(v[1]) and second_test(v.y) end
end

local function answer(name)
  return function(...) return name, select("#", ...) end
end

-- Returns handlers, and appends the equivalent rules to `rules`, in matching order.
local function generate_handlers(source, rules)
  local handlers = {}
  for i = 1, source:int(0, 6) do
    local patterns, rule = {}, { name = #rules + 1 }
    for k = 1, source:int(1, 3) do patterns[k], rule[k] = pattern(source, 2) end
    if source:chance(60) then
      local tag = source:pick(TAGS)
      patterns[1], rule[1] = tag, function(v) return v == tag end
    end
    rule.dropped = type(patterns[1]) == "string" and 1 or 0
    patterns[#rule + 1], rules[rule.name] = answer(rule.name), rule
    handlers[i] = ms.case(actors.unpack(patterns, 1, #rule + 1))
  end
  for _, tag in ipairs(TAGS) do
    if source:chance(30) then
      rules[#rules + 1] = { function(v) return v == tag end, name = #rules + 1, dropped = 1 }
      handlers[tag] = answer(#rules)
    end
  end
  return handlers
end

local function expected(rules, message)
  for _, rule in ipairs(rules) do
    local matches = true
    for k, test in ipairs(rule) do matches = matches and test(message[k]) end
    if matches then return { rule.name, message.n - rule.dropped } end
  end
end

local function scenario(source)
  local rules, messages = {}, {}
  local handlers = generate_handlers(source, rules)
  if source:chance(40) then handlers = ms.or_else(handlers, generate_handlers(source, rules)) end
  for i = 1, 20 do
    messages[i] = actors.pack(source:chance(60) and source:pick(TAGS) or value(source, 2), value(source, 2),
      value(source, 2), i)
  end
  return handlers, rules, messages
end

describe("the matcher", function()
  suite.use_fresh_system("virtual")

  it("dispatches like a sequential search of the rules", function()
    random.check(300, function(source)
      local handlers, rules, messages = scenario(source)
      local ref = ms.spawn(function() return ms.or_else(handlers, { ms.otherwise(answer("otherwise")) }) end)
      for _, message in ipairs(messages) do
        assert.same(expected(rules, message) or { "otherwise", 4 }, { ref:ask(actors.unpack(message, 1, 4)) })
      end
      ref:stop()
    end)
  end)

  it("receives the oldest match each time, and leaves the rest in order", function()
    random.check(300, function(source)
      local handlers, rules, messages = scenario(source)
      local remaining = {}
      for _, message in ipairs(messages) do ms.self():tell(actors.unpack(message, 1, 4)) end
      if source:chance(50) then ms.receive("passes over all", 0) end
      for i, message in ipairs(messages) do
        local expected_result = expected(rules, message)
        if expected_result then assert.same(expected_result,
          { ms.receive(handlers, 0) }) else remaining[#remaining + 1] = i end
      end
      assert.is_nil((ms.receive(handlers, 0)))
      for _, i in ipairs(remaining) do assert.equal(i, (select(4, ms.receive(nil, 0)))) end
    end)
  end)
end)
