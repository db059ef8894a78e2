-- A coordinator over any linearizable store that has leases. docs/etcd.md describes the interface.
--
-- Each incarnation of a node has an *entry* in the store, which is deleted permanently when its lease expires. An entry
-- may hold a *claim*, and the store keeps all claims equal: they name the one cluster that may be active.
--
-- Safety depends on three rules, and only on the nodes' own clocks:
--  * A node runs singletons and entities only for `ttl` seconds from the start of a read that showed its entry and its
--    claim.
--  * A member is removed only after a read that lacked its entry, and then a wait of more than `ttl`. It registered
--    before it contacted any node, and it was a member before that read began, so its entry has expired rather than
--    not been written yet.
--  * A cluster is bootstrapped only by the node that made the first claim when there was none, after the same wait.
local check = require "moonstage.util.check"
local coordination = require "moonstage.cluster.coordination"
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"

local store = {}

---The record of one node incarnation in the store.
---@class moonstage.StoreEntry
---@field address string The node's advertised address.
---@field ttl number The duration of its lease, in seconds.
---@field claim? string The cluster that it belongs to, or is about to bootstrap.

---The interface of a coordination store. Every method may wait, and raises an error if the store does not respond.
---@class moonstage.Store
---@field register async fun(self, uid: string, entry: moonstage.StoreEntry): any Adds an entry, and returns its lease.
---@field renew async fun(self, lease: any) Extends the lease.
---@field read async fun(self): table<string, moonstage.StoreEntry> Returns all entries by uid, linearizably.
---@field claim async fun(self, lease: any, uid: string, claim: string, expected: string?): boolean Compare-and-set.
---@field revoke async fun(self, lease: any) Ends the lease, which deletes its entry.

---The coordinator's state for one incarnation of this node.
---@class moonstage.StoreSession
---@field store moonstage.Store
---@field ttl number
---@field uid string
---@field lease? any
---@field bootstrap_at? number When it may bootstrap a cluster, if it holds the first claim.
---@field ttls table<string, number> The lease duration of each member, by uid.
---@field remove_at table<string, number> When each member without an entry may be removed, by uid.

-- The interval between rounds, as a fraction of the ttl. The remainder covers a leader election in the store.
local ROUND_INTERVAL_FRACTION = 1 / 8
-- How much faster one node's clock may run than another's.
local MAX_CLOCK_RATE_RATIO = 1.05
local BOOTSTRAP_CLAIM_PREFIX = "founding "

-- The uid of the last incarnation that had a session. It survives a restart of the coordinator, which keeps its VM.
---@type string?
local last_uid

---Returns a time by which every lease of `ttl` seconds that was granted until now has expired.
---@param ttl number
---@return number
local function get_safe_expiry_time(ttl)
  return ms.now() + ttl * MAX_CLOCK_RATE_RATIO
end

---@param uid string This node's uid.
---@param reason string
local function rejoin_cluster(uid, reason)
  ms.log.warn("this node rejoins with a new uid, because " .. reason)
  coordination.remove_member(uid)
end

