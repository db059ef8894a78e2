local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local random = require "spec.support.random"

-- Statements over the variables v, the tables t, the constants c and the functions f.
local STATEMENTS = {
  "r = r + v#", "r = r + v#", "r = r + c#", "r = r + t#.n", "r = r + GLOBAL#.n", "v# = (v# + r) % 1000",
  "t#.n = (t#.n + r) % 1000", "t# = t#", "GLOBAL#.n = r % 1000", "r = r + f#(d - 1)", "r = r + t#.f(d - 1)",
  "do local function inner() v# = r % 1000 end inner() end",
  "r = r + (function() return (function() return v# end)() end)()",
  "if t# == t# then r = r + 1 end", "if f# == t#.f then r = r + 2 end", "r = r + #('text'):rep(c#) + math.floor(2.5)",
}

-- A chunk that builds a graph of closures, and returns a behaviour that calls them.
local function program(source)
  local lines = {
    "local v1, v2, v3, c1, c2, c3, f1, f2, f3 = 1, 2, 3, $, $, $", "local t1, t2, t3 = { n = $ }, { n = $ }",
  }
  lines[#lines + 1] = source:chance(50) and "t3 = t1" or "t3 = { n = $ }"
  for i = 1, 3 do
    lines[#lines + 1] = ("GLOBAL%d = %s"):format(i, source:chance(30) and "t#" or "{ n = $ }")
    lines[#lines + 1] = ("function f%d(d) local r = $ if d == 0 then return r end"):format(i)
    for _ = 1, source:int(0, 4) do lines[#lines + 1] = source:pick(STATEMENTS) .. ";" end
    lines[#lines + 1] = "return r % 1000 end"
  end
  lines[#lines + 1] = "t1.f, t2.f, t3.f = f#, f#, f#"
  lines[#lines + 1] = "return function() local first = f#(2)"
  lines[#lines + 1] = "return { run = function() return first + f#(3) + f#(2) end } end"
  return (table.concat(lines, "\n"):gsub("%$", function() return source:int(0, 9) end)
    :gsub("(%w)#", function(name) return name .. source:int(1, 3) end))
end

describe("function copying", function()
  suite.use_fresh_system("virtual")

  after_each(function()
    for i = 1, 3 do _G["GLOBAL" .. i] = nil end
  end)

  it("makes each actor, and each restart, behave as a fresh run of a random program does", function()
    local anchor, relay = ms.spawn(actors.echo), ms.spawn(actors.test_actor)
    random.check(300, function(source)
      local text = program(source)
      local behaviour = assert(load(text, "=program"))()
      local function restartable()
        local handlers = behaviour()
        handlers.crash = error
        return handlers
      end
      local refs = {
        ms.spawn({ behaviour, near = anchor }), ms.spawn({ behaviour, near = anchor }), ms.spawn(behaviour),
        relay:ask("call", ms.spawn, { behaviour, near = anchor }), ms.spawn({ restartable, near = anchor }),
      }
      refs[5]:tell("run")
      refs[5]:tell("crash", "on purpose")
      local run = behaviour().run
      for _ = 1, 3 do
        local expected = run()
        for i, ref in ipairs(refs) do assert.equal(expected, ref:ask("run"), ("actor %d of\n%s"):format(i, text)) end
      end
      for _, ref in ipairs(refs) do ref:stop() end
    end)
  end)
end)
