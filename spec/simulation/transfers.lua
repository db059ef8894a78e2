-- One-off jobs that send numbered messages through one mechanism. Each runs on a node, and records for each key
-- the numbers that `tell` accepted and the numbers that were handled, in order.
local ms = require "moonstage"
local note = require("moonstage.lab").note

local transfers = {}

---Small, so that a transfer of a few megabytes reaches it.
transfers.MAX_MAILBOX_BYTES = 1024 * 1024

local PAYLOAD_BYTES, RESULT_TIMEOUT = 48 * 1024, 30

local function append(lists, key, number)
  lists[key] = lists[key] or {}
  table.insert(lists[key], number)
end

local function collector()
  local handled = {}
  return {
    add = function(key, number) append(handled, key, number) end,
    pause = function(seconds) ms.sleep(seconds) end,
    get_handled = function() return handled end,
  }
end

local function try_tell(accepted, target, key, number, payload)
  local ok, err = pcall(target.tell, target, "add", key, number, payload)
  if ok then append(accepted, key, number) elseif err.code ~= "full" then error(err, 0) end
end

local function pool_worker(sink)
  return {
    add = function(key, number)
      ms.sleep(math.random(3) / 1000)
      sink:tell("add", key, number)
    end,
  }
end

---Resizes a consistent-hash pool while its workers have queued messages.
function transfers.hash_pool()
  local sink, accepted = ms.spawn(collector), {}
  local pool = ms.spawn(ms.pool { { pool_worker, sink }, size = math.random(4), route = "consistent_hash", key = 2 })
  for number = 1, 8 do
    for key = 1, 5 do try_tell(accepted, pool, "key" .. key, number) end
    if math.random(3) == 1 then require("moonstage.pool").resize(pool, math.random(5)) end
  end
  ms.sleep(0.5)
  note("transfer", "hash_pool", accepted, sink:ask("get_handled"))
  pool:stop()
  sink:stop()
end

local function stashing_collector()
  local handlers, is_open = collector(), false
  local add = handlers.add
  function handlers.add(key, number)
    if is_open then add(key, number) else ms.stash() end
  end
  function handlers.open()
    is_open = true
    ms.unstash()
  end
  return handlers
end

---Stashes at least as many messages as a bounded mailbox holds, and then sends the message that unstashes them.
function transfers.bounded_stash()
  local capacity, accepted = math.random(4), {}
  local sink = ms.spawn { stashing_collector, mailbox = { capacity = capacity } }
  for number = 1, capacity + math.random(0, 2) do
    try_tell(accepted, sink, "key", number)
    ms.sleep(0.001)
  end
  local is_open = pcall(sink.ask, sink, "open")
  ms.sleep(0.001)
  note("transfer", "bounded_stash", accepted, is_open and sink:ask("get_handled") or {})
  sink:stop()
end

---Sends more than a mailbox may hold to an actor on `node_name` that pauses.
function transfers.paused_receiver(node_name)
  local sink, accepted, payload = ms.spawn { collector, node = node_name }, {}, ("x"):rep(PAYLOAD_BYTES)
  local pause_seconds = math.random(100, 9000) / 1000
  local resume_time = ms.now() + pause_seconds
  sink:tell("pause", pause_seconds)
  for number = 1, math.random(20, 60) do
    try_tell(accepted, sink, "key", number, payload)
    if number % 4 == 0 then ms.sleep(0.002) end
  end
  ms.sleep(math.max(0, resume_time - ms.now()) + 0.5)
  note("transfer", "paused_receiver", accepted, sink:ask_within(RESULT_TIMEOUT, "get_handled"))
  sink:stop()
end

---Runs a transfer in an actor. A fault may interrupt it, and it then records nothing.
function transfers.start_in_background(name, ...)
  ms.spawn(function(...) pcall(transfers[name], ...) end, ...)
end

return transfers
