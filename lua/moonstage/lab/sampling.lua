-- The lab's methods that take samples: snapshots of each node's view of the cluster.
local base = require "moonstage.lab.base"
local check = require "moonstage.util.check"
local lab_options = require "moonstage.lab.options"

---@class moonstage.Lab
local Lab = base.Lab

local sampling = {}

local MIN_PERIOD_SECONDS, NODES_FOR_ONE_SECOND_PERIOD, PERIOD_TO_AGE_RATIO = 0.5, 25, 1 / 50

---A snapshot of every node's view of the cluster.
---@class moonstage.LabSample
---@field time number Seconds since the lab was created.
---@field faults table[] The result of `lab:faults()` at that time.
---@field nodes table<string, table> By name. Each has `state`; a running node also has its cluster view and stats.

---Adds a sample, which the nodes' replies fill in later.
---@param lab moonstage.Lab
---@return moonstage.LabSample
local function request_sample(lab)
  local sample = { time = lab:now(), nodes = {}, faults = lab:faults() }
  local sample_id = lab.session.recorder:add_sample(sample, #lab.list)
  for _, node in ipairs(lab.list) do
    sample.nodes[node.name] = { state = base.get_state(node.incarnation) }
    if node.incarnation.ready and not node.incarnation.paused then
      lab.session:send_command(node.incarnation, "sample", sample_id)
    end
  end
  return sample
end

---Takes a sample of every running node, even one whose script is busy.
---@return moonstage.LabSample
function Lab:sample()
  base.check_open(self, "lab:sample")
  local sample = request_sample(self)
  local function has_replied(incarnation)
    local is_unavailable = incarnation.termination or incarnation.paused or not incarnation.ready
    return is_unavailable or sample.nodes[incarnation.name].status
  end
  base.require_nodes(self, self.list, base.DEFAULT_TIMEOUT_SECONDS, "has not provided a sample in %g s", has_replied)
  return sample
end

---Takes a sample every `seconds` while the lab waits. Nil stops periodic sampling.
---@param seconds? number
function Lab:sample_every(seconds)
  check.method_call("lab:sample_every", self, Lab)
  if seconds ~= nil then lab_options.check_period("lab:sample_every: seconds", seconds) end
  self.session:set_periodic_task(seconds and function()
    request_sample(self)
    return seconds
  end)
end

---Returns up to 300 samples, distributed over the whole run. A large lab keeps fewer.
---@return moonstage.LabSample[]
function Lab:samples()
  check.method_call("lab:samples", self, Lab)
  return self.session.recorder.samples
end

---Returns the shortest sampling period that is affordable for `node_count` nodes. A sample includes every link, so its
---cost is quadratic.
---@param node_count integer
---@return number seconds
function sampling.get_min_period(node_count)
  return math.max(MIN_PERIOD_SECONDS, math.floor((node_count / NODES_FOR_ONE_SECOND_PERIOD) ^ 2))
end

---Starts the default sampling, whose period grows with the lab's age. That is enough for a report, and cheap in a long
---run.
---@param lab moonstage.Lab
function sampling.start_adaptive(lab)
  lab.session:set_periodic_task(function()
    request_sample(lab)
    return math.max(sampling.get_min_period(#lab.list), lab:now() * PERIOD_TO_AGE_RATIO)
  end)
end

return sampling
