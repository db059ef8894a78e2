-- Plans the runs of a comparison, and carries them out in interleaved rounds.
local machine = require "bench.machine"
local shell = require "bench.shell"
local stats = require "bench.stats"

---One command, and the results of its runs.
---@class bench.Trial
---@field label string
---@field arguments string[]
---@field once? boolean
---@field skipped? string Why it is not run.
---@field failed? boolean
---@field samples number[]
---@field median? number Unless it failed or was skipped.

---@class bench.Row
---@field workload bench.Workload
---@field n integer
---@field results bench.Trial[] One for each interpreter, or the one of the C actors.
---@field peers bench.Trial[]
---@field aside? bench.Trial

local trials = {}

---@type { program: string, label: string }[]
trials.INTERPRETERS = { { program = "lua5.4", label = "Lua 5.4" }, { program = "luajit", label = "LuaJIT" } }

local TIMEOUT_SECONDS = "300"

---@param workload bench.Workload
---@param n integer
---@return bench.Trial[]
local function plan_moonstage_trials(workload, n)
  if workload.topic == "native" then
    return { { label = "C", arguments = { "build/bench-native", workload.name, tostring(n) }, samples = {} } }
  end
  local list = {}
  for i, interpreter in ipairs(trials.INTERPRETERS) do
    local program = interpreter.program
    list[i] = {
      label = interpreter.label,
      -- Only these paths, so that an installed rock is never measured by mistake.
      arguments = {
        "env", "-u", "LUA_PATH_5_4", "-u", "LUA_CPATH_5_4", "LUA_PATH=lua/?.lua",
        "LUA_CPATH=build/bench-" .. program .. "/?.so", program, "bench/run.lua", workload.name, tostring(n),
      },
      once = workload.once,
      samples = {},
    }
    if workload.needs_preemption and program == "luajit" then
      list[i].skipped = "not preemptible"
    elseif n * (workload.needs_bytes_each or 0) > machine.get_available_bytes() then
      list[i].skipped = "too little memory"
    end
  end
  return list
end

---@param name string
---@param n integer
---@param schedulers integer
---@param once? boolean
---@return bench.Trial
local function plan_erlang_trial(name, n, schedulers, once)
  return {
    label = ("%s +S %d"):format(name, schedulers),
    arguments = {
      "erl", "-noshell", "+S", tostring(schedulers), "+P", "4000000", "-pa", "build/bench-erlang",
      "-run", "peer_bench", "main", name, tostring(n),
    },
    once = once,
    samples = {},
  }
end

---@param workloads bench.Workload[]
---@param quick boolean
---@return bench.Row[]
function trials.plan(workloads, quick)
  -- Workloads that have the same peer share its runs.
  local known = {}
  local function deduplicate(trial)
    local command = shell.quote_command(trial.arguments)
    known[command] = known[command] or trial
    return known[command]
  end

  local rows = {}
  for i, workload in ipairs(workloads) do
    local n = quick and (workload.quick or math.floor(workload.size / 100)) or workload.size
    local peers = {}
    for _, name in ipairs(workload.peers or {}) do
      peers[#peers + 1] = deduplicate(plan_erlang_trial(name, n, 1, workload.once or workload.slow_on_one_scheduler))
      peers[#peers + 1] = deduplicate(plan_erlang_trial(name, n, 2, workload.once))
    end
    local aside = workload.aside and plan_erlang_trial(workload.aside, n, 1, true) or nil
    rows[i] = { workload = workload, n = n, results = plan_moonstage_trials(workload, n), peers = peers, aside = aside }
  end
  return rows
end

---@param trial bench.Trial
---@param workload bench.Workload
local function run_trial(trial, workload)
  local arguments = { "timeout", "--foreground", "--kill-after=10", TIMEOUT_SECONDS }
  for _, word in ipairs(trial.arguments) do arguments[#arguments + 1] = word end
  local text, unit = (shell.read_output(arguments) or ""):match("^%S+ (%S+) (%S+)$")
  local value = unit == workload.unit and tonumber(text)
  if value then
    trial.samples[#trial.samples + 1] = value
    trial.median = stats.median(trial.samples)
    io.stderr:write(("  %-20s %-28s %s %s\n"):format(workload.name, trial.label, text, unit))
  else
    trial.failed, trial.median = true, nil
    io.stderr:write("  failed: ", shell.quote_command(trial.arguments), "\n")
  end
end

---Each round runs everything once, so that a change in the machine's speed affects all trials equally.
---@param rows bench.Row[]
---@param rounds integer
---@return boolean passed
function trials.run(rows, rounds)
  local passed = true
  for round = 1, rounds do
    io.stderr:write(("round %d of %d\n"):format(round, rounds))
    for _, row in ipairs(rows) do
      for _, group in ipairs { row.results, row.peers, { row.aside } } do
        for _, trial in ipairs(group) do
          local due = #trial.samples < (trial.once and 1 or round)
          if due and not (trial.skipped or trial.failed) then run_trial(trial, row.workload) end
          passed = passed and not trial.failed
        end
      end
    end
  end
  return passed
end

---@param row bench.Row
---@param a number
---@param b number
---@return number # How many times better `a` is than `b`: more of a rate, less of a cost.
local function compute_advantage(row, a, b)
  return row.workload.unit:match("/s$") and a / b or b / a
end

---@param row bench.Row
---@return bench.Trial? # Erlang's best; nil if one failed, since that might have been the best.
function trials.find_best_peer(row)
  local best
  for _, peer in ipairs(row.peers) do
    if not peer.median then return nil end
    if not best or compute_advantage(row, peer.median, best.median) > 1 then best = peer end
  end
  return best
end

---@param row bench.Row
---@param trial bench.Trial
---@return number? # How many times better than Erlang's best.
function trials.get_ratio(row, trial)
  local peer = trials.find_best_peer(row)
  if peer and trial.median and trial.median > 0 then return compute_advantage(row, trial.median, peer.median) end
end

return trials
