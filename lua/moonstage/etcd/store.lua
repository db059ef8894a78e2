-- Implements the store interface of moonstage.cluster.store on etcd. A node's entry is the key PREFIX/nodes/UID and its
-- claim is PREFIX/claims/UID. Both keys are attached to the node's lease.
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local gateway = require "moonstage.etcd.gateway"
local json = require "moonstage.util.json"

local to_base64, from_base64 = core.to_base64, core.from_base64

local store = {}

---@class moonstage.EtcdStore: moonstage.Store
---@field package gateway moonstage.EtcdGateway
---@field package prefix string Ends with a slash.
---@field package cache? { entries: table, count: string?, header: table } The result of the last full read.
local Store = {}
Store.__index = Store

---Sets the request's key range to all keys that start with `prefix`, which ends with a slash.
---@param prefix string
---@param request table
---@return table
local function with_prefix_range(prefix, request)
  request.key, request.range_end = to_base64(prefix), to_base64(prefix:sub(1, -2) .. "0")
  return request
end

---@async
---@param uid string
---@param entry moonstage.StoreEntry
---@return string lease
function Store:register(uid, entry)
  local granted = self.gateway:call("lease/grant", { TTL = entry.ttl })
  local key, value = to_base64(self.prefix .. "nodes/" .. uid), to_base64(json.encode(entry))
  if granted and granted.ID and self.gateway:call("kv/put", { key = key, value = value, lease = granted.ID }) then
    return granted.ID
  end
  error(errors.new("timeout", "etcd expired a new lease before it could be used"))
end

---Renews the lease. A successful reply does not prove that the lease is valid, because a deposed etcd leader may still
---send one.
---@async
---@param lease string
function Store:renew(lease)
  self.gateway:call("lease/keepalive", { ID = lease })
end

---@async
---@param lease string
function Store:revoke(lease)
  self.gateway:call("lease/revoke", { ID = lease })
end

---@param self moonstage.EtcdStore
---@param key_values table[]
---@return table<string, moonstage.StoreEntry>
local function parse_entries(self, key_values)
  local entries, claims = {}, {}
  for _, pair in ipairs(key_values) do
    local key, value = from_base64(pair.key), from_base64(pair.value or "")
    local kind, uid = key:match("^(%a+)/(%x+)$", 1 + #self.prefix)
    if kind == "claims" then
      claims[uid] = value
    elseif kind == "nodes" then
      local ok, entry = pcall(json.decode, value)
      if not (ok and type(entry) == "table" and type(entry.address) == "string" and type(entry.ttl) == "number") then
        error(errors.new("failed", ("etcd's key %snodes/%s was not written by moonstage"):format(self.prefix, uid)))
      end
      entries[uid] = { address = entry.address, ttl = entry.ttl }
    end
  end
  for uid, entry in pairs(entries) do entry.claim = claims[uid] end
  return entries
end

---Whether no key has been written or deleted since the last full read. Unlike a full read, this query has a reply whose
---size does not depend on the size of the cluster.
---@async
---@param self moonstage.EtcdStore
---@return boolean
local function is_unchanged(self)
  local cache = self.cache
  if not cache then return false end
  local revision = tonumber(cache.header.revision)
  local next_revision = ("%.0f"):format(revision + 1)
  local reply = assert(self.gateway:call("kv/txn", {
    compare = { with_prefix_range(self.prefix, { target = "MOD", result = "LESS", mod_revision = next_revision }) },
    success = { { request_range = with_prefix_range(self.prefix, { count_only = true }) } },
  }))
  -- Revisions are not comparable after etcd has been replaced or restored from a backup.
  local comparable = reply.header.cluster_id == cache.header.cluster_id and tonumber(reply.header.revision) >= revision
  return comparable and reply.succeeded == true and reply.responses[1].response_range.count == cache.count
end

---@async
---@return table<string, moonstage.StoreEntry>
function Store:read()
  if not is_unchanged(self) then
    local reply = assert(self.gateway:call("kv/range", with_prefix_range(self.prefix, {})))
    self.cache = { entries = parse_entries(self, reply.kvs or {}), count = reply.count, header = reply.header }
  end
  return self.cache.entries
end

---@async
---@param lease string
---@param uid string
---@param claim string
---@param expected string? The value that all existing claims must have, or nil if there must be no claims.
---@return boolean
function Store:claim(lease, uid, claim, expected)
  local key, value = to_base64(self.prefix .. "claims/" .. uid), to_base64(claim)
  local condition = expected and { target = "VALUE", result = "EQUAL", value = to_base64(expected) }
    or { target = "CREATE", result = "EQUAL", create_revision = "0" }
  local reply = self.gateway:call("kv/txn", {
    compare = { with_prefix_range(self.prefix .. "claims/", condition) },
    success = { { request_put = { key = key, value = value, lease = lease } } },
    -- An earlier attempt at another endpoint may already have written this claim.
    failure = { { request_range = { key = key } } },
  })
  if not reply or reply.succeeded then return reply ~= nil end
  local own_claims = reply.responses[1].response_range.kvs
  return own_claims ~= nil and own_claims[1].value == value
end

---@param settings table
---@return moonstage.Store
function store.open(settings)
  return setmetatable({ gateway = gateway.new(settings), prefix = settings.prefix }, Store)
end

return store
