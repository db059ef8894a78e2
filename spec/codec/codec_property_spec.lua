local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local random = require "spec.support.random"

local number_type = rawget(math, "type") or type

local function generate_scalar(source, refs)
  local kind = source:int(1, 7)
  if kind == 1 then return source:chance(50) end
  if kind == 2 then return source:int(-200, 200) end
  if kind == 3 then return source:pick({ 1, -1 }) * (math.floor(2 ^ source:int(0, 62)) + source:int(-1, 1)) end
  if kind == 4 then return source:int(-1000, 1000) * 2.0 ^ source:int(-80, 80) end
  if kind == 5 then return source:pick(refs) end
  if kind == 6 then return source:pick({ "id", "name", "x", "y", math.huge, -1 / math.huge }) end
  return source:bytes(source:int(0, source:chance(5) and 700 or 45))
end

local function generate(source, refs, tables, depth)
  if depth == 0 or source:chance(50) then return generate_scalar(source, refs) end
  if #tables > 0 and source:chance(20) then return source:pick(tables) end
  local value = {}
  tables[#tables + 1] = value
  for i = 1, source:int(0, source:chance(3) and 300 or 4) do
    if source:chance(90) then value[i] = generate(source, refs, tables, i > 4 and 0 or depth - 1) end
  end
  for _ = 1, source:int(0, 4) do value[generate_scalar(source, refs)] = generate(source, refs, tables, depth - 1) end
  if source:chance(10) then setmetatable(value, source:pick(tables)) end
  return value
end

-- Checks that the two graphs are isomorphic and share no table.
local function compare(original, copy, refs, copies, originals)
  if type(original) ~= "table" or original == refs[1] or original == refs[2] then
    assert(rawequal(original, copy), ("%s became %s"):format(tostring(original), tostring(copy)))
    assert(type(copy) ~= "number" or number_type(copy) == number_type(original) and 1 / copy == 1 / original,
      "a number changed its kind or sign")
  elseif copies[original] or originals[copy] then
    assert(rawequal(copies[original], copy), "sharing changed")
  else
    assert(type(copy) == "table" and not rawequal(original, copy), "a table was not copied")
    copies[original], originals[copy] = copy, original
    for key, value in next, original do compare(value, rawget(copy, key), refs, copies, originals) end
    for key in next, copy do assert(rawget(original, key) ~= nil, "a key appeared") end
    compare(getmetatable(original), getmetatable(copy), refs, copies, originals)
  end
end

describe("the codec", function()
  suite.use_fresh_system("virtual")

  for name, depth in pairs({ ["flat messages"] = 0, ["graphs of tables"] = 4 }) do
    it("returns back random " .. name .. " unchanged, from both placements", function()
      local echo = ms.spawn(actors.echo)
      local function relay() return { ms.otherwise(function(...) return echo:ask(...) end) } end
      local relays = { ms.spawn({ relay, near = echo }), ms.spawn({ relay, isolated = true }) }
      local refs = { ms.self(), echo }
      random.check(1000, function(source)
        local message, tables = { n = source:int(0, 9) }, {}
        for i = 1, message.n do
          if source:chance(90) then message[i] = generate(source, refs, tables, depth) end
        end
        compare(message, actors.pack(source:pick(relays):ask(actors.unpack(message, 1, message.n))), refs, {}, {})
      end)
    end)
  end
end)
