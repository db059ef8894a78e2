-- Seeded inputs for property specs. MOONSTAGE_SEED replays a failure, on either interpreter.
local random = {}

local MODULUS = 2147483647

local Source = {}
Source.__index = Source

function Source:int(min, max)
  self.state = self.state * 48271 % MODULUS
  return min + self.state % (max - min + 1)
end

function Source:chance(percent)
  return self:int(1, 100) <= percent
end

function Source:pick(list)
  return list[self:int(1, #list)]
end

function Source:bytes(size)
  local bytes = {}
  for i = 1, size do bytes[i] = string.char(self:int(0, 255)) end
  return table.concat(bytes)
end

function random.source(seed)
  local source = setmetatable({ state = seed % (MODULUS - 1) + 1 }, Source)
  for _ = 1, 3 do source:int(0, 1) end -- Adjacent seeds produce similar first values.
  return source
end

---Calls `property(source)` for `count` seeds, and names the seed that fails.
function random.check(count, property)
  local first = tonumber(os.getenv("MOONSTAGE_SEED") or "") or os.time() % 1000000 * 1000
  for seed = first, first + count - 1 do
    local ok, err = pcall(property, random.source(seed))
    if not ok then
      error(("with MOONSTAGE_SEED=%d: %s"):format(seed, tostring(type(err) == "table" and err.message or err)), 0)
    end
  end
end

return random
