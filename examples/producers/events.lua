-- Event style: the same two actors with no stack between messages. All of them share these handlers.
local ms = require "moonstage"

local events = {}

local function descend(path, node)
  while node do path[#path + 1], node = node, node.left end
  return path
end

local PRODUCING = ms.handlers {
  more = function(path)
    local node = table.remove(path)
    ms.parent():tell("value", node and node.value)
    descend(path, node and node.right)
  end,
}

local function producer(tree)
  return PRODUCING, descend({}, tree)
end

-- The coordinator's two receives are two sets of handlers, and the stash holds the skipped messages.
local AWAITING_NEXT, AWAITING_VALUE

AWAITING_NEXT = ms.handlers {
  next = function(state)
    state.caller = ms.defer()
    state.source:tell("more")
    ms.become(AWAITING_VALUE)
  end,
}

AWAITING_VALUE = ms.handlers {
  value = function(state, value)
    state.caller:reply(value)
    state.caller = nil
    if value == nil then return ms.stop() end
    ms.become(AWAITING_NEXT)
    ms.unstash()
  end,
  next = ms.stash,
}

---Answers each "next" with a value of the tree, in order, and then with nil.
function events.coordinator(tree)
  return AWAITING_NEXT, { source = ms.spawn { producer, tree, near = ms.self() } }
end

return events
