-- Devices report to a cluster whose nodes come and go, and no acknowledged reading is lost.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local Lab = require "moonstage.lab"
local ms = require "moonstage"
local audit = require "iot.audit"
local demo = require "support.demo"
local fleet = require "iot.fleet"
local node = require "iot.node"
local store = require "iot.store"

local options = demo.parse_options {
  { "devices", "count", "how many devices", default = 400 },
  { "readings", "count", "the minimum per device; all keep sending until the faults are over", default = 1 },
  { "idle", "seconds", "without a reading, before a device's actor stops (1.5, and 1 more per 10,000 devices)" },
}
options.idle = options.idle or (1.5 + math.floor(options.devices / 10000))

local PROGRESS_PERIOD = 2

local function count_actors()
  for _, service in ipairs(ms.cluster.services()) do
    if service.name == "device" then return service.entities end
  end
end

local function run(path, query)
  local config = { database = path, idle = options.idle, report = Lab.note }
  local function describe_gateway(name) return { name = name, roles = { "gateway" } } end
  local lab, report = demo.start_lab(options, {
    describe_gateway "a", describe_gateway "b", describe_gateway "c", "watch", { name = "field", join = false },
  })
  local gateways, critical_node, last_note = { "a", "b", "c" }, nil, {}
  lab:on_event(function(event)
    local text = event.kind == "note" and event.values[1]
    if not text or text == "breaker half_open" or text == last_note[event.node] then return end
    last_note[event.node] = text
    if text:find(node.CRITICAL, 1, true) then critical_node = text:match("alive on (.*)") end
    report("  %s: %s", event.node, text)
  end)

  local function count_live_actors()
    local sum = 0
    for _, name in ipairs(gateways) do sum = sum + lab:on(name, count_actors) end
    return sum
  end
  local function get_fleet_status() return lab:ask("field", "fleet", "status") end
  local reported_at, reported = lab:now(), nil
  local function run_until(condition)
    lab:await(function()
      if lab:now() >= reported_at + PROGRESS_PERIOD then
        local line = ("%d readings acknowledged, %d device actors")
          :format(get_fleet_status().acknowledged, count_live_actors())
        if line ~= reported then report("  %s", line) end
        reported_at, reported = lab:now(), line
      end
      return condition()
    end, 60 + 2 * options.idle + options.readings * (1 + options.devices / 500))
  end
  -- Each fault waits for a tenth of a round to get through, so that it meets a cluster under load.
  local function wait_for_load()
    local expected = get_fleet_status().acknowledged + options.devices / 10
    run_until(function() return get_fleet_status().acknowledged >= expected and critical_node end)
  end
  local function remove_gateway(name)
    for i = #gateways, 1, -1 do
      if gateways[i] == name then return table.remove(gateways, i) end
    end
  end

  local addresses = {}
  for i, name in ipairs(gateways) do addresses[i] = lab:on(name, node.gateway, config) end
  lab:on("watch", node.sentinel, config)
  lab:on("field", ms.spawn, { fleet.behaviour, addresses, options, name = "fleet" })
  report("%d devices report to a, b and c", options.devices)
  wait_for_load()

  report("d joins")
  lab:start("d", { roles = { "gateway" } })
  lab:ask("field", "fleet", "add_gateway", lab:on("d", node.gateway, config))
  gateways[#gateways + 1] = "d"
  wait_for_load()

  local victim = remove_gateway(critical_node)
  report("%s, which has the %s, is killed", victim, node.CRITICAL)
  lab:kill(victim)
  run_until(function() return critical_node and critical_node ~= victim end)
  wait_for_load()

  report("the database fails for 1.5 s")
  query("ALTER TABLE devices RENAME TO away")
  lab:run(1.5)
  query("ALTER TABLE away RENAME TO devices")
  wait_for_load()

  report("%s leaves", gateways[1])
  lab:stop(table.remove(gateways, 1))
  wait_for_load()

  lab:ask("field", "fleet", "finish")
  run_until(function() return get_fleet_status().done end)
  report("the devices fall silent, with %d of their actors running", count_live_actors())
  run_until(function() return count_live_actors() == 0 end)
  report("all those actors have stopped; the %s is alive on %s", node.CRITICAL, critical_node)
  local status = get_fleet_status()
  lab:close()
  return status
end

local path = os.tmpname()
local query, close = store.connect(path)
ms.on_stop(function()
  close()
  for _, suffix in ipairs { "", "-wal", "-shm" } do os.remove(path .. suffix) end
end)
store.create(query)

local status = run(path, query)
print(("\n%d readings acknowledged, after %d resends"):format(status.acknowledged, status.sent - status.acknowledged))
local counts = audit(query, status.finished)
print(("the database has %d lost, %d surplus, and %d devices in a wrong state")
  :format(counts.lost, counts.surplus, counts.wrong))
os.exit(counts.lost + counts.surplus + counts.wrong == 0 and 0 or 1)
