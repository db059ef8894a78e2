-- Order statistics of samples.
local stats = {}

---@param samples number[]
---@return number[]
local function sort_copy(samples)
  local copy = {}
  for i, sample in ipairs(samples) do copy[i] = sample end
  table.sort(copy)
  return copy
end

---@param samples number[] At minimum one.
---@return number
function stats.median(samples)
  local list, middle = sort_copy(samples), (#samples + 1) / 2
  return (list[math.floor(middle)] + list[math.ceil(middle)]) / 2
end

---By nearest rank, as in the Erlang peer.
---@param samples number[] At minimum one.
---@param fraction number
---@return number
function stats.percentile(samples, fraction)
  return sort_copy(samples)[math.ceil(#samples * fraction)]
end

return stats
