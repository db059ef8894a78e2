-- A pool with a given number of workers, which replaces those that terminate.
local strategies = require "moonstage.routing.strategies"
local worker_slots = require "moonstage.routing.worker_slots"

local fixed_pool = {}

---The behaviour of the pool's router.
---@param worker moonstage.Spec
---@param size integer
---@param routing moonstage.Routing
---@return table handlers
function fixed_pool.behaviour(worker, size, routing)
  local set_routees, target
  local workers = worker_slots.new(worker_slots.new_spawner(worker), routing.uses_index,
    function(routees) set_routees(routees) end, function() return target end)
  local handlers = strategies.new_control_handlers { resize = workers.resize }
  handlers[worker_slots.REFILL] = workers.refill
  set_routees, target = strategies.install(routing, handlers, workers.on_terminated, workers.publish)
  workers.resize(size)
  return handlers
end

return fixed_pool
