-- Timers. One operation is a set and its cancel, or a set and its delivery.
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, fun(n: integer): number>
local workloads = {}

function workloads.timers_cancel(n)
  local timers = {}
  for i = 1, n do timers[i] = false end -- Room for the handles. The peer only reserves its heap.
  return measure.rate(n, function()
    for i = 1, n do timers[i] = ms.after(60, "tick", i) end
    for i = n, 1, -1 do assert(timers[i]:cancel(), "a timer was not live") end
  end)
end

local function timer_receiver()
  local remaining, sum = 0, 0
  ms.parent():tell("ready")
  return {
    set = function(count)
      remaining = count
      for i = count, 1, -1 do ms.after((1 + i % 100) / 1000, "tick", i) end
    end,
    tick = function(i)
      remaining, sum = remaining - 1, sum + i
      if remaining == 0 then ms.parent():tell("sum", sum) end
    end,
  }
end

function workloads.timers_fire(n)
  local clock = ms.spawn(timer_receiver)
  ms.receive("ready")
  return measure.rate(n, function()
    clock:tell("set", n)
    measure.check("the sum", measure.sum_to(n), ms.receive("sum"))
  end)
end

return workloads
