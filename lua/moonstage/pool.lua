-- The public module `moonstage.pool`, which changes running pools and groups. routing/ implements those.
local check = require "moonstage.util.check"
local strategies = require "moonstage.routing.strategies"
local worker_slots = require "moonstage.routing.worker_slots"

local pool = {}

---Changes the size of a pool, and waits until that is in effect. Surplus workers first handle their queued messages.
---@async
---@param router moonstage.Ref
---@param size integer
function pool.resize(router, size)
  check.integer("pool.resize: the size", size, 1, worker_slots.MAX_WORKERS)
  strategies.send_control("resize", "a pool with a size", router, size)
end

---Adds a member to a group, and waits until that is in effect.
---@async
---@param router moonstage.Ref
---@param member moonstage.Ref
function pool.add(router, member)
  check.ref("pool.add: the member", member)
  strategies.send_control("add", "a group", router, member)
end

---Removes a member from a group, and waits until that is in effect.
---@async
---@param router moonstage.Ref
---@param member moonstage.Ref
function pool.remove(router, member)
  check.ref("pool.remove: the member", member)
  strategies.send_control("remove", "a group", router, member)
end

return pool
