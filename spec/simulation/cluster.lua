-- The state of one run, and the operations on its cluster that all scenarios share.
local ms = require "moonstage"
local workload = require "spec.simulation.workload"

---@class simulation.Cluster
---@field lab moonstage.Lab
---@field source table The seeded random source.
---@field plan simulation.Plan
---@field store_path? string The file of the coordinator's store, if the run has one.
---@field leaving table<string, boolean> The nodes that were told to leave in their current run.
local Cluster = {}
Cluster.__index = Cluster

local CONVERGENCE_TIMEOUT = 60

function Cluster.new(lab, source, plan, store_path)
  return setmetatable({ lab = lab, source = source, plan = plan, store_path = store_path, leaving = {} }, Cluster)
end

function Cluster.get_node_name(index)
  return "n" .. index
end

---@param ... string Node states. With none, all nodes are listed.
function Cluster:list_nodes(...)
  local is_selected, names = {}, {}
  for _, state in ipairs { ... } do is_selected[state] = true end
  for _, node in ipairs(self.lab:nodes()) do
    if ... == nil or is_selected[node.state] then names[#names + 1] = node.name end
  end
  return names
end

function Cluster:pick_node(...)
  local names = self:list_nodes(...)
  return names[1] and self.source:pick(names)
end

---@param names? string[] Modified. All nodes by default.
function Cluster:pick_node_pair(names)
  names = names or self:list_nodes()
  local first = table.remove(names, self.source:int(1, #names))
  return first, self.source:pick(names)
end

---The running nodes that have their workload and are not leaving.
function Cluster:list_active_nodes()
  local names = {}
  for _, name in ipairs(self:list_nodes("running")) do
    if not self.leaving[name] and self.lab:on(name, workload.is_set_up) then names[#names + 1] = name end
  end
  return names
end

---Kills the node first if it has not ended. Does not wait for it to join.
function Cluster:restart_node(name)
  self.leaving[name] = nil
  self.lab:restart(name, { wait = false })
end

---Starts a node that has ended, or else a new one if the plan allows it.
function Cluster:add_node()
  local name, node_count = self:pick_node("ended"), #self.lab:nodes()
  if name then return self:restart_node(name) end
  if node_count < self.plan.max_node_count then
    self.lab:start(Cluster.get_node_name(node_count + 1), { wait = false })
  end
end

function Cluster:start_leaving(name)
  self.lab:on(name, workload.start_leaving)
  self.leaving[name] = true
end

function Cluster:stop_node(name)
  self.lab:on(name, workload.stop_sending)
  self.lab:stop(name)
end

function Cluster:run_milliseconds(min, max)
  self.lab:run(self.source:int(min, max) / 1000)
end

local function has_left()
  return ms.cluster.status().state == "off"
end

---Nil unless this node has its lease and its workload, all members are up and reachable, and no move is in progress.
local function describe_view()
  local status, parts = ms.cluster.status(), {}
  if status.state ~= "up" or not status.working or not workload.is_set_up() then return nil end
  for index, member in ipairs(ms.cluster.members()) do
    if member.status ~= "up" or not member.reachable then return nil end
    parts[index] = member.uid
  end
  for _, service in ipairs(ms.cluster.services()) do
    if not service.settled then return nil end
  end
  return ("%s led by %s: %s"):format(status.cluster, ms.cluster.leader(), table.concat(parts, " ")), #parts
end

function Cluster:has_converged(names)
  local first_view
  for _, name in ipairs(names) do
    local view, member_count = self.lab:on(name, describe_view)
    if member_count ~= #names or first_view and view ~= first_view then return false end
    first_view = view
  end
  return true
end

---Waits until the running nodes are one cluster. A node that has left is restarted or, with `stop_left`, stopped.
---@return string[] names
function Cluster:wait_for_convergence(stop_left)
  local lab = self.lab
  local deadline = lab:now() + CONVERGENCE_TIMEOUT
  repeat
    if lab:now() > deadline then error(("no convergence within %d s"):format(CONVERGENCE_TIMEOUT), 0) end
    for _, name in ipairs(self:list_nodes("running")) do
      if self.leaving[name] and lab:on(name, has_left) then
        if stop_left then lab:stop(name) else self:restart_node(name) end
      end
    end
    lab:run(1)
    local names = self:list_nodes("running")
  until self:has_converged(names)
  return self:list_nodes("running")
end

---Ends every fault, starts every node, and waits for one cluster.
function Cluster:recover()
  self.lab:heal()
  for _, name in ipairs(self:list_nodes("paused")) do self.lab:resume(name) end
  for _, name in ipairs(self:list_nodes("ended")) do self:restart_node(name) end
  return self:wait_for_convergence()
end

---Stops every node of a converged cluster: one at a time with messages in flight, or after all have left at once.
function Cluster:stop_all_nodes()
  local lab, names = self.lab, self:list_nodes("running")
  lab:on_each(names, workload.start_burst)
  self:run_milliseconds(0, 100)
  lab:on_each(names, workload.stop_sending)
  if self.source:chance(30) then
    lab:run(2) -- A message that is in flight when the last host leaves has no receiver.
    for _, name in ipairs(names) do self:start_leaving(name) end
    self:run_milliseconds(0, 50)
  end
  while names[1] do lab:stop(table.remove(names, self.source:int(1, #names))) end
end

return Cluster
