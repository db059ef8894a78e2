-- Larger messages, sent back and forth between two actors.
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, fun(n: integer): number>
local workloads = {}

---Two players each send `rounds` messages. A player tells its parent "done" on getting its last.
---@param n integer Messages in all.
---@param player function Gets `rounds`, whether it serves, and `...`.
---@param ... any
---@return number messages_per_second
local function exchange_messages(n, player, ...)
  local rounds = measure.divide_work(n, 2)
  local server, receiver = ms.spawn(player, rounds, true, ...), ms.spawn(player, rounds, false, ...)
  server:ask("link", receiver)
  receiver:ask("link", server)
  return measure.rate(2 * rounds, function()
    server:tell("serve")
    ms.receive("done")
    ms.receive("done")
  end)
end

-- The fields are arguments, as real data would be, and the table is built for each message.
local function record_player(remaining, serves, id, device, temp, a, b, c)
  local peer
  local function send()
    peer:tell("record", { id = id, device = device, temp = temp, tags = { a, b, c }, ok = true })
  end
  return {
    link = function(ref) peer = ref end,
    serve = send,
    record = function(record)
      assert(record.id == 123456 and record.temp == 21.5, "the record changed")
      remaining = remaining - 1
      if remaining > 0 or not serves then send() end
      if remaining == 0 then ms.parent():tell("done") end
    end,
  }
end

function workloads.record(n)
  return exchange_messages(n, record_player, 123456, "sensor-000123", 21.5, "a", "b", "c")
end

local function are_equal(a, b)
  if type(a) ~= "table" then return a == b end
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then return false end
  end
  return true
end

-- Returns what it got, so that damage on any hop reaches the one full comparison at the end.
local function payload_player(remaining, serves, original)
  local peer
  return {
    link = function(ref) peer = ref end,
    serve = function() peer:tell("payload", original) end,
    payload = function(payload)
      remaining = remaining - 1
      if remaining > 0 or not serves then peer:tell("payload", payload) end
      if remaining == 0 then
        assert(are_equal(payload, original), "the payload changed")
        ms.parent():tell("done")
      end
    end,
  }
end

local function generate_text(bytes)
  return ("0123456789abcdef"):rep(math.floor(bytes / 16))
end

function workloads.string_1k(n)
  return exchange_messages(n, payload_player, generate_text(1024))
end

function workloads.string_1m(n)
  return exchange_messages(n, payload_player, generate_text(1024 * 1024))
end

function workloads.array_10k(n)
  local numbers = {}
  for i = 1, 10000 do numbers[i] = i + 0.5 end
  return exchange_messages(n, payload_player, numbers)
end

return workloads
