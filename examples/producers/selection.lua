-- Choosing what to receive: by channel, and by composing sets of handlers.
local ms = require "moonstage"

local P = ms.pattern
local selection = {}

---Sums the numbers of a data channel, under the commands of a control channel. It tells its parent
---`"channels", data, control` first, and answers "report" with `"sum", n`.
function selection.adder()
  local data, control = ms.channel(P.number), ms.channel(P.one_of("pause", "resume", "report", "quit"))
  ms.parent():tell("channels", data:writer(), control:writer())

  local sum, command = 0, "resume"
  local paused = ms.handlers {
    ms.case(control, "report", function() ms.parent():tell("sum", sum) end),
    [control] = function(received) command = received end,
  }
  local running = ms.or_else(paused, { [data] = function(n) sum = sum + n end })
  while command ~= "quit" do ms.receive(command == "pause" and paused or running) end
end

---A bounded buffer. It takes no "put" while it is full and no "get" while it is empty, so those callers wait.
function selection.buffer(capacity)
  local items = {}
  local sized = { size = function() return #items end }
  local puts = { put = function(item) items[#items + 1] = item end }
  local gets = { get = function() return table.remove(items, 1) end }
  local empty, full, between = ms.or_else(sized, puts), ms.or_else(sized, gets), ms.or_else(sized, puts, gets)
  while true do ms.receive(#items == 0 and empty or #items == capacity and full or between) end
end

return selection
