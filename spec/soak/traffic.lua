-- The workload of each node in a soak test. A flow is the numbered messages from one sender to one receiver. Each
-- number is logged before it is sent, and its outcome afterwards; spec/soak/audit.lua verifies the log.
local event_log = require "spec.soak.event_log"
local ms = require "moonstage"
local S = require "moonstage.stream"

local traffic = {}

traffic.NODES = { "a", "b", "c" }

local TICK, BURST, ENTITIES, IDLE, STREAM_LENGTH = 0.04, 8, 64, 0.5, 75
local CRASH, CRASH_EVERY = "a planned crash", 997

local function open_flow(kind, from, to)
  local flow = { id = ("%s%.0f.%x"):format(from, ms.now() * 1e6, math.random(2 ^ 20)), sent = 0 }
  event_log.write("open", flow.id, kind, from, to)
  return flow
end

---Returns the first and the last of `count` new numbers.
local function allocate_numbers(flow, count)
  flow.sent = flow.sent + count
  event_log.write("sent", flow.id, flow.sent)
  return flow.sent - count + 1, flow.sent
end

---Occasionally larger than a socket buffer.
local function get_padding(number)
  return ("%d."):format(number % 10):rep(number % 1009 == 0 and 100000 or number % 16)
end

local function send_burst(target, flow)
  local first, last = allocate_numbers(flow, BURST)
  for number = first, last do target:tell("put", flow.id, number, get_padding(number)) end
end

---The behaviour of each node's receiver and, with `id`, of each entity.
function traffic.receiver(id)
  local token = id and ("%.0f"):format(ms.cluster.token()) or 0
  return {
    put = function(flow, number, padded)
      event_log.write("received", flow, number, token)
      if padded ~= get_padding(number) then event_log.report_violation("%s %d was corrupted", flow, number) end
      if number % CRASH_EVERY == 0 then error(CRASH, 0) end
    end,
    echo = function(flow, number)
      event_log.write("received", flow, number, token)
      return number
    end,
  }
end

---Calls `send(receiver, flow)` at each tick. Each new incarnation of the peer or of this node starts a new flow.
local function create_peer_sender(kind, name, peer, send)
  local receiver, flow
  ms.every(TICK, "tick")
  return {
    tick = function()
      if receiver then return send(receiver, flow) end
      receiver = ms.lookup(peer .. ":/user/receiver")
      if not receiver then return end
      flow = open_flow(kind, name, peer)
      ms.watch(receiver)
    end,
    terminated = function(ref)
      if ref ~= receiver then
        return event_log.report_violation("a duplicate terminated message for %s", tostring(ref))
      end
      receiver = nil
    end,
  }
end

function traffic.tell_sender(name, peer)
  return create_peer_sender("tell", name, peer, send_burst)
end

---`f(number)` must return that number, or raise an error object.
local function call(flow, f)
  local number = allocate_numbers(flow, 1)
  local ok, result = pcall(f, number)
  if ok and result == number then return event_log.write("answered", flow.id, number) end
  -- A node that goes down while it is being stopped is in no cluster for its last moments.
  local code = not ok and (ms.cluster.status().state == "off" and "unreachable" or result.code)
  if code then return event_log.write("failed", flow.id, number, code) end
  event_log.report_violation("%s %d returned %s", flow.id, number, tostring(result))
end

---Asks without a timeout, so that a lost ask hangs and is detected.
function traffic.ask_sender(name, peer)
  return create_peer_sender("ask", name, peer, function(receiver, flow)
    call(flow, function(number) return receiver:ask_within(math.huge, "echo", flow.id, number) end)
  end)
end

function traffic.count_in_order(count, element)
  return element == count + 1 and element or -1
end

function traffic.streamer(name, peer)
  return create_peer_sender("stream", name, peer, function(_, flow)
    if math.random(3) > 1 then return end -- A node that is never idle cannot finish its work when it is stopped.
    call(flow, function(number)
      local source = S.range(1, STREAM_LENGTH):throttle(500, 1, { burst = 25 }):async { node = peer }
      local count = source:run(S.fold(0, traffic.count_in_order)):await()
      return count == STREAM_LENGTH and number or "a stream with a gap"
    end)
  end)
end

function traffic.job(job)
  ms.parent():tell("done", job)
end

