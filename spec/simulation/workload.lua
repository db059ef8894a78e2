-- What each node of a simulation runs: a singleton, sharded entities, and a client that sends them numbered messages.
-- The functions of this module run on a node, through `lab:on`.
local entity = require "spec.simulation.entity"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local workload = {}

---All nodes sample their lease at the same multiples of this interval, in seconds.
workload.TICK_INTERVAL = 0.25
workload.ENTITY_COUNT = entity.ENTITY_COUNT

local BURST_LENGTH, BURST_INTERVAL = 8, 0.004

local DEFAULT_SETTINGS = { features = { watches = true }, styles = {} }

---Adds the handlers that send to the singleton and the entities.
---@return fun() send_message
local function add_sender_handlers(handlers, client_name, settings, singleton, entities)
  local sent_counts, is_sending, burst_remaining = {}, true, 0

  local function send_message()
    if not is_sending then return end
    local id = math.random(0, entity.ENTITY_COUNT + 1)
    local is_singleton = id < 1 or id > entity.ENTITY_COUNT
    local key = is_singleton and entity.SINGLETON_ID or tostring(id)
    local uses_string_id = settings.features.mixed_ids and math.random(2) == 1
    local target = is_singleton and singleton or entities:ref(uses_string_id and key or id)
    local number = (sent_counts[key] or 0) + 1
    sent_counts[key] = number
    if settings.styles[id] ~= "defer" then return target:tell("work", client_name, number) end
    local tag = ("reply %s %d"):format(key, number)
    target:ask_async("work", client_name, number):pipe(tag)
  end

  function handlers.burst()
    send_message()
    burst_remaining = burst_remaining - 1
    if burst_remaining > 0 then ms.after(BURST_INTERVAL * (BURST_LENGTH - burst_remaining), "burst") end
  end

  -- A hand-over takes milliseconds, which the periodic messages alone would miss.
  function handlers.start_burst()
    if not settings.features.bursts then return end
    if burst_remaining == 0 then ms.after(0, "burst") end
    burst_remaining = BURST_LENGTH
  end

  function handlers.stop_sending()
    if is_sending then note("sent", client_name, sent_counts) end
    is_sending = false
  end

  handlers[1] = ms.otherwise(function(tag, ok, err)
    local key, number = tag:match("^reply (%S+) (%d+)$")
    if not key or ok then return end
    note("ask_failed", key, client_name, tonumber(number), tostring(err), entity.is_load_failure(err))
  end)

  return send_message
end

function workload.client(settings, singleton, entities)
  local client_name, handlers = entity.create_unique_name(settings.node_name), {}
  local send_message = add_sender_handlers(handlers, client_name, settings, singleton, entities)
  local watches = settings.features.watches and require "spec.simulation.watches"
  local ping_next = watches and watches.add_handlers(handlers, client_name)
  local last_lease, last_tick = nil, -1

  function handlers.tick()
    local now, status = ms.now(), ms.cluster.status()
    local tick, lease = math.floor(now / workload.TICK_INTERVAL + 1e-6), status.working and status.uid
    ms.after((tick + 1) * workload.TICK_INTERVAL - now, "tick")
    if lease ~= last_lease or tick > last_tick + 1 then note("lease", lease, status.cluster) end
    last_lease, last_tick = lease, tick
    if tick % 4 == 0 then send_message() elseif tick % 4 == 2 and ping_next then ping_next() end
  end

  function handlers.member_up(member)
    if watches and member.name ~= settings.node_name then watches.watch_node(member.name) end
    handlers.start_burst()
  end

  handlers.member_leaving = handlers.start_burst

  function handlers.get_services() return singleton, entities end

  ms.cluster.subscribe()
  ms.on_stop(function() note("lease", false) end)
  ms.self():tell("tick")
  return handlers
end

---@param options? { features: table<string, boolean>, styles?: string[], idle_timeout?: number,
---max_node_count?: integer }
function workload.set_up(node_name, options)
  options = options or DEFAULT_SETTINGS
  local features = options.features
  local settings = { node_name = node_name, features = features, styles = options.styles or {} }
  settings.max_node_count = options.max_node_count or 0
  local database = ms.spawn { entity.database, name = "database" }
  local singleton = ms.cluster.singleton {
    entity.behaviour, entity.SINGLETON_ID, settings, database,
    name = "one", stop_message = features.stop_message and "stop" or nil,
  }
  local entities = ms.cluster.sharded {
    entity.behaviour, settings, database, name = "entities", idle = options.idle_timeout,
  }
  database:tell("set_entities", entities)
  if features.watches then ms.spawn { require("spec.simulation.watches").echo, name = "echo" } end
  ms.spawn { workload.client, settings, singleton, entities, name = "client", supervise = "stop" }
end

function workload.is_set_up()
  return ms.lookup("/user/client") ~= nil
end

function workload.start_burst()
  ms.lookup("/user/client"):tell("start_burst")
end

---Records how many messages this node has sent, so that each can be accounted for.
function workload.stop_sending()
  ms.lookup("/user/client"):ask("stop_sending")
end

function workload.start_leaving()
  workload.stop_sending()
  ms.spawn(function() ms.cluster.leave(60) end)
end

---The refs of the singleton and of each entity, as this node creates them.
function workload.get_refs()
  local singleton, entities = ms.lookup("/user/client"):ask("get_services")
  local refs = { singleton }
  for id = 1, entity.ENTITY_COUNT do refs[id + 1] = entities:ref(id) end
  return refs
end

---The names of the nodes that answer for the singleton and for each entity.
function workload.get_owner_nodes(refs)
  refs = refs or workload.get_refs()
  local futures, names = {}, {}
  for index, ref in ipairs(refs) do futures[index] = ref:ask_async("get_node") end
  for index, future in ipairs(futures) do
    local ok, result = pcall(future.await, future, 15)
    -- A database fails each id only once.
    if not ok and not entity.is_load_failure(result) then error(result, 0) end
    names[index] = ok and result or refs[index]:ask_within(15, "get_node")
  end
  return table.concat(names, " ")
end

---Records an error unless `refs`, from another node or an earlier run, work like this node's own.
function workload.check_retained_refs(refs, expected_owner_nodes)
  local ok, result = pcall(workload.get_owner_nodes, refs)
  if not ok or result ~= expected_owner_nodes then return note("stale_ref", tostring(result)) end
  for index, ref in ipairs(workload.get_refs()) do
    if ref ~= refs[index] then return note("stale_ref", ("%s differs from the local ref"):format(tostring(ref))) end
  end
end

---Stops the watched actor, and raises if an actor has failed other than by an injected error.
function workload.finish()
  local echo = ms.lookup("/user/echo")
  if echo then echo:stop() end
  local failure_count = ms.stats().failures - ms.lookup("/user/database"):ask("get_failure_count")
  if failure_count > 0 then error(("%d unexpected actor failures"):format(failure_count), 0) end
end

return workload
