-- A replicated table. Each node writes its own entries, and pushes the changes to the nodes that read the table.
--
-- A node's entries come only from that node, so nothing has to be merged, and they are deleted when it is removed. Each
-- peer has at most one unacknowledged update, which is resent until it is acknowledged; later changes go in the next
-- one. No timer runs while all peers are up to date. Each node's system actor looks up those of the other nodes once,
-- and one that starts later makes contact itself.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local remote = require "moonstage.cluster.remote"
local system_actors = require "moonstage.cluster.system_actors"
local versioned_map = require "moonstage.cluster.replication.versioned_map"

local replica = {}

local CHANGES_PER_UPDATE, RETRY_SECONDS, MAX_RETRY_TICKS, INITIAL_READ_TIMEOUT = 500, 0.5, 8, 2

---@class (private) moonstage.Peer
---@field uid string
---@field name string
---@field reachable boolean
---@field actor? moonstage.Ref Its system actor.
---@field lookup_state? "running"|"failed"|"absent" The state of the lookup of `actor`.
---@field metadata? any Its replica's `metadata` option.
---@field entries table<any, any>
---@field is_complete? boolean `entries` holds all that it had when this node began to read.
---@field acked_is_reading? boolean The value of `is_reading` that it has acknowledged; nil until it has replied.
---@field initial_version? integer If it reads: this node's version when it learnt that.
---@field has_initial_version? boolean It has acknowledged `initial_version`.
---@field acked_version integer The version that it has acknowledged.
---@field has_sent_update? boolean It has sent an update.
---@field pending_update? moonstage.PendingUpdate

---@class (private) moonstage.PendingUpdate An update that is not yet acknowledged.
---@field sequence integer
---@field reached_version integer
---@field is_reading boolean
---@field is_complete? boolean
---@field elapsed_ticks? integer Ticks of the retry timer since it was sent.
---@field timeout_ticks? integer It is resent after more ticks than this.

---@class (private) moonstage.ReplicaOptions
---@field name string The name of the system actor on each node.
---@field on_change? fun(peer: moonstage.Peer, id: any, value: any, old: any) For the entries of other nodes.
---@field on_ready? fun() Called when the initial read has finished.
---@field metadata? any Sent to each peer.
---@field start_remote? fun(): moonstage.Ref Starts the system actor on a node that has none.

---@class (private) moonstage.Replica
---@field handlers table The system actor adds its own handlers to these.
---@field peers table<string, moonstage.Peer> By uid.
---@field private options moonstage.ReplicaOptions
---@field private own_entries moonstage.VersionedMap
---@field private uid? string This node's, while it is a member.
---@field private sequence integer
---@field private is_reading boolean
---@field private is_ready? boolean
---@field private readers function[] Callbacks that wait for `is_ready`.
---@field private syncs { version: integer, reply_handle: moonstage.ReplyHandle, deadline: number }[]
---@field private retry? moonstage.Timer
---@field private schedule_advance fun()
local Replica = {}
Replica.__index = Replica

---The behaviour of a child that looks up a peer's system actor, since that takes a round trip.
---@package
---@async
---@param uids string[] The uids of this node and of the peer.
---@param node string
---@param name string
---@param start_remote? function
function replica.lookup_behaviour(uids, node, name, start_remote)
  -- The node service is asked directly, since ms.lookup returns nil for both a missing actor and a timeout.
  local ok, actor = pcall(function()
    if start_remote then return remote.call(node, start_remote) end
    return core.cluster_get_node_service(node):ask("lookup", "/system/" .. name)
  end)
  assert(ms.parent()):tell("lookup_finished", uids[2], uids[1], ok, ok and actor or nil)
end

---@private
---@param peer moonstage.Peer
---@param tag string
---@param ... any
function Replica:send(peer, tag, ...)
  -- A send to a full link fails, and is then handled like a lost message.
  pcall(peer.actor.tell, peer.actor, tag, self.uid, peer.uid, ...)
end

---@private
---@param peer moonstage.Peer
function Replica:send_update(peer)
  local changes, reached_version = {}, 0
  if peer.initial_version then
    changes, reached_version = self.own_entries:get_changes_since(peer.acked_version, CHANGES_PER_UPDATE)
  end
  self.sequence = self.sequence + 1
  local is_complete = peer.initial_version and reached_version >= peer.initial_version
  peer.pending_update = { sequence = self.sequence, reached_version = reached_version, is_reading = self.is_reading,
    is_complete = is_complete }
  self:send(peer, "update", self.sequence, ms.self(), self.options.metadata, self.is_reading, is_complete, changes)
