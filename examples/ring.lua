-- Passes a token round a ring of 503 actors. Usage: ring.lua [hops]
local ms = require "moonstage"

local SIZE = 503
local hops = tonumber(arg[1]) or 1000000

local function member(number)
  local neighbour
  return {
    link = function(ref) neighbour = ref end,
    token = function(remaining_hops)
      if remaining_hops > 0 then
        neighbour:tell("token", remaining_hops - 1)
      else
        ms.parent():tell("done", number)
      end
    end,
  }
end

local ring = {}
for i = 1, SIZE do ring[i] = ms.spawn(member, i) end
for i = 1, SIZE do ring[i]:ask("link", ring[i % SIZE + 1]) end

ring[1]:tell("token", hops)
print(("after %d hops the token is at actor %d"):format(hops, ms.receive("done")))
