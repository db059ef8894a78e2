-- Work spread over children and pools.
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, fun(n: integer): number>
local workloads = {}

local WORKERS = 4
local TIMEOUT_SECONDS = 120

local function worker(driver)
  local sum = 0
  driver:tell("ready", ms.self())
  return {
    -- Each step needs the one before, and is exact in both integers and doubles.
    burn = function(x, steps)
      for _ = 1, steps do x = (x * 75 + 74) % 65537 end
      return x
    end,
    echo = function(value) return value end,
    add = function(k) sum = sum + k end,
    sum = function() return sum end,
  }
end

---@param count integer
---@return moonstage.Ref[]
local function start_workers(count)
  local refs = {}
  for i = 1, count do refs[i] = ms.receive("ready") end
  return refs
end

---@return moonstage.Ref pool
---@return moonstage.Ref[] workers
local function start_pool()
  local pool = ms.spawn(ms.pool { { worker, ms.self() }, size = WORKERS })
  return pool, start_workers(WORKERS)
end

---@param targets moonstage.Ref[] They get the jobs in turn.
---@param jobs integer
---@param steps integer
---@return number seconds
---@return number[] results
local function run_jobs(targets, jobs, steps)
  local futures, results = {}, {}
  local seconds = measure.seconds(function()
    for job = 1, jobs do futures[job] = targets[(job - 1) % #targets + 1]:ask_async("burn", job, steps) end
    for job = 1, jobs do results[job] = futures[job]:await(TIMEOUT_SECONDS) end
  end)
  return seconds, results
end

---How much sooner `targets` finish N steps than `single` does alone.
---@param n integer
---@param jobs integer
---@param single moonstage.Ref
---@param targets moonstage.Ref[]
---@return number
local function measure_speed_up(n, jobs, single, targets)
  local steps = measure.divide_work(n, jobs)
  -- Together first: a long handler makes the scheduler add threads, which must not help this figure.
  local together, results = run_jobs(targets, jobs, steps)
  local alone, expected = run_jobs({ single }, jobs, steps)
  for job = 1, jobs do measure.check("the result of a job", expected[job], results[job]) end
  return alone / together
end

function workloads.parallel_children(n)
  for _ = 1, WORKERS do ms.spawn(worker, ms.self()) end
  local children = start_workers(WORKERS)
  return measure_speed_up(n, WORKERS, children[1], children)
end

function workloads.parallel_pool(n)
  local pool, workers = start_pool()
  return measure_speed_up(n, 4 * WORKERS, workers[1], { pool })
end

function workloads.pool_tell(n)
  local pool, workers = start_pool()
  pool:ask("echo") -- Once it has answered, the pool has no buffered message that the asks below could overtake.
  return measure.rate(n, function()
    for i = 1, n do pool:tell("add", i) end
    local sum = 0
    for _, ref in ipairs(workers) do sum = sum + ref:ask_within(TIMEOUT_SECONDS, "sum") end
    measure.check("the sum", measure.sum_to(n), sum)
  end)
end

function workloads.pool_ask(n)
  local pool = start_pool()
  return measure.rate(n, function()
    for i = 1, n do assert(pool:ask("echo", i) == i, "the reply is to another ask") end
  end)
end

return workloads
