-- `ms.cluster.pool`, which keeps workers on the nodes of the cluster.
--
-- A spawn on another node waits for that node. So each node's workers have their own parent here, a node manager, and
-- an unresponsive node delays no other.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local router = require "moonstage.cluster.routing.router"
local schema = require "moonstage.util.options"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local worker_slots = require "moonstage.routing.worker_slots"

local pool = {}

---The argument of `ms.cluster.pool`: the workers' behaviour or spec, and these options.
---@class moonstage.ClusterPoolOptions: moonstage.ClusterGroupOptions
---@field per_node? integer The maximum number of workers on one node; 1 by default, unless `size` is set.
---@field size? integer The maximum total number of workers.

local OPTIONS = router.build_schema {
  n = "any", size = schema.integer(1, worker_slots.MAX_WORKERS), per_node = schema.integer(1, worker_slots.MAX_WORKERS),
}
local WORKERS, RESPAWN, START, RESIZE = "$pool.workers", "$pool.respawn", "$pool.start", "$pool.resize"
local PUBLISHED, TRACK_RELEASED = "$pool.published", "$pool.track_released"
local AWAIT_WORKER, WORKER_ENDED = "$pool.await_worker", "$pool.worker_ended"
local RESPAWN_DELAY, START_TIMEOUT = 1, 2

---The behaviour of a node manager, the parent of one node's workers.
---@package
---@param worker moonstage.Spec
---@param keeps_dead boolean
---@param is_broadcast boolean
---@return table handlers
function pool.manager_behaviour(worker, keeps_dead, is_broadcast)
  local spawn, has_spawn_failed, reply_handle = worker_slots.new_spawner(worker), false, nil
  local awaiting_replies = {} -- The reply handles of AWAIT_WORKER, by released worker.
  local function try_to_spawn()
    -- After one spawn has failed, the others are postponed, so that each does not wait for its own timeout.
    if has_spawn_failed then return nil end
    local ok, result = pcall(spawn)
    if ok then return result end
    has_spawn_failed = true
    local err = result --[[@as moonstage.Error]]
    local is_unreachable = errors.is(err) and err.code == "unreachable"
    ms.log[is_unreachable and "debug" or "warn"]("could not start a worker:", err)
    return nil
  end
  local workers = worker_slots.new(try_to_spawn, keeps_dead, function(refs, indexes)
    if reply_handle then reply_handle:reply { refs, indexes } end
    has_spawn_failed, reply_handle = false, nil
    core.tell_direct(ms.parent(), WORKERS, ms.self(), refs, indexes)
    ms.receive(PUBLISHED)
  end)
  return {
    [RESIZE] = workers.resize,
    [START] = function(size)
      reply_handle = ms.defer()
      workers.resize(size)
    end,
    [worker_slots.REFILL] = workers.refill,
    -- A pending piped future keeps this actor from passing the barrier of `core.router_hold_keys`. A worker's stashed
    -- messages arrive before the notification of its termination.
    [TRACK_RELEASED] = function(refs)
      for _, ref in ipairs(refs) do ms.self():ask_async(AWAIT_WORKER, ref):pipe(WORKER_ENDED, math.huge) end
    end,
    [AWAIT_WORKER] = function(ref)
      if awaiting_replies[ref] then return end
      awaiting_replies[ref] = ms.defer()
      ms.watch(ref)
    end,
    [WORKER_ENDED] = function() end,
    terminated = function(ref)
      if awaiting_replies[ref] then awaiting_replies[ref]:reply() end
      awaiting_replies[ref] = nil
      if workers.on_terminated(ref) then workers.publish() end
    end,
    -- The stashed messages of a released worker. For a broadcast, the other workers have their own copies.
    ms.otherwise(function(...)
      if is_broadcast then return core.unhandled() end
      ms.forward(assert(ms.parent()), ...)
    end),
  }
end

---Distributes the workers evenly over the members that are up. The oldest members get the remainder.
---@param members table[]
---@param per_node integer
---@param size number
---@return table<string, integer> shares By uid.
local function distribute_workers(members, per_node, size)
  local shares, up_count = {}, 0
  for _, member in ipairs(members) do up_count = up_count + (member.status == "up" and 1 or 0) end
  for _, member in ipairs(members) do
    local share = member.status == "up" and math.min(per_node, math.ceil(size / up_count)) or 0
    shares[member.uid], size, up_count = share, size - share, up_count - (member.status == "up" and 1 or 0)
  end
  return shares
end

