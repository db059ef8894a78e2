-- Behaviours and helpers that many specs share. Actors may use it, so it needs nothing from busted.
local ms = require "moonstage"

local actors = {}

actors.unpack = rawget(table, "unpack") or rawget(_G, "unpack")
actors.is_luajit = _VERSION == "Lua 5.1"

function actors.pack(...)
  return { n = select("#", ...), ... }
end

function actors.echo()
  return { ms.otherwise(function(...) return ... end) }
end

function actors.counter(n)
  return {
    add = function(k) n = n + k end,
    get = function() return n end,
  }
end

---Executes each operation that a spec needs from a peer.
function actors.test_actor()
  return {
    echo = function(...) return ... end,
    call = function(f, ...) return f(...) end,
    raise = function(value) error(value, 0) end,
    exit = function(reason) ms.stop(reason) end,
    sleep = function(seconds, ...)
      ms.sleep(seconds)
      return ...
    end,
  }
end

---Sleeps before it receives any message, and then lists the values of each "put".
function actors.sleeper(seconds)
  ms.sleep(seconds)
  local values = {}
  return {
    put = function(value) values[#values + 1] = value end,
    list = function() return values end,
  }
end

---Runs `f` in a new actor, and returns its results or raises its error.
function actors.run_in_actor(f, ...)
  local host = ms.spawn(actors.test_actor)
  return host:ask_within(600, "call", f, ...)
end

---Runs `f(peer, ...)` in an actor, where `peer` runs `spec` on "one VM" with it or on "another VM".
function actors.run_with_peer(placement, spec, f, ...)
  return actors.run_in_actor(function(...)
    if placement == "one VM" then spec.near = ms.self() else spec.isolated = true end
    return f(ms.spawn(spec), ...)
  end, ...)
end

---Returns the error that `f` raises.
function actors.capture_error(f, ...)
  local ok, err = pcall(f, ...)
  if ok then error("expected an error, but there was none", 2) end
  return err
end

---Returns the messages that arrive until none has arrived for `seconds`, each as a list.
function actors.drain(seconds)
  local messages = {}
  while true do
    local message = { ms.receive(nil, seconds or 0) }
    if message[1] == nil and message[2] == "timeout" then return messages end
    messages[#messages + 1] = message
  end
end

---Returns the integers from `first` to `last`.
function actors.range(first, last)
  local list = {}
  for i = first, last do list[#list + 1] = i end
  return list
end

return actors
