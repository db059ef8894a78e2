-- The input of the default run: a trickle of readings, a burst, and a trickle again.
local ms = require "moonstage"
local net = require "moonstage.io"

local feed = {}

local TICK, TRICKLE, CHUNK = 0.05, 10, 500

---Line `n` of the feed, without its ending. One in a thousand is broken.
---@param n integer
---@return string
function feed.line(n)
  if n % 1000 == 500 then return "garbled" end
  return ("%d,%.1f"):format(n, 50 + 45 * math.sin(n / 40))
end

local function send(connection, burst)
  local sent = 0
  local function write(count)
    local lines = {}
    for i = 1, count do lines[i] = feed.line(sent + i) .. "\n" end
    connection:write(table.concat(lines))
    sent = sent + count
  end
  local function trickle(ticks)
    for _ = 1, ticks do
      write(TRICKLE)
      ms.sleep(TICK)
    end
  end
  trickle(20)
  for remaining = burst, 1, -CHUNK do write(math.min(remaining, CHUNK)) end
  trickle(60)
end

---@param burst integer Lines.
---@return string address
function feed.serve(burst)
  local server = net.listen("127.0.0.1:0")
  server:serve(send, burst)
  return server.address
end

return feed
