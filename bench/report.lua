-- The results of a comparison, as Markdown tables.
local trials = require "bench.trials"

local report = {}

---@param value number
---@return string # With about three significant digits.
local function format_number(value)
  local suffix = ""
  if value >= 1e6 then
    value, suffix = value / 1e6, "M"
  elseif value >= 1e4 then
    value, suffix = value / 1e3, "k"
  end
  local digits = value >= 100 and 0 or value >= 10 and 1 or value >= 1 and 2 or 3
  return ("%." .. digits .. "f%s"):format(value, suffix)
end

---@param trial? bench.Trial
---@return string
local function format_cell(trial)
  return trial and (trial.median and format_number(trial.median) or trial.skipped) or "failed"
end

---@param row bench.Row
---@return string[]
local function get_common_cells(row)
  local workload = row.workload
  return { ("%s (`%s`)"):format(workload.title, workload.name), ("%d"):format(row.n), workload.unit }
end

---@param row bench.Row
---@return string[]
local function compared_cells(row)
  local cells, peer = get_common_cells(row), trials.find_best_peer(row)
  local erlang = format_cell(peer)
  if peer then erlang = ("%s (%s)"):format(erlang, #row.peers > 2 and peer.label or peer.label:match("%+S.*")) end
  if row.aside then erlang = ("%s; %s %s"):format(erlang, row.workload.aside, format_cell(row.aside)) end
  cells[#cells + 1] = erlang
  for _, trial in ipairs(row.results) do
    local ratio = trials.get_ratio(row, trial)
    cells[#cells + 1] = format_cell(trial)
    cells[#cells + 1] = ratio and ("**%.2fx**"):format(ratio) or ""
  end
  cells[#cells + 1] = row.workload.goal
  return cells
end

---@param row bench.Row
---@return string[]
local function plain_cells(row)
  local cells = get_common_cells(row)
  for _, trial in ipairs(row.results) do cells[#cells + 1] = format_cell(trial) end
  cells[#cells + 1] = row.workload.goal
  return cells
end

-- A row goes into the first section that matches its workload.
local SECTIONS = {
  {
    title = "Against Erlang",
    columns = { "Erlang", "Lua 5.4", "Ratio", "LuaJIT", "Ratio", "Goal (5.4 / LuaJIT)" },
    matches = function(workload) return workload.peers end,
    cells = compared_cells,
  },
  {
    title = "Clusters",
    columns = { "Lua 5.4", "LuaJIT", "Goal" },
    matches = function(workload) return workload.topic == "cluster" or workload.topic == "services" end,
    cells = plain_cells,
  },
  {
    title = "Streams",
    columns = { "Lua 5.4", "LuaJIT", "Goal" },
    matches = function(workload) return workload.topic == "streams" end,
    cells = plain_cells,
  },
  {
    title = "Scaling, latency and idleness",
    columns = { "Lua 5.4", "LuaJIT", "Goal" },
    matches = function(workload) return workload.goal end,
    cells = plain_cells,
  },
  {
    title = "Styles, payloads and pools",
    columns = { "Lua 5.4", "LuaJIT" },
    matches = function(workload) return workload.topic ~= "native" end,
    cells = plain_cells,
  },
  {
    title = "C actors",
    columns = { "C" },
    matches = function(workload) return workload.topic == "native" end,
    cells = plain_cells,
  },
}

---@param workload bench.Workload
---@return table?
local function find_section(workload)
  for _, section in ipairs(SECTIONS) do
    if section.matches(workload) then return section end
  end
end

---@param rows bench.Row[]
---@param notes string[] On the machine, the versions and the method.
---@return string
function report.to_markdown(rows, notes)
  local lines = {}
  for i, note in ipairs(notes) do lines[i] = "- " .. note end
  for _, section in ipairs(SECTIONS) do
    local body = {}
    for _, row in ipairs(rows) do
      if find_section(row.workload) == section then
        local cells = section.cells(row)
        for i = #cells + 1, 3 + #section.columns do cells[i] = "" end
        body[#body + 1] = "| " .. table.concat(cells, " | ") .. " |"
      end
    end
    if #body > 0 then
      lines[#lines + 1] = "\n### " .. section.title .. "\n"
      lines[#lines + 1] = "| Workload | N | Unit | " .. table.concat(section.columns, " | ") .. " |"
      lines[#lines + 1] = "|---|--:|---|" .. ("--:|"):rep(#section.columns)
      lines[#lines + 1] = table.concat(body, "\n")
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return report
