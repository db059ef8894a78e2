-- `ms.tree` and `ms.stats`. They read the core's counters, and send no message.
local check = require "moonstage.util.check"
local core = require "moonstage.core"

local statistics = {}

---The state and counters of one actor.
---@class moonstage.ActorStats
---@field ref moonstage.Ref The actor.
---@field path string Its path.
---@field state "starting"|"idle"|"running"|"waiting"|"restarting"|"stopping" Its life-cycle state.
---@field waiting? "reply"|"mail"|"sleep"|"room"|"io"|"peer"|"children"|"supervisor"|"backoff" Why it waits.
---@field waiting_on? moonstage.Ref The actor whose reply or mailbox capacity ("room") it waits for.
---@field mailbox integer Queued messages, including stashed ones.
---@field mailbox_bytes integer The size of those messages.
---@field handled integer Messages handled.
---@field restarts integer Times restarted.
---@field refused integer Messages that its bounded mailbox rejected.
---@field vm integer The index of its VM in `ms.stats().vms`.

---The counters of one Lua VM.
---@class moonstage.VmStats
---@field actors integer Live actors.
---@field turns integer How often it has run an actor.
---@field memory integer Bytes of Lua heap.
---@field dispatcher? string Its dispatcher's name; nil for the script's VM.
---@field isolated boolean Whether it belongs to one isolated actor.
---@field stuck boolean Whether a handler is blocking its thread.

---The counters of the whole process.
---@class moonstage.SystemStats
---@field actors integer Live actors.
---@field memory integer Bytes of Lua heap.
---@field dead_letters integer Messages that could not be delivered.
---@field failures integer Errors that actors have raised.
---@field message_bytes integer The size of all undelivered messages.
---@field threads integer Worker threads.
---@field vms moonstage.VmStats[] One entry for each VM.

---An actor's statistics with those of its descendants. `tostring` draws it.
---@class moonstage.Tree: moonstage.ActorStats
---@field children moonstage.Tree[] Its children, oldest first.
---@field package segment? string The end of the path, in a node whose `path` is computed when it is read.
local Tree = {}

-- The paths and the indentation of a tree have a total length that is quadratic in its depth.
local MAX_STORED_PATH_LENGTH, MAX_INDENTED_DEPTH = 1024, 64

---@param key any
---@return string?
function Tree:__index(key)
  return key == "path" and self.ref:path() or nil
end

---Exported so that it is sent by name.
---@package
statistics.Tree = Tree

---@param ref moonstage.Ref
---@return moonstage.ActorStats?
local function get_actor_stats(ref)
  local stats = core.actor_stats(ref)
  if stats then stats.ref, stats.path = ref, ref:path() end
  return stats
end

---@param node moonstage.Tree
---@return string
local function format_summary(node)
  local state = node.state
  if node.waiting then state = ("%s (%s)"):format(state, node.waiting) end
  if node.waiting_on then state = ("%s on %s"):format(state, node.waiting_on:path()) end
  local parts = { state }
  for _, counter in ipairs { "mailbox", "handled", "restarts", "refused" } do
    if node[counter] > 0 then parts[#parts + 1] = ("%s %d"):format(counter, node[counter]) end
  end
  return table.concat(parts, ", ")
end

---@return string
function Tree:__tostring()
  local lines, pending = {}, { { self, self.path, "", 0 } }
  while #pending > 0 do
    local entry = table.remove(pending)
    local node, label, indent, depth = entry[1], entry[2], entry[3], entry[4] + 1
    lines[#lines + 1] = label .. "  " .. format_summary(node)
    for i = #node.children, 1, -1 do
      local child, is_last = node.children[i], i == #node.children
      local is_indented = depth <= MAX_INDENTED_DEPTH
      local branch = indent .. (is_indented and "" or ("[%d] "):format(depth)) .. (is_last and "`- " or "|- ")
      local child_indent = is_indented and indent .. (is_last and "   " or "|  ") or indent
      pending[#pending + 1] = { child, branch .. (child.segment or child.path:match("^.*/(.*)$")), child_indent, depth }
    end
  end
  return table.concat(lines, "\n")
end

---@param parent moonstage.Tree
---@param ref moonstage.Ref
---@return table? stats With a `segment` in place of a long path.
local function get_child_stats(parent, ref)
  if not core.is_local(ref) or not parent.segment and #parent.path < MAX_STORED_PATH_LENGTH then
    return get_actor_stats(ref)
  end
  local stats = core.actor_stats(ref)
  if stats then stats.ref, stats.segment = ref, core.get_path_segment(ref) end
  return stats
end

---Implements `ms.tree`. The actors keep running while the tree is read.
---@param ref? moonstage.Ref `/user` by default.
---@return moonstage.Tree? tree Nil if the actor is dead.
function statistics.get_tree(ref)
  if ref == nil then ref = assert(core.lookup("/user")) end
  check.ref("ms.tree: the actor", ref)
  local root = get_actor_stats(ref)
  local pending = { root }
  while #pending > 0 do
    local node = setmetatable(table.remove(pending), Tree)
    node.children = {}
    for _, child_ref in ipairs(core.children(node.ref)) do
      local child = get_child_stats(node, child_ref)
      node.children[#node.children + 1], pending[#pending + 1] = child, child
    end
  end
  return root --[[@as moonstage.Tree?]]
end

---Implements `ms.stats`.
---@return moonstage.SystemStats
---@overload fun(ref: moonstage.Ref): moonstage.ActorStats?
function statistics.get_stats(ref)
  if ref ~= nil then
    check.ref("ms.stats: the actor", ref)
    return get_actor_stats(ref) --[[@as any]]
  end
  local stats = core.system_stats()
  stats.vms, stats.actors, stats.memory = core.vm_stats(), 0, 0
  for _, vm in ipairs(stats.vms) do
    if vm.dispatcher then stats.actors = stats.actors + vm.actors end
    stats.memory = stats.memory + vm.memory
  end
  return stats
end

return statistics
