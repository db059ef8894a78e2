-- Thread style: each actor is a sequential program, and its position in that program is its state.
local ms = require "moonstage"

local threads = {}

local function producer(tree)
  local function produce(value)
    ms.receive("more")
    ms.parent():tell("value", value)
  end
  local function walk(node)
    if not node then return end
    walk(node.left)
    produce(node.value)
    walk(node.right)
  end
  walk(tree)
  produce(nil)
end

---Answers each "next" with a value of the tree, in order, and then with nil.
function threads.coordinator(tree)
  local source = ms.spawn { producer, tree, near = ms.self() }
  local serve = {
    next = function()
      source:tell("more")
      return ms.receive("value") -- Skips any other "next", which stays in the mailbox.
    end,
  }
  repeat until ms.receive(serve) == nil
end

return threads
