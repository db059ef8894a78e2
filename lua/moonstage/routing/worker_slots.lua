-- Starts, replaces and releases the workers of a pool.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local restart_policy = require "moonstage.supervision.restart_policy"
local spec = require "moonstage.actor.spec"

local worker_slots = { MAX_WORKERS = 1000000, REFILL = "$worker_slots.refill" }

local REPLACEMENT_BACKOFF, IMMEDIATE_REPLACEMENT_COUNT = { min = 0.01, max = 1, jitter = 0.2 }, 1

---Records that a worker has to be replaced, and returns the delay. It keeps short-lived workers from causing a busy
---loop.
---@param state moonstage.BackoffState
---@param spawned_at number
---@return number seconds
function worker_slots.schedule_replacement(state, spawned_at)
  -- The workers of an elastic pool share one state, so each worker's own lifetime decides whether it counts.
  if ms.now() - spawned_at >= REPLACEMENT_BACKOFF.max then
    restart_policy.reset_backoff(state)
    return 0
  end
  return restart_policy.schedule_restart(state, REPLACEMENT_BACKOFF, ms.now(), IMMEDIATE_REPLACEMENT_COUNT)
end

---Returns a function that spawns and watches a worker with a new name.
---@param worker moonstage.Spec
---@return fun(start_rank?: integer): moonstage.Ref spawn Without `start_rank`, the worker stops with its pool.
function worker_slots.new_spawner(worker)
  local prefix, spawn_count = worker.name or "worker", 0
  return function(start_rank)
    spawn_count = spawn_count + 1
    worker.name, worker.internal.start_rank = prefix .. "-" .. spawn_count, start_rank
    local ref = spec.spawn(worker)
    ms.watch(ref)
    return ref
  end
end

---Stops a worker once it is quiescent. Its stashed messages go back to its parent.
---@param ref moonstage.Ref
function worker_slots.release(ref)
  ms.unwatch(ref)
  core.drain(ref)
end

---@class (private) moonstage.WorkerSlots
---@field resize fun(size: integer)
---@field refill fun(index: integer) The handler for `worker_slots.REFILL`.
---@field on_terminated fun(ref: moonstage.Ref): boolean Returns whether it was a worker; then call `publish`.
---@field publish fun()

---Returns a list of slots, each of which the calling actor keeps filled with a worker.
---@param spawn fun(start_rank?: integer): moonstage.Ref? After nil it is called again later.
---@param keeps_dead boolean A dead worker stays listed until it is replaced, so that no other keys move.
---@param on_change fun(workers: moonstage.Ref[], indexes: integer[]) Only these may get messages afterwards.
---@param get_target? fun(): moonstage.RouteeTarget For small resizes. `spawn` must then not return nil.
---@return moonstage.WorkerSlots
function worker_slots.new(spawn, keeps_dead, on_change, get_target)
  local slots, slots_by_ref, self, published_count = {}, {}, {}, 0
  local fill_slot
  local function replace_worker(slot)
    local delay = worker_slots.schedule_replacement(slot.backoff_state, slot.spawned_at)
    if delay == 0 then fill_slot(slot) else slot.timer = ms.after(delay, worker_slots.REFILL, slot.index) end
  end
  function fill_slot(slot)
    slot.ref, slot.spawned_at, slot.timer = spawn(slot.start_rank), ms.now(), nil
    if slot.ref then slots_by_ref[slot.ref] = slot else replace_worker(slot) end
  end
  function self.publish()
    local workers, indexes = {}, {}
    for index, slot in ipairs(slots) do
      if slot.ref and (keeps_dead or slots_by_ref[slot.ref]) then
        workers[#workers + 1], indexes[#indexes + 1] = slot.ref, index
      end
    end
    published_count = #workers
    on_change(workers, indexes)
  end
  -- If the mapping of keys depends on the size, senders must not see an intermediate size.
  local function publish_resize(old_size)
    local is_small = old_size > 0 and math.abs(#slots - old_size) <= (keeps_dead and 1 or old_size)
    if not (get_target and is_small and published_count == old_size) then return self.publish() end
    for index = old_size + 1, #slots do get_target().add(slots[index].ref) end
    for index = old_size, #slots + 1, -1 do get_target().remove(index) end
    published_count = #slots
  end
  function self.resize(size)
    local surplus, old_size = {}, #slots
    local start_rank = old_size > 0 and size > old_size and core.reserve_start_rank() or nil
    for index = #slots + 1, size do
      slots[index] = { index = index, backoff_state = restart_policy.new_backoff_state(), start_rank = start_rank }
      fill_slot(slots[index])
    end
    while #slots > size do surplus[#surplus + 1] = table.remove(slots) end
    publish_resize(old_size)
    for _, slot in ipairs(surplus) do
      if slot.timer then
        slot.timer:cancel()
      elseif slot.ref then
        slots_by_ref[slot.ref] = nil
        worker_slots.release(slot.ref)
      end
    end
  end
  function self.refill(index)
    fill_slot(slots[index])
    self.publish()
  end
  function self.on_terminated(ref)
    local slot = slots_by_ref[ref]
    if not slot then return false end
    slots_by_ref[ref] = nil
    -- A shutdown stops the workers that a resize added ahead of the pool. The remaining ones take their messages.
    if slot.start_rank and core.is_shutting_down() then slot.ref = nil else replace_worker(slot) end
    return true
  end
  return self
end

return worker_slots
