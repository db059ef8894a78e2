-- A library with no mutable module-level state, for the `neighbour_module` workload.
local floor = math.floor

local WEIGHTS = { { factor = 2 }, { factor = 3 }, { factor = 5 } }

local Accumulator = {}
Accumulator.__index = Accumulator

function Accumulator:add(value)
  for _, weight in ipairs(WEIGHTS) do self.total = floor(self.total + value * weight.factor) % 1000003 end
end

local module = {}

---Computes for ever, below `depth` nested calls.
---@param depth integer
---@return integer
function module.compute(depth)
  if depth > 0 then return 1 + module.compute(depth - 1) end
  local accumulator = setmetatable({ total = 0 }, Accumulator)
  while true do accumulator:add(depth + 1) end
end

return module