---Passes the cluster's members to the node as seeds, or bootstraps the cluster if there are none.
---@async
---@param session moonstage.StoreSession
---@param entries table<string, moonstage.StoreEntry>
local function discover_cluster(session, entries)
  local addresses, claimed = {}, false
  for _, entry in pairs(entries) do
    claimed = claimed or entry.claim ~= nil
    if entry.claim and entry.claim:sub(1, #BOOTSTRAP_CLAIM_PREFIX) ~= BOOTSTRAP_CLAIM_PREFIX then
      addresses[#addresses + 1] = entry.address
    end
  end
  table.sort(addresses)
  coordination.set_seed_addresses(session.uid, addresses)
  local own = BOOTSTRAP_CLAIM_PREFIX .. session.uid
  if entries[session.uid].claim == own then
    session.bootstrap_at = session.bootstrap_at or get_safe_expiry_time(session.ttl)
    if ms.now() >= session.bootstrap_at then coordination.bootstrap_cluster(session.uid) end
  else
    local has_claim = not claimed and session.store:claim(session.lease, session.uid, own, nil)
    session.bootstrap_at = has_claim and get_safe_expiry_time(session.ttl) or nil
  end
end

---Records when the lease of each member without an entry will have expired.
---@param session moonstage.StoreSession
---@param members table[] The members before `entries` was read.
---@param entries table<string, moonstage.StoreEntry>
local function record_departures(session, members, entries)
  local ttls, remove_at = {}, {}
  for _, member in ipairs(members) do
    local uid, entry = member.uid, entries[member.uid]
    ttls[uid] = entry and entry.ttl or session.ttls[uid]
    if not entry then
      remove_at[uid] = session.remove_at[uid] or get_safe_expiry_time(math.max(session.ttl, ttls[uid] or 0))
    end
  end
  session.ttls, session.remove_at = ttls, remove_at
end

---Runs one round of requests to the store. Returns true if the next should follow at once.
---@async
---@param session moonstage.StoreSession
---@param status table
---@return boolean?
local function run_round(session, status)
  if session.lease then
    session.store:renew(session.lease)
  else
    session.lease = session.store:register(session.uid, { address = status.address, ttl = session.ttl })
  end
  local members, read_start_time = core.cluster_members(), ms.now()
  local entries = session.store:read()
  local own = entries[session.uid]
  if not own then return rejoin_cluster(session.uid, "its lease in the coordinator's store has ended") end
  if status.state == "seeking" then return discover_cluster(session, entries) end
  if not status.cluster then return end -- The node has almost finished leaving.
  if own.claim ~= status.cluster then
    local has_bootstrapped = session.bootstrap_at and ms.now() >= session.bootstrap_at
    local expected = has_bootstrapped and own.claim or status.cluster
    if session.store:claim(session.lease, session.uid, status.cluster, expected) then return true end
    return rejoin_cluster(session.uid, "its cluster is not the one in the coordinator's store")
  end
  coordination.extend_lease(session.uid, read_start_time + session.ttl)
  record_departures(session, members, entries)
end

---Removes the members whose leases have expired, and returns the time of the next scheduled action.
---@param session moonstage.StoreSession
---@param next_time number
---@return number
local function remove_expired_members(session, next_time)
  local now = ms.now()
  for uid, time in pairs(session.remove_at) do
    if time <= now then coordination.remove_member(uid) else next_time = math.min(next_time, time) end
  end
  return session.bootstrap_at and session.bootstrap_at > now and math.min(next_time, session.bootstrap_at) or next_time
end

---The behaviour of the coordinator.
---@package
---@param settings table
---@return table handlers
function store.behaviour(settings)
  local backend, session, timer, current_error = settings.open(settings), nil, nil, nil

  -- Revoking the lease only shortens the other nodes' wait; it would also expire.
  local function end_session()
    local lease = session and session.lease
    session = nil
    if lease and not current_error then pcall(backend.revoke, backend, lease) end
  end

  local function report_error(err)
    local error_key = err and err:gsub("%d+", "") -- Repeats of one error differ in their durations.
    if error_key and error_key ~= current_error then ms.log.warn(err) end
    if current_error and not err then ms.log.info("the coordinator's store answers again") end
    current_error = error_key
    coordination.set_error(err)
  end

  local function tick()
    if timer then timer:cancel() end
    local status = core.cluster_status()
    if session and (session.uid ~= status.uid or status.state == "off") then end_session() end
    if status.state == "off" then return end
    local due = ms.now() + settings.ttl * ROUND_INTERVAL_FRACTION
    if not session and status.uid == last_uid then
      rejoin_cluster(status.uid, "its coordinator has restarted")
    else
      last_uid = status.uid
      session = session or { store = backend, ttl = settings.ttl, uid = status.uid, ttls = {}, remove_at = {} }
      local ok, result = pcall(run_round, session, status)
      report_error(not ok and tostring(type(result) == "table" and result.message or result) or nil)
      due = remove_expired_members(session, ok and result and 0 or due)
    end
    timer = ms.after(math.max(0, due - ms.now()), "tick")
  end

  ms.on_stop(end_session)
  core.cluster_subscribe()
  timer = ms.after(0, "tick")
  return {
    tick = tick,
    -- An event about this node starts a round at once.
    ms.otherwise(function(_, member)
      if session and type(member) == "table" and member.uid == session.uid then tick() end
    end),
  }
end

---Returns the `coordinator` option of `ms.cluster.join`. The coordinator's actor calls `settings.open(settings)`.
---@param settings { open: (fun(settings: table): moonstage.Store), ttl?: number, [string]: any }
---@param call_name? string The function name for error messages.
---@return table
function store.coordinator(settings, call_name)
  if type(call_name) ~= "string" then call_name = "store.coordinator" end
  check.type(call_name .. ": the options", settings, "table")
  check.type(call_name .. ": open", settings.open, "function")
  local coordinator = { ttl = 4 }
  for name, value in pairs(settings) do coordinator[name] = value end
  check.integer(call_name .. ": ttl", coordinator.ttl, 2, 3600)
  coordinator.behaviour = store.behaviour
  return coordinator
end

return store
