-- The ratios to Erlang, as a self-contained SVG bar chart.
local trials = require "bench.trials"

local chart = {}

local WIDTH, LEFT, RIGHT, TOP, BOTTOM = 800, 220, 60, 92, 52
local BAR, GROUP = 13, 38
local COLOURS = { "#2f6fbd", "#e8862e" }
local TEXT_COLOUR, MUTED_COLOUR, GRID = "#1f2328", "#656d76", "#e4e7eb"

---@param x number
---@param y number
---@param content string
---@param attributes? string
---@return string
local function format_text(x, y, content, attributes)
  local escaped = content:gsub("[&<>]", { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" })
  return ('<text x="%.1f" y="%.1f" %s>%s</text>'):format(x, y, attributes or "", escaped)
end

---@param x number
---@param y number
---@param width number
---@param height number
---@param colour string
---@return string
local function format_rectangle(x, y, width, height, colour)
  return ('<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>'):format(x, y, width, height, colour)
end

---@param rows bench.Row[]
---@return integer limit The end of the axis.
---@return integer step
local function compute_axis(rows)
  local largest = 1
  for _, row in ipairs(rows) do
    for _, trial in ipairs(row.results) do largest = math.max(largest, trials.get_ratio(row, trial) or 0) end
  end
  local step = math.ceil(largest / 12)
  return step * math.ceil(largest / step), step
end

---@param rows bench.Row[] Each has a peer.
---@param caption string
---@return string
function chart.to_svg(rows, caption)
  local limit, step = compute_axis(rows)
  local scale, plot = (WIDTH - LEFT - RIGHT) / limit, #rows * GROUP
  local height = TOP + plot + BOTTOM
  local centred = ('text-anchor="middle" font-size="11" fill="%s"'):format(MUTED_COLOUR)
  local parts = {}
  local function add(part) parts[#parts + 1] = part end

  add(('<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d" role="img"')
    :format(WIDTH, height, WIDTH, height))
  add(('  font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%s">'):format(TEXT_COLOUR))
  add("<title>moonstage against Erlang/OTP</title>")
  add(format_rectangle(0, 0, WIDTH, height, "#ffffff"))
  add(format_text(20, 32, "moonstage against Erlang/OTP", 'font-size="18" font-weight="bold"'))
  add(format_text(20, 52, "Times as fast, or for memory times as small. Longer is better.",
    ('fill="%s"'):format(MUTED_COLOUR)))
  for i, interpreter in ipairs(trials.INTERPRETERS) do
    local x = WIDTH - 280 + 88 * i
    add(format_rectangle(x, 21, 12, 12, COLOURS[i]))
    add(format_text(x + 18, 32, interpreter.label))
  end
  for tick = 0, limit, step do
    add(format_rectangle(LEFT + tick * scale - 0.5, TOP - 6, 1, plot + 2, GRID))
    add(format_text(LEFT + tick * scale, TOP + plot + 12, tick .. "x", centred))
  end
  for i, row in ipairs(rows) do
    local y = TOP + (i - 1) * GROUP
    add(format_text(LEFT - 10, y + BAR + 5, row.workload.title, 'text-anchor="end"'))
    for j, trial in ipairs(row.results) do
      local ratio, top = trials.get_ratio(row, trial), y + (j - 1) * (BAR + 1)
      local length = (ratio or 0) * scale
      add(format_rectangle(LEFT, top, length, BAR, COLOURS[j]))
      add(format_text(LEFT + length + 5, top + BAR - 2.5, ratio and ("%.1fx"):format(ratio) or "no result",
        'font-size="11"'))
    end
  end
  add(('<path d="M%.1f %d v%d" stroke="%s" stroke-dasharray="4 3"/>'):format(LEFT + scale, TOP - 10, plot + 6,
    TEXT_COLOUR))
  add(format_text(LEFT + scale, TOP - 15, "Erlang", centred))
  add(format_text(WIDTH / 2, height - 14, caption, centred))
  add("</svg>\n")
  return table.concat(parts, "\n")
end

return chart