---The behaviour of the pool.
---@package
---@async
---@param worker moonstage.Spec
---@param per_node integer
---@param size integer
---@param settings moonstage.RouterSettings
---@param is_broadcast boolean
---@return table handlers
function pool.behaviour(worker, per_node, size, settings, is_broadcast)
  local node_entries, entries_by_manager = {}, {} -- The entries for nodes, by member uid and by manager.
  local waiting_managers, closed_entries = {}, {} -- Managers and node entries, until the routees are set.
  local manager_count, own_uid = 0, nil
  ---@type table<string, moonstage.Future>? By uid, while the pool starts.
  local first_reports = {}
  local function spawn_manager(entry)
    manager_count = manager_count + 1
    worker.node = entry.node
    entry.manager = ms.spawn {
      pool.manager_behaviour, worker, settings.routing.uses_index, is_broadcast,
      name = ("%s-%d"):format(entry.node, manager_count), supervise = "stop",
    }
    entries_by_manager[entry.manager] = entry
    ms.watch(entry.manager)
    if first_reports then
      first_reports[entry.uid] = entry.manager:ask_async(START, entry.share)
    else
      entry.manager:tell(RESIZE, entry.share)
    end
  end
  local function set_workers(entry, refs, indexes)
    entry.workers = {}
    for i, ref in ipairs(refs) do
      -- A replacement takes over the keys of its slot.
      local hash = settings.routing.is_hashed and core.router_hash_routee(entry.node, indexes[i]) or nil
      entry.workers[i] = { ref = ref, node = entry.node, hash = hash, index = indexes[i] }
    end
  end
  local function resize_manager(entry)
    entry.manager:tell(RESIZE, entry.share)
    if not settings.routing.is_hashed or settings.routing.key then return end
    local surplus = {}
    for _, candidate in ipairs(entry.workers or {}) do
      if candidate.index > entry.share then surplus[#surplus + 1] = candidate.ref end
    end
    entry.manager:tell(TRACK_RELEASED, surplus)
    core.router_hold_keys(surplus, entry.manager)
  end
  local function close_entry(entry)
    node_entries[entry.uid] = nil
    if not entry.manager then return end
    entries_by_manager[entry.manager], closed_entries[#closed_entries + 1], entry.is_local = nil, entry,
      entry.uid == own_uid
    ms.unwatch(entry.manager)
  end
  local source = {}
  function source.on_members(members)
    local shares, uid = distribute_workers(members, per_node, size), core.cluster_status().uid
    for _, entry in pairs(node_entries) do
      if uid ~= own_uid or not shares[entry.uid] then close_entry(entry) end
    end
    own_uid = uid
    for _, member in ipairs(members) do
      local entry, share = node_entries[member.uid], shares[member.uid]
      if not entry and share > 0 then
        node_entries[member.uid] = { uid = member.uid, node = member.name, share = share }
        spawn_manager(node_entries[member.uid])
      elseif entry and entry.share ~= share then
        entry.share = share
        if entry.manager then resize_manager(entry) end
      end
    end
  end
  ---@async
  function source.await_first()
    local reports = ms.await_all(assert(first_reports), START_TIMEOUT)
    first_reports = nil
    for uid, report in pairs(reports) do set_workers(node_entries[uid], report[1], report[2]) end
  end
  function source.get_candidates(members)
    local candidates, is_complete = {}, true
    for _, member in ipairs(members) do
      local entry = node_entries[member.uid]
      if entry and not entry.workers and member.reachable then is_complete = false end
      for _, candidate in ipairs(entry and entry.workers or {}) do candidates[#candidates + 1] = candidate end
    end
    return candidates, is_complete
  end
  function source.on_published()
    for _, manager in ipairs(waiting_managers) do
      if core.actor_stats(manager) then manager:tell(PUBLISHED) end
    end
    -- Only this node's workers are still alive, and can handle their queued messages.
    for _, entry in ipairs(closed_entries) do
      if entry.is_local then worker_slots.release(entry.manager) else entry.manager:kill() end
    end
    waiting_managers, closed_entries = {}, {}
  end
  function source.on_terminated(manager)
    local entry = entries_by_manager[manager]
    if not entry then return false end
    entries_by_manager[manager], entry.manager, entry.workers = nil, nil, {}
    ms.after(RESPAWN_DELAY, RESPAWN, entry.uid)
    return true
  end
  local handlers, schedule_publish, start = router.install(settings, source)
  handlers[RESPAWN] = function(uid)
    if node_entries[uid] and not node_entries[uid].manager then spawn_manager(node_entries[uid]) end
  end
  handlers[WORKERS] = function(manager, refs, indexes)
    local entry = entries_by_manager[manager]
    waiting_managers[#waiting_managers + 1] = manager
    schedule_publish()
    if entry then set_workers(entry, refs, indexes) end
  end
  start()
  return handlers
end

---Implements `ms.cluster.pool`.
---@param options moonstage.ClusterPoolOptions
---@return moonstage.Spec
function pool.new_spec(options)
  local call_name = "ms.cluster.pool"
  local parsed = schema.parse_mixed(call_name, options, OPTIONS)
  local worker = spec_wrapper.get_inner(call_name, options)
  if worker.node or worker.near then
    check.fail("%s chooses where its workers run, so their spec can have no 'node' or 'near'; see 'role'", call_name)
  end
  worker.internal.anti_affinity, worker.internal.pooled = true, true
  local per_node, size = options.per_node or options.size or 1, options.size or worker_slots.MAX_WORKERS
  local settings, internal = router.parse(call_name, parsed)
  local is_broadcast = internal.route == "broadcast"
  return spec_wrapper.build_outer(call_name, options, {
    pool.behaviour, worker, per_node, size, settings, is_broadcast, internal = internal,
  })
end

return pool
