-- Samples a process's resource usage from /proc, and detects growth.
local shell = require "spec.support.shell"

local usage = {}

-- The last quarter's median may be at most the second quarter's times `factor`, plus `slack`.
local GAUGES = {
  { name = "resident KB", factor = 1.1, slack = 2048, is_memory = true },
  { name = "Lua heap KB", factor = 1.25, slack = 512, is_memory = true },
  { name = "descriptors", factor = 1, slack = 4 },
  { name = "threads", factor = 1, slack = 8 },
  { name = "actors", factor = 1, slack = 40 },
}

---Descriptors of `log_path` are not counted: each VM that has run an actor of the soak test keeps one open.
function usage.sample(pid, stats, log_path)
  local file = assert(io.open(("/proc/%d/status"):format(pid)))
  local status, descriptors = file:read("*a"), 0
  file:close()
  for target in shell.try_run(("ls -l /proc/%d/fd"):format(pid)):gmatch("%-> ([^\n]*)") do
    if target ~= log_path then descriptors = descriptors + 1 end
  end
  return {
    tonumber(status:match("VmRSS:%s*(%d+)")), math.floor(stats.memory / 1024), descriptors,
    tonumber(status:match("Threads:%s*(%d+)")), stats.actors,
  }
end

local function get_median(samples, gauge, quarter)
  local values = {}
  for i = math.floor(#samples * (quarter - 1) / 4) + 1, math.ceil(#samples * quarter / 4) do
    values[#values + 1] = samples[i][gauge]
  end
  table.sort(values)
  return values[math.ceil(#values / 2)]
end

---Prints the first sample, the median of each quarter and the last sample. Returns the names of the gauges that grew.
function usage.report_growth(samples, with_memory)
  local grown = {}
  for i, gauge in ipairs(GAUGES) do
    local medians = {}
    for quarter = 1, 4 do medians[quarter] = get_median(samples, i, quarter) end
    local is_checked = with_memory or not gauge.is_memory
    print(("%-12s %d | %s | %d%s"):format(gauge.name, samples[1][i], table.concat(medians, "  "), samples[#samples][i],
      is_checked and "" or "  (not checked)"))
    if is_checked and medians[4] > medians[2] * gauge.factor + gauge.slack then grown[#grown + 1] = gauge.name end
  end
  return grown
end

return usage