---Spawns on the peer. The child's message must arrive before its terminated message. A failed spawn
---may still have started the child, if only the reply was lost.
function traffic.spawner(name, peer)
  local terminated_without_result = {}
  local handlers = create_peer_sender("spawn", name, peer, function(_, flow)
    call(flow, function(number)
      local job = flow.id .. "/" .. number
      local child = ms.spawn { traffic.job, job, node = peer }
      ms.watch(child)
      local reason = ms.receive { ms.case("terminated", child, function(_, exit_reason) return exit_reason end) }
      local done = ms.receive({ ms.case("done", job, function() return number end) }, 0)
      if not done then terminated_without_result[job] = true end
      if reason == "unreachable" then error { code = reason } end
      return done
    end)
  end)
  function handlers.done(job)
    if terminated_without_result[job] then
      event_log.report_violation("the child for %s sent a message after its termination", job)
    end
  end
  return handlers
end

local function create_entity_sender(kind, name, entities, send)
  local flows = {}
  ms.every(TICK, "tick")
  return {
    tick = function()
      local id = math.random(ENTITIES)
      flows[id] = flows[id] or open_flow(kind, name, "any")
      send(entities:ref(id), flows[id])
    end,
  }
end

function traffic.entity_tell_sender(name, entities)
  return create_entity_sender("entity_tell", name, entities, send_burst)
end

function traffic.entity_ask_sender(name, entities, timeout)
  return create_entity_sender("entity_ask", name, entities, function(entity, flow)
    call(flow, function(number) return entity:ask_within(timeout, "echo", flow.id, number) end)
  end)
end

function traffic.clock(name)
  local flow, latest = open_flow("timer", name, name), nil
  ms.every(TICK, "tick")
  return {
    tick = function()
      if latest and latest:cancel() then event_log.write("cancelled", flow.id, flow.sent) end
      local first, last = allocate_numbers(flow, 4)
      for number = first, last do
        local delay = math.random() * 3 * TICK
        latest = ms.after(delay, "fired", number, ms.now() + delay)
      end
    end,
    fired = function(number, due)
      event_log.write("received", flow.id, number, 0)
      if ms.now() < due - 1e-6 then event_log.report_violation("a timer fired %g s early", due - ms.now()) end
    end,
  }
end

function traffic.event_recorder()
  ms.subscribe("dead_letter")
  ms.subscribe("failure")
  local function dead_letter(cause, tag, flow, number)
    if tag == "put" then event_log.write("dead", flow, number, cause) end
  end
  return {
    ready = function() end,
    dead_letter = function(_, cause, first, ...)
      if type(first) == "number" then dead_letter(cause, ...) else dead_letter(cause, first, ...) end
    end,
    failure = function(ref, err)
      if err.error == CRASH then return event_log.write("restart", "planned") end
      event_log.report_violation("%s failed: %s", tostring(ref), tostring(err))
    end,
  }
end

function traffic.set_up(name, failure_timeout)
  ms.spawn({ traffic.event_recorder, name = "event_recorder" }):ask_within(math.huge, "ready")
  ms.spawn { traffic.receiver, name = "receiver" }
  local entities = ms.cluster.sharded { traffic.receiver, name = "entities", idle = IDLE }
  ms.spawn(traffic.clock, name)
  ms.spawn(traffic.entity_tell_sender, name, entities)
  ms.spawn(traffic.entity_ask_sender, name, entities, 4 * failure_timeout)
  for _, peer in ipairs(traffic.NODES) do
    for _, behaviour in ipairs { traffic.tell_sender, traffic.ask_sender, traffic.streamer, traffic.spawner } do
      ms.spawn(behaviour, name, peer)
    end
  end
end

---Returns the routes that must deliver messages in a healthy cluster, as "kind from to".
function traffic.list_routes()
  local routes = {}
  for _, from in ipairs(traffic.NODES) do
    for kind, to in pairs { timer = from, entity_tell = "any", entity_ask = "any" } do
      routes[#routes + 1] = table.concat({ kind, from, to }, " ")
    end
    for _, to in ipairs(traffic.NODES) do
      for _, kind in ipairs { "tell", "ask", "stream", "spawn" } do
        routes[#routes + 1] = table.concat({ kind, from, to }, " ")
      end
    end
  end
  return routes
end

return traffic
