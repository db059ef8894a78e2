-- The public module `ms.cluster`. cluster/ implements it, and docs/cluster.md explains it.
local core = require "moonstage.core"
local local_node = require "moonstage.vm.local_node"
local roles = require "moonstage.cluster.roles"

---A node of the cluster, as this node sees it.
---@class moonstage.Member
---@field name string Unique in the cluster.
---@field address string Its advertised "host:port".
---@field status "joining"|"up"|"leaving"|"down"|"removed" Its membership state.
---@field roles string[] The roles that it joined with.
---@field reachable boolean Whether this node can reach it.
---@field uid string Identifies one incarnation; it changes each time that the node joins.

---This node's own state.
---@class moonstage.NodeStatus
---@field state "off"|"seeking"|"joining"|"up"|"leaving" "seeking" means that it is discovering a cluster.
---@field name? string The node's name.
---@field address? string Its advertised "host:port".
---@field listen? string The address that it listens on.
---@field roles? string[] The roles that it joined with.
---@field uid? string Identifies this incarnation.
---@field cluster? string Identifies the cluster that it belongs to.
---@field working? boolean Whether it holds its lease, and so may run singletons and entities.
---@field observer? boolean Whether it is connected without being a member.
---@field problem? string What it is waiting for, or why it could not join.

---The connection to another member.
---@class moonstage.Link
---@field name string The member's name.
---@field address string The member's address.
---@field connected boolean Whether the connection is open.
---@field round_trip number The measured round-trip time.
---@field phi number The failure detector's suspicion; at 8 the member is unreachable.
---@field sent integer Messages sent.
---@field received integer Messages received.
---@field sent_bytes integer Bytes sent.
---@field received_bytes integer Bytes received.
---@field backlog integer Bytes that are sent and not yet acknowledged.

---@class moonstage.cluster
local cluster = {}

---Returns a function that loads its module at the first call.
---@param module_name string
---@param name string
---@return function
local function load_lazily(module_name, name)
  return function(...) return require("moonstage.cluster." .. module_name)[name](...) end
end

---Makes this process a node, and returns once it is up.
---@type async fun(options?: moonstage.JoinOptions)
cluster.join = load_lazily("join", "join")

---Hands over this node's singletons and entities, and returns once it has left the cluster. Its other actors keep
---running.
---@type async fun(seconds?: number)
cluster.leave = load_lazily("join", "leave")

---Returns this node's own state.
---@type fun(): moonstage.NodeStatus
cluster.status = core.cluster_status

---Returns this node's name, or nil outside a cluster.
---@type fun(): string?
cluster.node = local_node.get_name

---Returns the members, oldest first.
---@type fun(): moonstage.Member[]
cluster.members = core.cluster_members

---Returns the link to each other member.
---@type fun(): moonstage.Link[]
cluster.links = core.cluster_links

---Returns whether a member has a role. Every member has the role nil.
---@type fun(member: { roles?: string[] }, role?: string): boolean
cluster.has_role = roles.has_role

---Returns the name of the oldest member that is up and reachable, among all members or those with `role`.
---@type fun(role?: string): string?
cluster.leader = roles.get_leader

---Delivers the current membership as events, and then each change. With a topic, delivers the messages published to it.
---@param ... string The topic, if any.
function cluster.subscribe(...)
  if select("#", ...) == 0 then return core.cluster_subscribe() end
  return require("moonstage.cluster.replication.pubsub").subscribe(...)
end

---Ends the subscription to the membership, or to a topic.
---@param ... string The topic, if any.
function cluster.unsubscribe(...)
  if select("#", ...) == 0 then return core.cluster_unsubscribe() end
  return require("moonstage.cluster.replication.pubsub").unsubscribe(...)
end

---Runs one instance of a behaviour in the whole cluster. Call it on each node.
---@type async fun(spec: moonstage.SingletonOptions): moonstage.Ref
cluster.singleton = load_lazily("sharding", "declare_singleton")

---Shards entities over the members by their ids. Call it on each node.
---@type async fun(spec: moonstage.ShardedOptions): moonstage.Ref
cluster.sharded = load_lazily("sharding", "declare_sharded")

---Returns the ref of a singleton or a sharded service that any member has declared, and raises if none has.
---`kind` is needed only if both kinds have that name.
---@type fun(name: string, kind?: "singleton"|"sharded"): moonstage.Ref
cluster.service = load_lazily("sharding", "get_service")

---Returns the fencing token of the calling singleton or entity, or of its nearest such ancestor.
---@type fun(): integer
cluster.token = load_lazily("sharding", "get_fencing_token")

---Returns the singletons and sharded services that this node has declared, and their owners.
---@type fun(): moonstage.Service[]
cluster.services = core.cluster_services

-- docs/cluster-routing.md explains the rest.

---Returns the spec of a router that starts and owns workers on many nodes.
---@type fun(spec: moonstage.ClusterPoolOptions): moonstage.Spec
cluster.pool = load_lazily("routing.pool", "new_spec")

---Returns the spec of a router over the actors that are registered under a key.
---@type fun(spec: moonstage.ClusterGroupOptions): moonstage.Spec
cluster.group = load_lazily("routing.group", "new_spec")

---Returns each member's load metrics, oldest member first.
---@type async fun(): moonstage.NodeMetrics[]
cluster.metrics = load_lazily("replication.metrics", "list")

---Sends `topic, ...` to the topic's subscribers on all nodes.
---@type async fun(topic: string, ...: any)
cluster.publish = load_lazily("replication.pubsub", "publish")

---Registers an actor of this node, the caller by default, under a key until it stops.
---@type fun(key: string, ref?: moonstage.Ref)
cluster.register = load_lazily("replication.registry", "register")

---Removes the registration of an actor, the caller by default, under a key.
---@type fun(key: string, ref?: moonstage.Ref)
cluster.deregister = load_lazily("replication.registry", "deregister")

---Returns the actors that are registered under a key, after waiting up to `seconds` for at least one.
---@type async fun(key: string, seconds?: number): moonstage.Ref[]
cluster.find = load_lazily("replication.registry", "find")

---Delivers `"service_up", key, ref` and `"service_down", key, ref`. The current state comes first.
---@type async fun(key: string)
cluster.follow = load_lazily("replication.registry", "follow")

---Stops the messages of `follow` for a key.
---@type async fun(key: string)
cluster.unfollow = load_lazily("replication.registry", "unfollow")

---Waits until every reachable node has this node's subscriptions and registrations, up to `seconds` (5 by default).
---@type async fun(seconds?: number)
cluster.sync = load_lazily("replication.replica", "sync")

return cluster
