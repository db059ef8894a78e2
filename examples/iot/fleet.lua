-- The simulated devices. They share a few connections, as a million sockets would not fit one machine.
local ms = require "moonstage"
local net = require "moonstage.io"

local fleet = {}

local CONNECTIONS, BATCH_SIZE, SEND_INTERVAL, IO_TIMEOUT = 8, 250, 0.1, 1

---What a device measures. It is a formula, so that an audit can tell what the database should hold.
---@param device integer
---@param seq integer
---@return integer
function fleet.value(device, seq)
  return (device * 7 + seq * 13) % 100
end

---Sends the pending readings, and removes each one that is acknowledged. Raises unless all are.
---@param pending table<string, string> The line of each reading, under the acknowledgement that it awaits.
local function exchange(connection, pending, counts)
  local lines = {}
  for _, line in pairs(pending) do lines[#lines + 1] = line end
  counts.sent = counts.sent + #lines
  connection:write(table.concat(lines), IO_TIMEOUT)
  local remaining = #lines
  while remaining > 0 do
    local answer = assert(connection:read_line(IO_TIMEOUT), "the gateway has closed the connection")
    if pending[answer] then pending[answer], remaining = nil, remaining - 1 end
  end
end

-- Sends one reading from each of its devices, round after round, until it is told to finish.
local function concentrator(number, first, last, min_rounds)
  local connection, gateway_index = nil, number
  local function deliver(pending, counts)
    while next(pending) do
      if not pcall(function()
        connection = connection or net.connect(ms.parent():ask("gateway", gateway_index), IO_TIMEOUT)
        exchange(connection, pending, counts)
      end) then
        if connection then connection:close() end
        connection, gateway_index = nil, gateway_index + 1
      end
      ms.sleep(SEND_INTERVAL)
    end
  end

  local seq = 0
  repeat
    seq = seq + 1
    for from = first, last, BATCH_SIZE do
      local pending, counts = {}, { sent = 0, acknowledged = 0 }
      for device = from, math.min(from + BATCH_SIZE - 1, last) do
        pending[("ok d%d %d"):format(device, seq)] = ("d%d %d %d\n"):format(device, seq, fleet.value(device, seq))
        counts.acknowledged = counts.acknowledged + 1
      end
      deliver(pending, counts)
      ms.parent():tell("delivered", counts)
    end
  until seq >= min_rounds and ms.receive("finish", 0) == true
  ms.parent():tell("finished", { first = first, last = last, rounds = seq })
end

---The parent of all devices. Its status has the counts `sent` and `acknowledged`, and in `finished` what each range of
---devices had acknowledged when it ended.
---@param gateways string[]
---@param config { devices: integer, readings: integer }
function fleet.behaviour(gateways, config)
  local status, share = { sent = 0, acknowledged = 0, finished = {} }, math.ceil(config.devices / CONNECTIONS)
  local count = math.ceil(config.devices / share)
  for i = 1, count do
    ms.spawn(concentrator, i, (i - 1) * share + 1, math.min(i * share, config.devices), config.readings)
  end
  return {
    gateway = function(gateway_index) return gateways[gateway_index % #gateways + 1] end,
    add_gateway = function(address) gateways[#gateways + 1] = address end,
    delivered = function(counts)
      status.sent, status.acknowledged = status.sent + counts.sent, status.acknowledged + counts.acknowledged
    end,
    finish = function()
      for _, child in ipairs(ms.children()) do child:tell("finish", true) end
    end,
    finished = function(range)
      status.finished[#status.finished + 1] = range
      status.done = #status.finished == count
    end,
    status = function() return status end,
  }
end

return fleet