end

---Starts the peer's next lookup or update, if one is needed.
---@private
---@param peer moonstage.Peer
---@return boolean pending Whether a retry may be needed.
function Replica:advance_peer(peer)
  if not peer.reachable then return false end
  if not peer.actor then
    if not peer.lookup_state then
      peer.lookup_state = "running"
      local options = self.options
      ms.spawn { replica.lookup_behaviour, { self.uid, peer.uid }, peer.name, options.name, options.start_remote,
        near = ms.self() }
    end
    return peer.lookup_state == "failed"
  end
  local is_outdated = peer.initial_version
    and (not peer.has_initial_version or peer.acked_version < self.own_entries.version)
  if not peer.pending_update and (is_outdated or peer.acked_is_reading ~= self.is_reading) then
    self:send_update(peer)
  end
  return peer.pending_update ~= nil
end

---@private
function Replica:become_ready()
  if self.is_ready then return end
  self.is_ready = true
  if self.options.on_ready then self.options.on_ready() end
  for _, reader in ipairs(self.readers) do reader() end
  self.readers = {}
end

---@private
---@param replicated_version number The version that all reachable peers have.
function Replica:reply_to_syncs(replicated_version)
  local waiting = {}
  for _, sync in ipairs(self.syncs) do
    if sync.version <= replicated_version then
      sync.reply_handle:reply()
    elseif sync.deadline >= ms.now() then
      waiting[#waiting + 1] = sync
    end
  end
  self.syncs = waiting
end

---@private
function Replica:advance()
  local pending, is_read_complete, replicated_version, acked_version = false, true, math.huge, self.own_entries.version
  for _, peer in pairs(self.peers) do
    pending = self:advance_peer(peer) or pending
    if peer.initial_version then acked_version = math.min(acked_version, peer.acked_version) end
    if peer.reachable and peer.lookup_state ~= "absent" then
      is_read_complete = is_read_complete and peer.is_complete == true
      if peer.acked_is_reading == nil or peer.initial_version then
        replicated_version = math.min(replicated_version, peer.has_initial_version and peer.acked_version or -1)
      end
    end
  end
  self.own_entries:compact(acked_version)
  if pending and not self.retry then self.retry = ms.after(RETRY_SECONDS, "retry") end
  if self.is_reading and is_read_complete then self:become_ready() end
  if self.syncs[1] then self:reply_to_syncs(replicated_version) end
end

---@private
---@param peer moonstage.Peer
---@param id any
---@param value any
function Replica:apply(peer, id, value)
  local old = peer.entries[id]
  peer.entries[id] = value
  if self.options.on_change and value ~= old then self.options.on_change(peer, id, value, old) end
end

---Updates the peers from the membership. After this node rejoins, its refs to all other nodes are dead, although their
---uids are unchanged.
---@private
function Replica:read_members()
  local uid, members = core.cluster_status().uid, {}
  for _, member in ipairs(core.cluster_members()) do
    if member.status == "up" or member.status == "leaving" then members[member.uid] = member end
  end
  if not members[uid] then uid, members = nil, {} end
  for _, peer in pairs(self.peers) do
    if uid ~= self.uid or not members[peer.uid] then
      self.peers[peer.uid] = nil
      for id in pairs(peer.entries) do self:apply(peer, id, nil) end
    end
  end
  self.uid = uid
  for _, member in pairs(members) do
    if member.uid ~= uid then
      local peer = self.peers[member.uid] or { uid = member.uid, name = member.name, entries = {}, acked_version = 0 }
      self.peers[member.uid], peer.reachable = peer, member.reachable
    end
  end
  self:advance()
end

---@private
---@param peer moonstage.Peer
---@param peer_is_reading boolean
function Replica:record_reader(peer, peer_is_reading)
  if peer_is_reading and not peer.initial_version then peer.initial_version = self.own_entries.version end
end

---@private
function Replica:add_peer_handlers()
  -- Ignores messages for an earlier incarnation of this node, or from a node that is not yet known to be up.
  local function add_peer_handler(tag, handler)
    self.handlers[tag] = function(from, to, ...)
      if to ~= self.uid or not self.peers[from] then return end
      handler(self.peers[from], ...)
      self.schedule_advance()
    end
  end
  add_peer_handler("lookup_finished", function(peer, answered, actor)
    peer.actor = peer.actor or actor
    peer.lookup_state = not peer.actor and (answered and "absent" or "failed") or nil
  end)
  add_peer_handler("update", function(peer, sequence, actor, metadata, peer_is_reading, is_complete, changes)
    -- Its first update shows that it accepts messages now. It may have ignored this node's earlier update.
    if not peer.has_sent_update and peer.acked_is_reading == nil then peer.pending_update = nil end
    peer.actor, peer.lookup_state, peer.metadata, peer.has_sent_update = actor, nil, metadata, true
    for i = 1, #changes, 2 do self:apply(peer, changes[i], changes[i + 1] or nil) end
    peer.is_complete = peer.is_complete or is_complete
    self:record_reader(peer, peer_is_reading)
    self:send(peer, "updated", sequence, self.is_reading)
  end)
  add_peer_handler("updated", function(peer, sequence, peer_is_reading)
    local pending_update = peer.pending_update
    self:record_reader(peer, peer_is_reading)
    if not pending_update or pending_update.sequence ~= sequence then return end
    peer.acked_version, peer.acked_is_reading = pending_update.reached_version, pending_update.is_reading
    peer.has_initial_version = peer.has_initial_version or pending_update.is_complete
    peer.pending_update = nil
  end)
  self.handlers.retry = function()
    self.retry = nil
    for _, peer in pairs(self.peers) do
      if peer.lookup_state == "failed" then peer.lookup_state = nil end
      if peer.pending_update and peer.reachable then self:retry_update(peer) end
    end
    self:advance()
  end
end

---Resends an update with exponential backoff, so that a slow peer has time to acknowledge one.
---@private
---@param peer moonstage.Peer
function Replica:retry_update(peer)
  local pending_update = assert(peer.pending_update)
  local elapsed_ticks, timeout_ticks = (pending_update.elapsed_ticks or 0) + 1, pending_update.timeout_ticks or 1
  pending_update.elapsed_ticks = elapsed_ticks
  if elapsed_ticks <= timeout_ticks then return end
  self:send_update(peer)
  peer.pending_update.timeout_ticks = math.min(2 * timeout_ticks, MAX_RETRY_TICKS)
end

---Sets one of this node's entries.
---@param id any
---@param value any Nil removes it.
function Replica:put(id, value)
  if self.own_entries.values[id] == value then return end
  self.own_entries:put(id, value)
  self.schedule_advance()
end

---Subscribes to the other nodes' entries. Calls `reader` once all reachable nodes have sent theirs, or after a timeout.
---@param reader fun()
function Replica:read(reader)
  if self.is_ready then return reader() end
  self.readers[#self.readers + 1] = reader
  if self.is_reading then return end
  self.is_reading = true
  ms.after(INITIAL_READ_TIMEOUT, "initial_read_timeout")
  self:read_members()
end

---Makes the calling actor the system actor of a replica.
---@param options moonstage.ReplicaOptions
---@return moonstage.Replica
function replica.new(options)
  return Replica.start(setmetatable({
    options = options, handlers = {}, peers = {}, own_entries = versioned_map.new(), sequence = 0, is_reading = false,
    readers = {},
    syncs = {},
  }, Replica))
end

---@package
---@return moonstage.Replica
function Replica:start()
  local handlers = self.handlers
  self.schedule_advance = system_actors.coalesce(handlers, "advance", function() self:advance() end)
  system_actors.follow_members(handlers,
    system_actors.coalesce(handlers, "read_members", function() self:read_members() end))
  self:add_peer_handlers()
  function handlers.initial_read_timeout() self:become_ready() end
  function handlers.sync(seconds)
    self.syncs[#self.syncs + 1] = { version = self.own_entries.version, reply_handle = ms.defer(),
      deadline = ms.now() + seconds }
    self:read_members()
  end
  self:read_members()
  return self
end

---Implements `ms.cluster.sync`.
---@async
---@param seconds? number 5 by default.
function replica.sync(seconds)
  if seconds == nil then seconds = 5 end
  check.duration("ms.cluster.sync: the time to wait", seconds)
  local futures = {}
  for _, name in ipairs { "topics", "registry" } do
    local actor = system_actors.find(name)
    futures[#futures + 1] = actor and actor:ask_async("sync", seconds)
  end
  local _, failures = ms.await_all(futures, seconds)
  local _, failure = next(failures)
  if not failure then return end
  core.throw(failure.code ~= "timeout" and failure
    or errors.new("timeout", ("ms.cluster.sync: not every reachable node answered within %g s"):format(seconds)))
end

return replica
