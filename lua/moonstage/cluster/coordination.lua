-- The operations through which a coordinator controls its node. A `uid` is as in `ms.cluster.status()` and `members()`.
-- A call with the uid of an earlier incarnation of this node has no effect.
local core = require "moonstage.core"

local coordination = {}

---Replaces the addresses at which other nodes may be found. Each incarnation starts with none.
---@type fun(uid: string, addresses: string[])
coordination.set_seed_addresses = core.cluster_suggest

---Bootstraps a new cluster, if this node is still in discovery.
---@type fun(uid: string)
coordination.bootstrap_cluster = core.cluster_bootstrap

---Lets this node run its singletons and entities until `until_time`, on the clock of `ms.now()`.
---@type fun(uid: string, until_time: number)
coordination.extend_lease = core.cluster_lease

---Removes a member whose lease has permanently expired. If that is this node, it rejoins with a new uid.
---@type fun(uid: string)
coordination.remove_member = core.cluster_remove_member

---Sets the coordinator's current error, or clears it with nil. `status().err` and a join timeout show it.
---@type fun(message?: string)
coordination.set_error = core.cluster_report

return coordination
