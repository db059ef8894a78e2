-- Timing and checking, for the workloads.
local ms = require "moonstage"

local measure = {}

---@param work function
---@return number seconds
function measure.seconds(work)
  local start = ms.now()
  work()
  return ms.now() - start
end

---@param operations number How many `work` performs.
---@param work function
---@return number per_second
function measure.rate(operations, work)
  return operations / measure.seconds(work)
end

---@param description string
---@param expected any
---@param actual any
function measure.check(description, expected, actual)
  if actual ~= expected then
    error(("%s is %s, not %s"):format(description, tostring(actual), tostring(expected)), 2)
  end
end

---Divides N among `parts`, rounding down.
---@param n integer
---@param parts integer
---@return integer
function measure.divide_work(n, parts)
  if n < parts then error(("N must be at least %d"):format(parts), 0) end
  return math.floor(n / parts)
end

---@param n integer
---@return number
function measure.sum_to(n)
  return n * (n + 1) / 2
end

return measure
