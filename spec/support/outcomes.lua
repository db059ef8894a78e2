-- The expected output and stored data of the cluster applications, simulated or real.
require "spec.support.applications" -- It puts the examples on the path.
local feed = require "etl.feed"

local outcomes = {}

local EQUAL = ": 19 of 19 answers equal a plain scan's"
outcomes.HOTEL_SEARCH = {
  "front1" .. EQUAL, "the top on back1", "  Paris on back%d\n", "5%-star on back%d: 143 hotels",
  "Peru on back%d: 171 hotels",
  "front2 comes up", "front2" .. EQUAL, "holds 8 answers, after [1-9]%d* hits and [1-9]%d* evictions",
  "becomes slow", "answers %d+ hotels, without", "answers its fallback", "popular query is answered from the cache",
  "the link recovers", "front2" .. EQUAL, "back1, which has the top, is killed", "front1" .. EQUAL, "front2" .. EQUAL,
  "the top is now on back[23]", "which has only branches, is killed", "front1" .. EQUAL, "\n0 whole answers differed",
}

outcomes.IOT = {
  "d joins", "which has the boiler, is killed", "boiler has ended: unreachable", "boiler is alive on",
  "the database fails", "breaker open", "breaker closed", "leaves", "with [1-9]%d* of their actors running",
  "all those actors have stopped; the boiler is alive on %a\n", "readings acknowledged, after [1-9]%d* resends",
  "has 0 lost, 0 surplus, and 0 devices in a wrong state",
}

---The number of lines in etl's feed, excluding its burst.
outcomes.STEADY_LINE_COUNT = 800

-- Returns the sorted rows that a plain loop computes from the first `count` lines of the feed.
local function compute_expected_rows(count)
  local rows, values = {}, {}
  for n = 1, count do
    local value = tonumber(feed.line(n):match(",(.*)") or "")
    values[#values + 1] = value
    if not value then
      rows[#rows + 1] = "reject," .. n
    elseif value > 94 then
      rows[#rows + 1] = ("alert,%d,%.2f"):format(n, value)
    end
    if value and #values >= 10 then
      local sum = 0
      for i = #values - 9, #values do sum = sum + values[i] end
      rows[#rows + 1] = ("average,%d,%.2f"):format(n, sum / 10)
    end
  end
  table.sort(rows)
  return table.concat(rows, "\n")
end

function outcomes.assert_rows(count, path)
  local rows = {}
  for row in io.lines(path) do rows[#rows + 1] = row end
  table.sort(rows)
  assert(compute_expected_rows(count) == table.concat(rows, "\n"), "the rows differ from those of a plain loop")
end

return outcomes
