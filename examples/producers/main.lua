-- A tree traversal as an iterator, in both styles of actor; and two more ways to select messages.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local ms = require "moonstage"
local events = require "producers.events"
local selection = require "producers.selection"
local threads = require "producers.threads"

local options = require("support.flags").parse {
  { "size", "count", "values in the tree", default = 15 },
  { "iterators", "count", "how many to keep open while measuring memory", default = 2000 },
}

local function build_tree(low, high)
  if low > high then return nil end
  local middle = math.floor((low + high) / 2)
  return { left = build_tree(low, middle - 1), value = middle, right = build_tree(middle + 1, high) }
end

local function iterate_values(style, tree)
  local coordinator = ms.spawn(style.coordinator, tree)
  return function() return coordinator:ask("next") end
end

-- Runs in an actor that keeps every iterator on its own VM, where it can collect the garbage and measure the heap.
local function measure_memory(style, count)
  local function get_heap_bytes()
    collectgarbage()
    return collectgarbage("count") * 1024
  end
  local tree, before = build_tree(1, 3), get_heap_bytes()
  for _ = 1, count do ms.spawn({ style.coordinator, tree, near = ms.self() }):ask("next") end
  ms.parent():tell("heap_bytes", (get_heap_bytes() - before) / count)
end

for _, style in ipairs { { "thread", threads }, { "event", events } } do
  local seen = {}
  for value in iterate_values(style[2], build_tree(1, options.size)) do seen[#seen + 1] = value end
  print(("%s style: %s"):format(style[1], table.concat(seen, " ")))
  ms.spawn { measure_memory, style[2], options.iterators, isolated = true }
  local bytes = ms.receive("heap_bytes")
  print(("  %.0f bytes of Lua heap for each of %d open iterators"):format(bytes, options.iterators))
end

ms.spawn(selection.adder)
local data, control = ms.receive("channels")
local function report(when)
  control:send("report")
  print(("  %s: %d"):format(when, ms.receive("sum")))
end
print("a data and a control channel:")
data:send(1)
data:send(2)
report("after 1 and 2")
control:send("pause")
data:send(10)
report("paused, with 10 waiting")
control:send("resume")
report("resumed")
print("  a word as data: " .. (pcall(data.send, data, "ten") and "sent" or "refused in the sender"))
control:send("quit")

print("a buffer of two, from handlers composed with or_else:")
local buffer = ms.spawn(selection.buffer, 2)
for _, phase in ipairs { "new", "half", "full" } do buffer:tell("put", phase) end
print(("  after three puts it holds %d"):format(buffer:ask("size")))
print(("  three gets: %s %s %s"):format(buffer:ask("get"), buffer:ask("get"), buffer:ask("get")))
