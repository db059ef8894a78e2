-- Helper functions and plain Lua Reactive Streams objects for the stream specs. Actors may capture
-- this module.
local S = require "moonstage.stream"
local ms = require "moonstage"

local streams = {}

function streams.identity(x) return x end
function streams.double(x) return x * 2 end
function streams.is_even(x) return x % 2 == 0 end
function streams.add(a, b) return a + b end

-- Runs `source` to completion and returns its elements.
function streams.collect(source)
  return source:run(S.to_list()):await(600)
end

---Runs `source` and returns the error that it fails with.
function streams.get_failure(source)
  local ok, err = pcall(streams.collect, source)
  if ok then error("expected the stream to fail, but it completed", 2) end
  return err
end

-- Returns an identity function that raises "bad <value>" for `bad_value`.
function streams.fail_at(bad_value)
  return function(x)
    if x == bad_value then error("bad " .. x, 0) end
    return x
  end
end

---Returns an identity function that first sleeps for `seconds`.
function streams.delay(seconds)
  return function(x)
    ms.sleep(seconds)
    return x
  end
end

---Spawns a counter actor with the handlers "add" and "get".
function streams.spawn_counter()
  return ms.spawn(require("spec.support.actors").counter, 0)
end

---Returns an endless source of the integers from 1, which increments `counter` for each element
---produced.
function streams.count_emitted(counter)
  return S.range(1, math.huge):map(function(x)
    counter:tell("add", 1)
    return x
  end)
end

---Returns a subscriber that forwards every signal to `ref`, and requests `count` elements when it
---is subscribed.
function streams.make_subscriber(ref, count)
  return {
    on_subscribe = function(_, subscription)
      if count > 0 then subscription:request(count) end
      ref:tell("on_subscribe", subscription)
    end,
    on_next = function(_, x) ref:tell("on_next", x) end,
    on_error = function(_, err) ref:tell("on_error", err) end,
    on_complete = function() ref:tell("on_complete") end,
  }
end

---Returns a plain Lua publisher of 1 to `count`. `defect` selects one rule for it to violate.
function streams.make_publisher(count, defect)
  local retained = {}
  local function subscribe(_, subscriber)
    assert(subscriber or defect == "accepts nil", "no subscriber")
    if not subscriber then return end
    local sent, demand, is_emitting, done = 0, defect == "exceeds demand" and 1 or 0.0, false, false
    local function request(_, requested)
      if done then return end
      if requested <= 0 and defect ~= "accepts 0" then
        done = true
        return subscriber:on_error("a request must be above 0")
      end
      demand = demand + requested
      if is_emitting and defect ~= "recursive" then return end
      is_emitting = true
      while not done and demand > 0 and sent < count do
        sent, demand = sent + 1, demand - 1
        subscriber:on_next(sent)
      end
      is_emitting = false
      if done or sent < count or defect == "never completes" then return end
      done = defect ~= "completes twice"
      subscriber:on_complete()
    end
    if defect == "retains subscriber" then
      retained[1] = subscriber
      ms.on_stop(function() return retained end)
    end
    subscriber:on_subscribe {
      request = request,
      cancel = function() done = done or defect ~= "ignores cancel" or sent > 10 end,
    }
  end
  return { subscribe = subscribe }
end

return streams
