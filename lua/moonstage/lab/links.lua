-- The lab's methods that inject network faults. Each node applies the faults of its own outgoing links.
local base = require "moonstage.lab.base"
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local lab_options = require "moonstage.lab.options"

---@class moonstage.Lab
local Lab = base.Lab

local links = {}

local EMPTY = {}

---Sends a node the faults of its links that have changed since the last call.
---@param lab moonstage.Lab
---@param node moonstage.LabNode
function links.send_faults(lab, node)
  local incarnation, changes = node.incarnation, {}
  for _, peer in ipairs(lab.list) do
    local fault = node.links[peer.name]
    if fault ~= incarnation.faults[peer.name] then
      incarnation.faults[peer.name] = fault
      changes[#changes + 1] = lab_options.merge(fault or EMPTY, { address = peer.address })
    end
  end
  if changes[1] then lab.session.driver:apply_faults(incarnation, changes) end
end

---@param incarnation moonstage.LabIncarnation
---@return any
local function has_applied_faults(incarnation)
  return incarnation.pending_fault_updates == 0 or incarnation.paused or incarnation.termination
end

---Records `event`, and waits until the nodes have applied the change. A paused node receives it when it resumes.
---@param lab moonstage.Lab
---@param event table
local function commit_link_change(lab, event)
  lab.session:record_action(event)
  for _, node in ipairs(lab.list) do
    if not (node.incarnation.termination or node.incarnation.paused) then links.send_faults(lab, node) end
  end
  base.require_nodes(lab, lab.list, base.DEFAULT_TIMEOUT_SECONDS, "has not changed its links in %g s",
    has_applied_faults)
end

---@param from moonstage.LabNode
---@param to moonstage.LabNode
---@param change table
local function add_fault(from, to, change)
  from.links[to.name] = lab_options.merge(from.links[to.name] or EMPTY, change)
end

---@param lab moonstage.Lab
---@param call_name string
---@return moonstage.LabNode, moonstage.LabNode
local function get_link_ends(lab, call_name, a, b)
  base.check_open(lab, call_name)
  local from, to = base.get_node(lab, call_name, a), base.get_node(lab, call_name, b)
  if from == to then check.fail("%s: a node has no link to itself", call_name) end
  return from, to
end

---Cuts every link between the groups. A single group is cut off from all other nodes.
---@param ... string[]
function Lab:partition(...)
  base.check_open(self, "lab:partition")
  local arguments, groups, group_indexes = compat.pack(...), {}, {}
  for i = 1, math.max(arguments.n, 1) do
    if type(arguments[i]) ~= "table" or arguments[i][1] == nil then
      check.fail_mismatch("lab:partition: a group", "a list of names, such as { \"a\" }", arguments[i])
    end
    groups[i] = {}
    for index, name in ipairs(arguments[i]) do
      local node = base.get_node(self, "lab:partition", name)
      if group_indexes[node] then check.fail("lab:partition: '%s' is named twice", name) end
      group_indexes[node], groups[i][index] = i, name
    end
  end
  if arguments.n == 1 then
    groups[2] = {}
    for _, node in ipairs(self.list) do
      if not group_indexes[node] then group_indexes[node], groups[2][#groups[2] + 1] = 2, node.name end
    end
  end
  for from, from_group in pairs(group_indexes) do
    for to, to_group in pairs(group_indexes) do
      if from_group ~= to_group then add_fault(from, to, { cut = true }) end
    end
  end
  commit_link_change(self, { kind = "partition", groups = groups })
end

---Blocks all traffic from `from` to `to`. The opposite direction is unaffected.
---@param from string
---@param to string
function Lab:cut(from, to)
  local sender, receiver = get_link_ends(self, "lab:cut", from, to)
  add_fault(sender, receiver, { cut = true })
  commit_link_change(self, { kind = "cut", from = from, to = to })
end

---Sets the delay, jitter and packet loss of a link. A link that is cut stays cut.
---@param a string
---@param b string
---@param fault moonstage.LinkFault
function Lab:link(a, b, fault)
  local from, to = get_link_ends(self, "lab:link", a, b)
  fault = lab_options.parse_link(fault)
  local change = { delay = fault.delay, jitter = fault.jitter, loss = fault.loss }
  add_fault(from, to, change)
  if not fault.one_way then add_fault(to, from, change) end
  commit_link_change(self, lab_options.merge(change, { kind = "link", from = a, to = b, one_way = fault.one_way }))
end

---Removes the faults from all links, or from the link between `a` and `b`.
---@param a? string
---@param b? string
function Lab:heal(a, b)
  base.check_open(self, "lab:heal")
  if a == nil and b == nil then
    for _, node in ipairs(self.list) do node.links = {} end
  else
    local from, to = get_link_ends(self, "lab:heal", a, b)
    from.links[to.name], to.links[from.name] = nil, nil
  end
  commit_link_change(self, { kind = "heal", from = a, to = b })
end

---Returns the link directions that have a fault.
---@return { from: string, to: string, cut: boolean, delay: number, jitter: number, loss: number }[]
function Lab:faults()
  check.method_call("lab:faults", self, Lab)
  local list, healthy = {}, { cut = false, delay = 0, jitter = 0, loss = 0 }
  for _, from in ipairs(self.list) do
    for _, to in ipairs(next(from.links) and self.list or EMPTY) do
      local fault = lab_options.merge(healthy, from.links[to.name] or EMPTY, { from = from.name, to = to.name })
      if fault.cut or fault.delay + fault.jitter + fault.loss > 0 then list[#list + 1] = fault end
    end
  end
  return list
end

return links
