-- What actors cost while they do nothing.
local machine = require "bench.machine"
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, fun(n: integer): number>
local workloads = {}

local handlers = ms.handlers {
  get = function(state) return state end,
}

local function idle_actor(id)
  ms.parent():tell("ready")
  return handlers, { id = id, count = 0 }
end

local function start_idle_actor(id)
  local ref = ms.spawn(idle_actor, id)
  ms.receive("ready")
  return ref
end

function workloads.idle(n)
  local last = start_idle_actor(0) -- Loads the code.
  local before = machine.get_resident_bytes()
  for id = 1, n do last = start_idle_actor(id) end
  ms.sleep(0.1)
  local growth = machine.get_resident_bytes() - before
  measure.check("the count of actors", n + 1, #ms.children())
  measure.check("the last actor's id", n, last:ask("get").id)
  return growth / n
end

workloads.idle_many = workloads.idle

-- N is how many milliseconds to watch a thousand idle actors for.
function workloads.idle_cpu(n)
  local count, last = 1000, nil
  for id = 1, count do last = start_idle_actor(id) end
  ms.sleep(0.1) -- Workers spin briefly before they sleep.
  local before = os.clock() -- Counts every thread of the process.
  local elapsed = measure.seconds(function() ms.sleep(n / 1000) end)
  local used = os.clock() - before
  measure.check("the last actor's id", count, last:ask("get").id)
  return 100 * used / elapsed
end

return workloads
