-- Keeps each key's messages in order while the routees of a router with a key function change. The router's actor
-- waits for a key's previous routee to pass a barrier. The core does the same for a key that is a position.
local core = require "moonstage.core"

---@class (private) moonstage.Transition
---@field routees moonstage.Ref[] As they were before the change.
---@field hashes? string
---@field barriers table<moonstage.Ref, moonstage.Future> Of the routees that may have unfinished messages.

---@class (private) moonstage.Rebalancer
---@field used table<moonstage.Ref, boolean> The routees that have had a message since the last change.
---@field transitions moonstage.Transition[]
---@field send_count integer
local Rebalancer = {}
Rebalancer.__index = Rebalancer

local SENDS_PER_CLEANUP = 64

---@return moonstage.Rebalancer
function Rebalancer.new()
  return setmetatable({ used = {}, transitions = {}, send_count = 0 }, Rebalancer)
end

---Forgets the transitions whose barriers have all been passed.
function Rebalancer:remove_finished()
  for index = #self.transitions, 1, -1 do
    local barriers = self.transitions[index].barriers
    for routee, barrier in pairs(barriers) do
      if not pcall(barrier.await, barrier, 0) then break end
      barriers[routee] = nil
    end
    if not next(barriers) then table.remove(self.transitions, index) end
  end
end

---Call it before the routees change.
---@param get_routees fun(): moonstage.Ref[]?, string? Returns the current routees and their hashes.
function Rebalancer:begin_transition(get_routees)
  if not next(self.used) then return end
  self:remove_finished()
  local routees, hashes = get_routees()
  local transition = { routees = {}, hashes = hashes, barriers = {} }
  for index, routee in ipairs(assert(routees)) do transition.routees[index] = routee end
  for routee in pairs(self.used) do transition.barriers[routee] = core.request_barrier(routee) end
  self.transitions[#self.transitions + 1], self.used = transition, {}
end

---Waits until a message for `key` may go to `routee`.
---@async
---@param key any
---@param routee moonstage.Ref
function Rebalancer:wait_for_key(key, routee)
  self.used[routee] = true
  if not self.transitions[1] then return end
  for _, transition in ipairs(self.transitions) do
    local previous = transition.routees[core.router_select_index(#transition.routees, transition.hashes, key)]
    if previous ~= routee and transition.barriers[previous] then
      transition.barriers[previous]:await(math.huge)
      transition.barriers[previous] = nil
    end
  end
  self.send_count = self.send_count + 1
  if self.send_count % SENDS_PER_CLEANUP == 0 then self:remove_finished() end
end

return Rebalancer
