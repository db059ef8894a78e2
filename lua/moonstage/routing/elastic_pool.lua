-- A pool that grows while messages wait for a worker, and shrinks when workers are idle.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local restart_policy = require "moonstage.supervision.restart_policy"
local strategies = require "moonstage.routing.strategies"
local worker_slots = require "moonstage.routing.worker_slots"

local elastic_pool = {}

local REPLACE, GROW, SHRINK = "$pool.replace", "$pool.grow", "$pool.shrink"
local GROW_INTERVAL_SECONDS, MIN_SHRINK_INTERVAL_SECONDS = 0.05, 0.01
---After this many consecutive replacements, whose delays add up to over a second, the pool no longer delays an exit.
local MAX_AWAITED_REPLACEMENTS = 8

---The behaviour of the pool's router. The core buffers each message until a worker is idle.
---@param worker moonstage.Spec
---@param min integer
---@param max integer
---@param idle_timeout number
---@return table handlers
function elastic_pool.behaviour(worker, min, max, idle_timeout)
  local spawn, worker_count, backoff_state = worker_slots.new_spawner(worker), 0, restart_policy.new_backoff_state()
  local unused_workers, timers, workers, replace_at = {}, {}, {}, 0
  local is_started = false
  local function schedule_once(tag, delay)
    timers[tag] = timers[tag] or ms.after(delay, tag)
  end
  -- Each worker that has not had a message yet will take one of the buffered ones.
  local function count_unused_workers()
    local unused_count = 0
    for ref in pairs(unused_workers) do
      local stats = core.actor_stats(ref)
      if stats and stats.handled == 0 and stats.mailbox == 0 then
        unused_count = unused_count + 1
      else
        unused_workers[ref] = nil
      end
    end
    return unused_count
  end
  local function grow()
    if timers[REPLACE] then
      -- A sleep keeps the process alive for the buffered messages, and a timer does not. Workers that never take a
      -- message must not keep it alive indefinitely.
      if core.router_count_buffered(true) == 0 or backoff_state.restart_count > MAX_AWAITED_REPLACEMENTS then return end
      ms.sleep(math.max(replace_at - ms.now(), 0))
      timers[REPLACE]:cancel()
      timers[REPLACE] = nil
    end
    local buffered_count = core.router_count_buffered(worker_count < max)
    local needed_count = buffered_count > 0 and worker_count < max
      and worker_count + buffered_count - count_unused_workers() or 0
    -- A shutdown stops later workers ahead of the pool, which then starts one only for a message.
    local min_count = is_started and core.is_shutting_down() and 0 or min
    while worker_count < math.max(min_count, math.min(max, needed_count)) do
      local ref = spawn(is_started and core.reserve_start_rank() or nil)
      workers[ref] = { spawned_at = ms.now(), buffered_at_spawn = buffered_count }
      unused_workers[ref], worker_count = true, worker_count + 1
    end
    if buffered_count > 0 and worker_count < max then schedule_once(GROW, GROW_INTERVAL_SECONDS) end
    if worker_count > min and idle_timeout < math.huge then
      schedule_once(SHRINK, math.max(idle_timeout / 4, MIN_SHRINK_INTERVAL_SECONDS))
    end
  end
  local function remove_worker(ref)
    workers[ref], unused_workers[ref], worker_count = nil, nil, worker_count - 1
  end
  local function shrink()
    while worker_count > min do
      local ref = core.router_remove_idle_worker(idle_timeout)
      if not ref then break end
      if workers[ref] then
        remove_worker(ref)
        worker_slots.release(ref)
      end
    end
  end
  local handlers = strategies.new_control_handlers {}
  handlers.starved = grow
  handlers.terminated = function(ref)
    -- While the buffer shrinks, the workers make progress, so they are replaced without delay.
    if core.router_count_buffered(true) < workers[ref].buffered_at_spawn then
      restart_policy.reset_backoff(backoff_state)
    end
    local delay = worker_slots.schedule_replacement(backoff_state, workers[ref].spawned_at)
    remove_worker(ref)
    if delay > 0 and not timers[REPLACE] then
      replace_at = ms.now() + delay
      schedule_once(REPLACE, delay)
    end
    grow()
  end
  for _, tag in ipairs { REPLACE, GROW, SHRINK } do
    handlers[tag] = function()
      timers[tag] = nil
      if tag == SHRINK then shrink() end
      grow()
    end
  end
  core.router_set {}
  grow()
  is_started = true
  return handlers
end

return elastic_pool
