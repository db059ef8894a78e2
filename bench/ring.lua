-- Token rings. The token counts down, and must stop at the right member.
local measure = require "bench.measure"
local ms = require "moonstage"

local ring = {}

ring.SIZE = 503

---The plain member. Every kind answers "link", passes "token" on, and tells its parent "stopped".
---@return table handlers
function ring.member()
  local successor
  return {
    link = function(ref) successor = ref end,
    token = function(remaining)
      if remaining == 0 then
        ms.parent():tell("stopped", ms.self())
      else
        successor:tell("token", remaining - 1)
      end
    end,
  }
end

---@param size integer
---@param behaviours function[] The members take them in turn.
---@return moonstage.Ref[]
local function build(size, behaviours)
  local members = {}
  for i = 1, size do members[i] = ms.spawn(behaviours[(i - 1) % #behaviours + 1]) end
  for i = 1, size do members[i]:ask("link", members[i % size + 1]) end
  return members
end

---@param count integer How many rings run at once.
---@param size integer
---@param hops integer In each ring.
---@param behaviours function[]
---@return number hops_per_second
function ring.run(count, size, hops, behaviours)
  local firsts, is_last = {}, {}
  for i = 1, count do
    local members = build(size, behaviours)
    firsts[i] = members[1]
    is_last[members[hops % size + 1]] = true
  end
  return measure.rate(count * hops, function()
    for _, first in ipairs(firsts) do first:tell("token", hops) end
    for _ = 1, count do
      local member = ms.receive("stopped")
      assert(is_last[member], "a token stopped at the wrong member")
      is_last[member] = nil
    end
  end)
end

return ring
