-- Describes a node's actors as plain data of bounded size, for the CLI and the lab's report. It runs on the node that
-- it describes, and sends no message.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"

local node_stats = {}

local MAX_ACTORS, MAX_CHILDREN, MAX_DEPTH = 200, 12, 100
---The children that are never listed: the caller, and a simulated node's /user, which is an actor under /system.
local MAX_HIDDEN_CHILDREN = 2

---@class moonstage.Branch
---@field name string
---@field state string
---@field waiting? string
---@field mailbox integer
---@field handled integer
---@field restarts integer
---@field children moonstage.Branch[] The oldest children.
---@field folded integer The number of omitted children and their descendants.

---@return moonstage.Ref[]
local function get_roots()
  local roots = { ms.lookup("/user") }
  roots[#roots + 1] = ms.lookup("/system")
  return roots
end

---@param ref moonstage.Ref
---@param name string
---@return moonstage.Branch? branch Nil if the actor is dead, or on another node.
local function new_branch(ref, name)
  local stats = core.actor_stats(ref)
  return stats and {
    name = name, state = stats.state, waiting = stats.waiting, mailbox = stats.mailbox,
    handled = stats.handled, restarts = stats.restarts, children = {}, folded = 0,
  }
end

---Returns the trees of `/user` and `/system` without the caller. The search is breadth first, so the deepest actors are
---omitted first.
---@param max_actors? integer The most actors to include.
---@param max_children? integer The most children to include for each actor.
---@return moonstage.Branch[]
function node_stats.get_trees(max_actors, max_children)
  max_actors, max_children = max_actors or MAX_ACTORS, max_children or MAX_CHILDREN
  local trees, queue, caller = {}, {}, ms.self()
  for _, ref in ipairs(get_roots()) do
    local root = new_branch(ref, ref:path())
    trees[#trees + 1], queue[#queue + 1] = root, root and { ref = ref, branch = root, depth = 0 }
  end
  for _, parent in ipairs(queue) do
    local children, visited_count = parent.branch.children, 0
    for _, ref in ipairs(core.oldest_children(parent.ref, max_children + MAX_HIDDEN_CHILDREN)) do
      if ref ~= caller and ref ~= queue[1].ref then
        if #children >= max_children or #queue >= max_actors or parent.depth == MAX_DEPTH then break end
        local branch = new_branch(ref, ref:path():match("[^/]*$"))
        children[#children + 1] = branch
        queue[#queue + 1] = branch and { ref = ref, branch = branch, depth = parent.depth + 1 }
      end
      visited_count = visited_count + 1
    end
    parent.branch.folded = core.count_omitted_descendants(parent.ref, visited_count)
  end
  return trees
end

---@param top_count integer With 0 it returns a sample of the counters, which a later call takes as `baseline`.
---@param baseline? userdata
---@return any rankings `handled`, `mailbox` and `restarts` each list the top actors, and have a `total`.
local function rank_actors(top_count, baseline)
  return core.collect_actor_stats(ms.lookup("/user"), ms.lookup("/system"), top_count, baseline)
end

---Returns sums over the live actors.
---@return { mailbox: integer, longest_mailbox: integer, restarts: integer }
function node_stats.get_totals()
  local rankings = rank_actors(1)
  return {
    mailbox = rankings.mailbox.total, restarts = rankings.restarts.total,
    longest_mailbox = rankings.mailbox[1] and rankings.mailbox[1].mailbox or 0,
  }
end

---@class moonstage.Activity
---@field path string
---@field state string
---@field rate number Messages handled per second.
---@field mailbox integer
---@field restarts integer

---Measures for `seconds`, and returns the top `count` actors by each of rate, mailbox size and restarts.
---@async
---@param seconds number
---@param count integer
---@return { actors: moonstage.Activity[], rate: number }
function node_stats.measure_activity(seconds, count)
  local baseline = rank_actors(0)
  local start_time = ms.now()
  ms.sleep(seconds)
  local rankings, actors, seen = rank_actors(count, baseline), {}, {}
  local elapsed = ms.now() - start_time
  for _, metric in ipairs { "handled", "mailbox", "restarts" } do
    for _, actor in ipairs(rankings[metric]) do
      local stats = not seen[actor.ref] and core.actor_stats(actor.ref)
      seen[actor.ref], actors[#actors + 1] = true, stats and {
        path = actor.ref:path(), state = stats.state, rate = actor.handled / elapsed, mailbox = actor.mailbox,
        restarts = actor.restarts,
      } or nil
    end
  end
  return { actors = actors, rate = rankings.handled.total / elapsed }
end

return node_stats
