-- The behaviour of the singleton and of the sharded entities, and the node-local database that they use.
-- They record what they do as lab notes, which spec/simulation/checks/ verifies.
local ms = require "moonstage"
local note = require("moonstage.lab").note

local entity = {}

entity.ENTITY_COUNT = 6
entity.SINGLETON_ID = "one"
entity.LOAD_ERROR = "injected load failure"

local WRITE_LATENCY, TIMER_DELAYS = 0.01, { 0.01, 0.2, 6 }

---Distinguishes the runs of a node and the instances of an entity.
function entity.create_unique_name(node_name)
  return ("%s.%x"):format(node_name, math.random(2 ^ 30))
end

---Whether an ask failed only because its target's behaviour raised the injected error.
function entity.is_load_failure(err)
  return tostring(err):find(entity.LOAD_ERROR, 1, true) ~= nil
end

---Fails the first load of each id, and answers writes after a latency without blocking other requests.
function entity.database()
  local loaded_ids, failure_count, entities = {}, 0, nil
  return {
    load = function(id)
      if loaded_ids[id] then return true end
      loaded_ids[id], failure_count = true, failure_count + 1
      return false
    end,
    write = function() ms.after(WRITE_LATENCY, "commit", ms.defer()) end,
    commit = function(caller) caller:reply(true) end,
    save = function() return true end,
    set_entities = function(ref) entities = ref end,
    get_entities = function() return entities end,
    get_failure_count = function() return failure_count end,
  }
end

---Records that the asynchronous part of a message has ended, with its error if it failed.
local function record_completion(context, sender, number, ok, err)
  local error_message = not ok and not entity.is_load_failure(err) and tostring(err) or nil
  note("completed", context.id, context.instance, sender, number, error_message)
end

local function ask_entity(database, id)
  database:ask("write")
  -- Nil while this node's setup still waits for its declaration to take effect.
  local entities = database:ask("get_entities")
  if entities then entities:ref(id):ask("get_node") end
end

local function run_child(context, sender, number, peer_id)
  local database = context.database
  if peer_id then return record_completion(context, sender, number, pcall(ask_entity, database, peer_id)) end
  record_completion(context, sender, number, pcall(database.ask, database, "write"))
end

---Each style adds handlers and returns the handler of "work". That calls `accept(sender, number)` unless it stashes
---the message, and sees to it that `record_completion` follows.
---@type table<string, fun(context: table, handlers: table, accept: function): function>
local styles = {}

function styles.plain(_, _, accept)
  return accept
end

function styles.stash(context, handlers, accept)
  local pending
  function handlers.written(ok, err)
    record_completion(context, pending.sender, pending.number, ok, err)
    pending = nil
    ms.unstash()
  end
  return function(sender, number)
    if pending then return ms.stash() end
    accept(sender, number)
    pending = { sender = sender, number = number }
    context.database:ask_async("write"):pipe("written")
  end
end

---Never unstashes, so only a successor can handle what it stashes.
function styles.stash_for_successor(context, _, accept)
  local is_passivating = false
  return function(sender, number)
    if is_passivating then return ms.stash() end
    accept(sender, number)
    record_completion(context, sender, number, true)
    is_passivating = math.random(context.passivation_period) == 1
    if is_passivating then ms.passivate() end
  end
end

function styles.self_tell(context, handlers, accept)
  function handlers.finish(sender, number) record_completion(context, sender, number, true) end
  return function(sender, number)
    accept(sender, number)
    ms.sleep(WRITE_LATENCY)
    ms.self():tell("finish", sender, number)
  end
end

---Its messages are asks, which it answers when a piped write completes.
function styles.defer(context, handlers, accept)
  local requests = {}
  function handlers.written(ok, err)
    local request = table.remove(requests, 1)
    record_completion(context, request.sender, request.number, ok, err)
    request.caller:reply(true)
  end
  return function(sender, number)
    accept(sender, number)
    requests[#requests + 1] = { sender = sender, number = number, caller = ms.defer() }
    context.database:ask_async("write"):pipe("written")
  end
end

function styles.spawn(context, _, accept)
  return function(sender, number)
    accept(sender, number)
    ms.spawn(run_child, context, sender, number)
  end
end

---A move may cancel a timer, so the stop hook records how many are pending.
function styles.timer(context, handlers, accept)
  function handlers.expire() context.timer_count = context.timer_count - 1 end
  return function(sender, number)
    accept(sender, number)
    record_completion(context, sender, number, true)
    context.timer_count = context.timer_count + 1
    ms.after(TIMER_DELAYS[math.random(#TIMER_DELAYS)], "expire")
  end
end

---Asks only higher ids, so that handlers never wait for each other in a cycle.
function styles.ask(context, _, accept)
  local id = tonumber(context.id)
  return function(sender, number)
    accept(sender, number)
    if id == entity.ENTITY_COUNT then return record_completion(context, sender, number, true) end
    local peer_id = math.random(id + 1, entity.ENTITY_COUNT)
    record_completion(context, sender, number, pcall(ask_entity, context.database, peer_id))
  end
end

function styles.child_ask(context, _, accept)
  return function(sender, number)
    accept(sender, number)
    ms.spawn(run_child, context, sender, number, math.random(entity.ENTITY_COUNT))
  end
end

local function add_stop_hook(context, features)
  ms.on_stop(function(reason)
    if features.slow_owners or features.save_on_stop then note("stopping", context.id, context.instance) end
    if features.slow_owners then ms.sleep(0.1) end
    if features.save_on_stop then
      local ok, err = pcall(context.database.ask, context.database, "save")
      if not ok then note("save_failed", context.id, context.instance, tostring(err)) end
    end
    if context.timer_count > 0 and reason == "normal" and not context.requested_passivation then
      note("idle_with_timer", context.id, context.instance)
    end
    note("stop", context.id, context.instance)
  end)
end

---@param raw_id string|integer
---@param settings { node_name: string, features: table<string, boolean>, styles: string[] }
function entity.behaviour(raw_id, settings, database)
  local id, features, get_token = tostring(raw_id), settings.features, ms.cluster.token
  local is_singleton = id == entity.SINGLETON_ID
  if features.load_failure and not is_singleton and not database:ask("load", id) then
    note("load_failed", id)
    error(entity.LOAD_ERROR, 0)
  end
  local instance, handlers = entity.create_unique_name(settings.node_name), {}
  local context = { id = id, instance = instance, database = database, timer_count = 0 }
  -- Every node sends, so a large cluster passivates less often: its backlog must fit in a shutdown's deadline.
  context.passivation_period = math.max(2, math.floor(settings.max_node_count / 4))
  note("start", id, instance, get_token(), type(raw_id))
  add_stop_hook(context, features)

  local function accept(sender, number)
    note("act", id, instance, get_token(), sender, number)
    if features.slow_owners then ms.sleep(0.01) end
    if features.passivate and not is_singleton and math.random(4) == 1 then
      context.requested_passivation = true
      ms.passivate()
    end
  end

  handlers.work = styles[settings.styles[tonumber(id)] or "plain"](context, handlers, accept)
  function handlers.tick() note("act", id, instance, get_token()) end
  function handlers.get_node() return settings.node_name end
  function handlers.stop() ms.stop() end
  if is_singleton then ms.every(1.3, "tick") end
  return handlers
end

return entity
