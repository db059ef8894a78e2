-- The identity of this process's cluster node, for layers below the cluster.
local core = require "moonstage.core"

local local_node = {}

---@return string? name Nil outside a cluster.
function local_node.get_name()
  return core.cluster_state() ~= "off" and core.cluster_status().name or nil
end

return local_node
