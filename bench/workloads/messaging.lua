-- Small messages between actors.
local measure = require "bench.measure"
local ms = require "moonstage"
local ring = require "bench.ring"

---@type table<string, fun(n: integer): number>
local workloads = {}

function workloads.ring(n)
  return ring.run(1, ring.SIZE, n, { ring.member })
end

function workloads.rings(n)
  return ring.run(64, 16, measure.divide_work(n, 64), { ring.member })
end

local function ponger()
  local peer
  return {
    link = function(ref) peer = ref end,
    ping = function(round) peer:tell("pong", round) end,
  }
end

local function pinger()
  local peer, remaining
  return {
    link = function(ref) peer = ref end,
    start = function(rounds)
      remaining = rounds
      peer:tell("ping", remaining)
    end,
    pong = function(round)
      assert(round == remaining, "the reply is to another round")
      remaining = remaining - 1
      if remaining == 0 then
        ms.parent():tell("done")
      else
        peer:tell("ping", remaining)
      end
    end,
  }
end

function workloads.pingpong(n)
  local rounds = measure.divide_work(n, 2)
  local ping, pong = ms.spawn(pinger), ms.spawn(ponger)
  ping:ask("link", pong)
  pong:ask("link", ping)
  return measure.rate(2 * rounds, function()
    ping:tell("start", rounds)
    ms.receive("done")
  end)
end

local function echo_server()
  local calls = 0
  return {
    echo = function(value)
      calls = calls + 1
      return value
    end,
    calls = function() return calls end,
  }
end

function workloads.call(n)
  local server = ms.spawn(echo_server)
  measure.check("the count of calls", 0, server:ask("calls"))
  local rate = measure.rate(n, function()
    for i = 1, n do assert(server:ask("echo", i) == i, "the reply is to another ask") end
  end)
  measure.check("the count of calls", n, server:ask("calls"))
  return rate
end

local function adder(remaining)
  local sum = 0
  ms.parent():tell("ready")
  return {
    add = function(k)
      sum, remaining = sum + k, remaining - 1
      if remaining == 0 then ms.parent():tell("sum", sum) end
    end,
  }
end

local function sender(target, count)
  ms.parent():tell("ready")
  ms.receive("go")
  for i = count, 1, -1 do target:tell("add", i) end
end

function workloads.fanin(n)
  local count = 8
  local each = measure.divide_work(n, count)
  local target, senders = ms.spawn(adder, count * each), {}
  for i = 1, count do senders[i] = ms.spawn(sender, target, each) end
  for _ = 1, count + 1 do ms.receive("ready") end
  return measure.rate(count * each, function()
    for _, ref in ipairs(senders) do ref:tell("go") end
    measure.check("the sum", count * measure.sum_to(each), ms.receive("sum"))
  end)
end

return workloads
