-- Starting, finishing and restarting actors.
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, fun(n: integer): number>
local workloads = {}

local function tree_node(first, size)
  if size == 1 then
    ms.parent():tell("sum", first)
    return
  end
  local step, sum = math.floor(size / 10), 0
  for i = 0, 9 do ms.spawn(tree_node, first + i * step, step) end
  for _ = 1, 10 do sum = sum + ms.receive("sum") end
  ms.parent():tell("sum", sum)
end

-- N counts the leaves: 1000000 makes 1,111,111 actors.
function workloads.tree(leaves)
  if not ("%d"):format(leaves):match("^10*$") then error("N must be a power of ten", 0) end
  return measure.rate((10 * leaves - 1) / 9, function()
    ms.spawn(tree_node, 0, leaves)
    measure.check("the sum", measure.sum_to(leaves - 1), ms.receive("sum"))
  end)
end

local RESTARTS_EACH = 50

local function crasher(driver)
  driver:tell("started", ms.self())
  return {
    crash = function() error("crash") end,
    alive = function() return true end,
  }
end

---Each new run of a child reports its start and is told to crash; the children crash in round-robin order.
---@param n integer
---@param spec moonstage.Spec Leads to one `crasher`.
---@return number restarts_per_second
local function measure_restarts(n, spec)
  local children = {}
  for i = 1, measure.divide_work(n, RESTARTS_EACH) do
    ms.spawn(spec)
    children[i] = ms.receive("started")
  end
  return measure.rate(#children * RESTARTS_EACH, function()
    for _, child in ipairs(children) do
      for _ = 1, RESTARTS_EACH do
        child:tell("crash")
        child = ms.receive("started")
      end
      assert(child:ask("alive"), "a child did not survive")
    end
  end)
end

function workloads.restart(n)
  return measure_restarts(n, { crasher, ms.self(), supervise = { max_restarts = RESTARTS_EACH, within = 1 } })
end

function workloads.restart_supervisor(n)
  return measure_restarts(n, ms.supervisor {
    strategy = "one_for_one", max_restarts = RESTARTS_EACH, within = 1,
    { crasher, ms.self() },
  })
end

return workloads
