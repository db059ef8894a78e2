-- What runs on each node: the devices' actors, and the gateway that their connections come to.
local ms = require "moonstage"
local net = require "moonstage.io"
local store = require "iot.store"

local node = {}

---The device that must have an actor even while it sends nothing, since its silence is an alarm.
node.CRITICAL = "boiler"

local MAX_LINE_BYTES, WRITE_TIMEOUT, MAX_IDLE_SECONDS = 200, 5, 60

-- Any failure here stops the actor without an acknowledgement. The device then sends its reading again, and
-- that starts a fresh actor from what the database has.
local DEVICE = ms.handlers {
  reading = function(device, seq, value, session)
    if seq > device.seq + 1 then return end -- An earlier one is missing.
    if seq > device.seq then
      local total = device.total + value
      assert(device.database:ask("save", device.id, device.token, seq, value, total), "another node owns this device")
      device.seq, device.total = seq, total
    end
    session:tell("saved", device.id, seq)
  end,
  where = function() return ms.self() end,
  idle = function(device) ms.log.warn(device.id, "has gone silent") end,
}

local function device(id, database)
  local token = ms.cluster.token()
  local saved = assert(database:ask("claim", id, token), "another node owns this device")
  if id == node.CRITICAL then ms.idle(MAX_IDLE_SECONDS) end
  return DEVICE, { id = id, token = token, seq = saved.seq, total = saved.total, database = database }
end

-- A connection may carry many devices. It sends lines of "ID SEQ VALUE", and gets "ok ID SEQ" for each that is saved.
local function session(connection, devices, critical)
  connection:deliver { by = "line", tag = "line", limit = MAX_LINE_BYTES }
  return {
    line = function(line)
      local id, seq, value = line:match("^([%w_-]+) ([1-9]%d*) (%S+)$")
      seq, value = tonumber(seq or ""), tonumber(value or "")
      if not (seq and value and seq < 2 ^ 31 and math.abs(value) < 1e15) then
        return connection:write("error expected ID SEQ VALUE\n", WRITE_TIMEOUT)
      end
      (id == node.CRITICAL and critical or devices):tell(id, "reading", seq, value, ms.self())
    end,
    saved = function(id, seq) connection:write(("ok %s %d\n"):format(id, seq), WRITE_TIMEOUT) end,
    closed = function() ms.stop() end,
  }
end

local function declare_critical_devices(database)
  return ms.cluster.sharded {
    device, database, name = "critical", role = "gateway", idle = math.huge, supervise = "stop",
  }
end

---Runs as the script of a node with the role "gateway".
---@param config { database: string, idle: number, report: fun(text: string) }
---@return string address Where devices connect.
function node.gateway(config)
  local database = ms.spawn(store.spec(config.database, function(state) config.report("breaker " .. state) end))
  local devices = ms.cluster.sharded {
    device, database, name = "device", role = "gateway", idle = config.idle, supervise = "stop",
  }
  local server = net.listen("127.0.0.1:0")
  server:serve { session, devices, declare_critical_devices(database), name = "gateway" }
  return server.address
end

-- Any message starts an entity, so this ask restarts it.
local function sentinel(entity, report)
  while true do
    local actor = ms.retry { entity.ask_within, entity, 1, "where", within = math.huge, backoff = { max = 0.5 } }
    ms.watch(actor)
    report(("%s is alive on %s"):format(node.CRITICAL, actor:node()))
    local _, reason = ms.receive("terminated")
    report(("%s has ended: %s"):format(node.CRITICAL, reason.message or reason))
  end
end

---Runs as the script of a node that is no gateway, and so cannot die together with what it watches.
---@param config { report: fun(text: string) }
function node.sentinel(config)
  local entity = declare_critical_devices():ref(node.CRITICAL)
  ms.spawn { sentinel, entity, config.report, name = "sentinel", supervise = "restart" }
end

return node
