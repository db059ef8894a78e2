-- Lines of "TIME,VALUE" in; rows of moving averages, alerts and rejects out, on another node.
local S = require "moonstage.stream"
local ms = require "moonstage"
local net = require "moonstage.io"

local pipeline = {}

local WINDOW, ALERT_ABOVE, BATCH_SIZE, MAX_LINE_BYTES = 10, 94, 200, 1000
local BYTE_ORDER_MARK = "\239\187\191"

local function create_parser(meter)
  local number = 0
  return S.flow():flat_map(function(line)
    number = number + 1
    if number % 10 == 0 then meter:tell("read", number) end
    if number == 1 then line = line:gsub("^" .. BYTE_ORDER_MARK, "") end
    if not line:find("%S") then return {} end
    local time, text = line:match("^%s*(%d+)%s*,%s*([%d.eE+-]+)%s*$")
    local value = text and tonumber(text)
    return { { line = number, time = time, value = value and math.abs(value) < math.huge and value or nil } }
  end):named("parse")
end

local function create_row(kind, reading, text)
  return { line = reading.line, text = ("%s,%s\n"):format(kind, text) }
end

local averages = S.flow():filter(function(reading) return reading.value ~= nil end):named("valid")
  :sliding(WINDOW):map(function(window)
    local sum, last = 0, window[#window]
    for _, reading in ipairs(window) do sum = sum + reading.value end
    return create_row("average", last, ("%s,%.2f"):format(last.time, sum / #window))
  end):named("moving average")

local exceptions = S.flow():filter(function(reading) return not reading.value or reading.value > ALERT_ABOVE end)
  :named("high or broken"):map(function(reading)
    if not reading.value then return create_row("reject", reading, reading.line) end
    return create_row("alert", reading, ("%s,%.2f"):format(reading.time, reading.value))
  end):named("alert or reject")

-- Simulates a database that stores `config.rate` rows a second, and tells the meter how long each batch took.
local function create_warehouse(config, meter)
  return S.to_resource {
    open = function() return { file = config.out and net.open(config.out, "x"), counts = {} } end,
    write = function(state, rows)
      local started, texts, newest = ms.now(), {}, 0
      for i, record in ipairs(rows) do
        local kind = record.text:match("^%a+")
        texts[i], state.counts[kind], newest = record.text, (state.counts[kind] or 0) + 1, math.max(newest, record.line)
      end
      if state.file then state.file:write(table.concat(texts)) end
      ms.sleep(#rows / config.rate)
      meter:tell("stored", newest, ms.now() - started)
    end,
    close = function(state) return state.counts end,
  }:named("warehouse")
end

---@param source moonstage.Source Of chunks.
---@param config { rate: integer, out: string?, node: string }
---@param meter moonstage.Ref Gets `"read", line` and `"stored", line, seconds`.
---@return moonstage.Graph graph Its result is the count of rows of record kind.
function pipeline.graph(source, config, meter)
  return S.graph {
    source:lines { limit = MAX_LINE_BYTES }, create_parser(meter), S.broadcast(), { averages, exceptions }, S.merge(),
    S.flow():grouped_within(BATCH_SIZE, 0.05):to(create_warehouse(config, meter)):async { node = config.node },
  }
end

return pipeline
