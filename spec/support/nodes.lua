-- Functions that specs run on the nodes of a lab.
local actors = require "spec.support.actors"
local ms = require "moonstage"

local nodes = {}

---Returns the sorted member names, each followed by "?" unless the member is up and reachable.
function nodes.describe_members()
  local names = {}
  for i, member in ipairs(ms.cluster.members()) do
    names[i] = member.name .. ((member.status ~= "up" or not member.reachable) and "?" or "")
  end
  table.sort(names)
  return table.concat(names, " ")
end

function nodes.get_status()
  return ms.cluster.status()
end

function nodes.get_leader(role)
  return ms.cluster.leader(role)
end

function nodes.count_dead_letters()
  return ms.stats().dead_letters
end

---Stores the values of each "put".
function nodes.collector()
  return actors.sleeper(0)
end

---A lab setup function that spawns /user/test_actor and /user/collector.
function nodes.spawn_test_actors()
  ms.spawn { actors.test_actor, name = "test_actor" }
  ms.spawn { nodes.collector, name = "collector" }
end

function nodes.find(path)
  return (assert(ms.lookup(path, 5), "found no " .. path))
end

function nodes.ask(ref, ...)
  return (type(ref) == "string" and nodes.find(ref) or ref):ask(...)
end

function nodes.watch(path)
  local ref = nodes.find(path)
  ms.watch(ref)
  return ref
end

---Tells `ref` "put" with each number from `first` to `last`.
function nodes.put(ref, first, last)
  for i = first, last do ref:tell("put", i) end
end

return nodes
