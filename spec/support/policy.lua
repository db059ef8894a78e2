-- Behaviours and assertions that the specs of supervision, routing and resilience share.
local actors = require "spec.support.actors"
local ms = require "moonstage"

local support = {}

--- Counts, sleeps, fails and stops on request. With `out`, it reports each start and stop there.
function support.worker(out, name)
  local count = 0
  if out then
    out:tell("start", name, ms.self())
    ms.on_stop(function(reason) out:tell("stop", name, reason) end)
  end
  return {
    add = function() count = count + 1 end,
    get = function() return count end,
    who = function() return ms.self() end,
    echo = function(...) return ... end,
    crash = function(error_value) error(error_value or "boom", 0) end,
    exit = function(reason) ms.stop(reason) end,
    slow = function(seconds, ...)
      ms.sleep(seconds)
      return ...
    end,
  }
end

--- Returns the error of an ask that must fail.
function support.capture_ask_error(ref, ...)
  return actors.capture_error(ref.ask, ref, ...)
end

--- Checks that `f` raises a plain error that contains `text` and points at the spec's own file.
function support.assert_usage_error(text, f)
  local err = actors.capture_error(f)
  if type(err) ~= "string" or not err:find(text, 1, true) or not err:find("_spec%.lua:%d+:") then
    error(("expected an error at the spec's line with %q, got: %s"):format(text, tostring(err)), 2)
  end
end

--- Receives `count` starts and stops from a probe, as in "-b -a +a +b", and checks that no more follow.
function support.read_timeline(probe, count)
  local events = {}
  for i = 1, count do
    local kind, name = probe:expect(ms.pattern.one_of("start", "stop"))
    events[i] = (kind == "start" and "+" or "-") .. name
  end
  probe:expect_none()
  return table.concat(events, " ")
end

return support
