-- Selects cluster members by role.
local check = require "moonstage.util.check"
local core = require "moonstage.core"

local roles = {}

---@param member { roles?: string[] }
---@param role? string Nil matches every member.
---@return boolean
function roles.has_role(member, role)
  check.type("ms.cluster.has_role: the member", member, "table")
  for _, member_role in ipairs(member.roles or {}) do
    if member_role == role then return true end
  end
  return role == nil
end

---@param role? string
---@return string? name Of the oldest member with the role that is up and reachable.
function roles.get_leader(role)
  if role ~= nil then check.type("ms.cluster.leader: the role", role, "string") end
  for _, member in ipairs(core.cluster_members()) do
    if member.status == "up" and member.reachable and roles.has_role(member, role) then return member.name end
  end
  return nil
end

return roles
