-- The Lab class, and the helpers for its methods. control.lua, lifecycle.lua, links.lua and sampling.lua define the
-- methods.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"

local native = core.lab_functions()

---@class moonstage.LabNode
---@field name string
---@field address string
---@field roles string[]
---@field join? table|false
---@field links table<string, table> The fault of each outgoing link, by the name of the receiving node.
---@field incarnation moonstage.LabIncarnation The latest one.

---A running test cluster.
---@class moonstage.Lab
---@field secret string The cluster secret, for a node or shell that you start yourself.
---@field seed integer The seed of the simulation.
---@field real boolean Whether the nodes are processes.
---@field seeds string[] The addresses of the seed nodes.
---@field session moonstage.LabSession
---@field list moonstage.LabNode[] The nodes, in the order in which they were added.
---@field by_name table<string, moonstage.LabNode>
---@field join table Options of `ms.cluster.join` for every node.
---@field joins boolean Whether a node joins the cluster by default.
---@field setup? string The encoded call of the `setup` option.
---@field timeout number The timeout of one job, in seconds.
---@field closed_at? number
local Lab = { __name = "moonstage.lab", __not_sendable = "a lab, which only the script that created it can use" }
Lab.__index = Lab

local base = { Lab = Lab }

---The timeout for a node to start, join or exit.
base.DEFAULT_TIMEOUT_SECONDS = 60

---Raises an error object with `code` and a formatted message.
---@param code moonstage.ErrorCode
---@param format string
---@param ... any
function base.raise(code, format, ...)
  errors.raise(errors.new(code, format:format(...)))
end

---Raises a usage error unless `lab` is an open lab that may wait now.
---@param lab moonstage.Lab
---@param call_name string
function base.check_open(lab, call_name)
  if getmetatable(lab) ~= Lab then check.fail("%s: expected a lab; call it with a colon", call_name) end
  if lab.closed_at then check.fail("%s: the lab is closed", call_name) end
  lab.session:check_can_wait(call_name)
end

---@param lab moonstage.Lab
---@param call_name string
---@param name any
---@return moonstage.LabNode
function base.get_node(lab, call_name, name)
  check.type(call_name .. ": the node's name", name, "string")
  if not lab.by_name[name] then
    check.fail("%s: there is no node %s%s", call_name, check.format_value(name),
      lab.list[1] and "; " .. check.suggest_name(name, lab.by_name) or "")
  end
  return lab.by_name[name]
end

---@param incarnation moonstage.LabIncarnation
---@return "running"|"paused"|"left"|"ended"
function base.get_state(incarnation)
  return incarnation.termination and "ended" or incarnation.paused and "paused" or incarnation.left and "left"
    or "running"
end

---Returns the node's current incarnation. Raises a usage error if it has ended, or is paused without `may_be_paused`.
---@param lab moonstage.Lab
---@param call_name string
---@param name any
---@param may_be_paused? boolean
---@return moonstage.LabIncarnation
function base.get_incarnation(lab, call_name, name, may_be_paused)
  base.check_open(lab, call_name)
  local incarnation = base.get_node(lab, call_name, name).incarnation
  if incarnation.termination then check.fail("%s: node '%s' has ended; lab:start starts it again", call_name, name) end
  if incarnation.paused and not may_be_paused then
    check.fail("%s: node '%s' is paused; see lab:resume", call_name, name)
  end
  return incarnation
end

---Waits up to `seconds` until every node satisfies `predicate`. Returns the first node that does not, if any, and
---raises `dead` if that node has exited.
---@param lab moonstage.Lab
---@param nodes moonstage.LabNode[]
---@param seconds number
---@param predicate fun(incarnation: moonstage.LabIncarnation): any
---@return moonstage.LabNode?
function base.wait_for_nodes(lab, nodes, seconds, predicate)
  local index = 1
  lab.session:wait(seconds, function()
    while nodes[index] and predicate(nodes[index].incarnation) do index = index + 1 end
    return not nodes[index] or nodes[index].incarnation.exit_code
  end)
  local pending_node = nodes[index]
  if pending_node and pending_node.incarnation.exit_code then
    base.raise("dead", "node '%s' ended with code %d", pending_node.name, pending_node.incarnation.exit_code)
  end
  return pending_node
end

---Like `wait_for_nodes`, but raises `timeout` if a node does not satisfy `predicate` in time.
---@param lab moonstage.Lab
---@param nodes moonstage.LabNode[]
---@param seconds number
---@param timeout_format string The error message after the node's name. Its `%g` is replaced by `seconds`.
---@param predicate fun(incarnation: moonstage.LabIncarnation): any
function base.require_nodes(lab, nodes, seconds, timeout_format, predicate)
  local pending_node = base.wait_for_nodes(lab, nodes, seconds, predicate)
  if pending_node then base.raise("timeout", "node '%s' %s", pending_node.name, timeout_format:format(seconds)) end
end

---Returns the job's results, or raises its error or a timeout.
---@param call_name string
---@param job moonstage.LabJob
---@param incarnation moonstage.LabIncarnation
---@param seconds number
---@return any ...
local function unpack_results(call_name, job, incarnation, seconds)
  if job.ok then return compat.unpack(job.results, 1, job.results.n) end
  if job.ok == false then error(job.results[1], 0) end
  base.raise("timeout", "%s: the script of node '%s' is still busy after %g s", call_name, incarnation.name, seconds)
end

---Calls a function in the node's main script, and returns its results.
---@param lab moonstage.Lab
---@param call_name string
---@param incarnation moonstage.LabIncarnation
---@param ... any A function and its arguments.
---@return any ...
function base.call(lab, call_name, incarnation, ...)
  local job = lab.session:submit_job(incarnation, { payload = native.encode(call_name, "argument", 2, ...) })
  lab.session:wait(lab.timeout, function() return job.ok ~= nil end)
  return unpack_results(call_name, job, incarnation, lab.timeout)
end

---Calls a function on several nodes concurrently.
---@param lab moonstage.Lab
---@param call_name string
---@param incarnations moonstage.LabIncarnation[]
---@param ... any A function and its arguments.
---@return table<string, any> results The first result of each node, by name.
function base.call_on_each(lab, call_name, incarnations, ...)
  local payload, jobs, results, index = native.encode(call_name, "argument", 2, ...), {}, {}, 1
  for i, incarnation in ipairs(incarnations) do jobs[i] = lab.session:submit_job(incarnation, { payload = payload }) end
  lab.session:wait(lab.timeout, function()
    while jobs[index] and jobs[index].ok ~= nil do index = index + 1 end
    return not jobs[index]
  end)
  for i, incarnation in ipairs(incarnations) do
    results[incarnation.name] = unpack_results(call_name, jobs[i], incarnation, lab.timeout)
  end
  return results
end

return base
