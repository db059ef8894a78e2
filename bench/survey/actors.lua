-- Life cycles, mailboxes, patterns, channels, the event stream and introspection.
local cases = require "bench.survey.cases"
local measure = require "bench.measure"
local ms = require "moonstage"

local list, case = cases.new()
local echo, P = cases.echo, ms.pattern

case("spawn by name, and look up", 10000, function(n)
  for i = 1, n do ms.spawn { echo, name = "actor " .. i } end
  for i = 1, n do assert(ms.lookup("/user/actor " .. i)) end
end)

case("watch and stop", 10000, function(n)
  local refs = cases.spawn_many(n, echo)
  return measure.seconds(function()
    for _, ref in ipairs(refs) do
      ms.watch(ref)
      ref:stop()
    end
    cases.receive(n, "terminated")
  end)
end)

case("watchers of one actor", 10000, function(n)
  local watched = ms.spawn(echo)
  cases.spawn_many(n, function()
    ms.watch(watched)
    ms.parent():tell("ready", true)
    return { terminated = function() ms.parent():tell("told", true) end }
  end)
  cases.receive(n, "ready")
  watched:stop()
  cases.receive(n, "told")
end)

case("futures at once", 20000, function(n)
  local server = ms.spawn(echo)
  return cases.ask_all(n, function() return server end)
end)

case("futures piped", 20000, function(n)
  local server = ms.spawn(echo)
  for i = 1, n do server:ask_async("echo", i):pipe("answer", cases.TIMEOUT) end
  cases.receive(n, "answer")
end)

case("deferred asks", 20000, function(n)
  local server = ms.spawn(function()
    local held = {}
    return { echo = function(i)
      held[i] = ms.defer()
      for k = i == n and n or 0, 1, -1 do held[k]:reply(k) end
    end }
  end)
  return cases.ask_all(n, function() return server end)
end)

case("stash and unstash", 50000, function(n)
  local door = ms.spawn(function()
    local count = 0
    local open = { enter = function() count = count + 1 end, count = function() return count end }
    return { unlock = function() ms.become(open) ms.unstash() end, ms.otherwise(function() ms.stash() end) }
  end)
  for _ = 1, n do door:tell("enter") end
  door:tell("unlock")
  measure.check("the count", n, door:ask("count"))
end)

case("receive past a backlog", 20000, function(n)
  local me = ms.self()
  for i = 1, n do me:tell("later", i) end
  for i = 1, n do
    me:tell("now", i)
    measure.check("the value", i, ms.receive("now"))
  end
end)

case("pattern cases on a record", 50000, function(n)
  local sorter = ms.spawn(function()
    local hot = 0
    return {
      ms.case("reading", { unit = "F" }, error),
      ms.case("reading", { temp = P.between(0, 80) }, function() end),
      ms.case("reading", { temp = P.gt(80), id = P.string }, function() hot = hot + 1 end),
      hot = function() return hot end,
    }
  end)
  for i = 1, n do sorter:tell("reading", { id = "s", unit = "C", temp = i }) end
  measure.check("the hot ones", n - 80, sorter:ask("hot"))
end)

case("channel with a pattern", 50000, function(n)
  local numbers = ms.channel(P.number)
  ms.spawn(function(out) for i = 1, n do out:send(i) end end, numbers:writer())
  cases.receive(n, numbers)
end)

case("event stream, one subscriber", 50000, function(n)
  ms.subscribe("price")
  ms.spawn(function() for i = 1, n do ms.publish("price", i) end end)
  cases.receive(n, "price")
end)

case("event stream, subscribers of one topic", 10000, function(n)
  cases.spawn_many(n, function()
    ms.subscribe("price")
    ms.parent():tell("ready", true)
    return { price = function() ms.parent():tell("told", true) ms.stop() end }
  end)
  cases.receive(n, "ready")
  ms.publish("price")
  cases.receive(n, "told")
end)

case("children of a supervisor, started", 2000, function(n)
  local children = {}
  for i = 1, n do children[i] = { echo } end
  measure.check("the children", n, #ms.spawn(ms.supervisor(children)):ask_within(cases.TIMEOUT, "children"))
end)

case("ms.tree, actors", 100000, function(n)
  cases.spawn_many(n, echo)
  return measure.seconds(function() measure.check("the children", n, #ms.tree().children) end)
end)

return list
