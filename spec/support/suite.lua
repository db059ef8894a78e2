-- Set-up and assertions for the specs themselves. Actors must not capture it.
local assert = require "luassert"
local busted = require "busted"
local process = require "spec.support.process"
local testing = require "moonstage.testing"

local suite = {}

suite.PLACEMENTS = { "one VM", "another VM" }
suite.CLOCKS = { "virtual", "real" }

---Returns `it`, or `pending` where the test cannot run, so that it is reported as skipped.
function suite.it_if(condition)
  return condition and busted.it or busted.pending
end

---Starts a new system for each test of the enclosing block.
function suite.use_fresh_system(clock)
  busted.before_each(function() testing.start({ clock = clock, threads = 2 }) end)
  busted.after_each(function() testing.stop() end)
end

function suite.assert_contains(expected, text)
  text = tostring(text)
  assert(text:find(expected, 1, true), ("expected to find\n  %s\nin\n  %s"):format(expected, text))
end

function suite.assert_not_contains(unexpected, text)
  assert(not text:find(unexpected, 1, true), ("did not expect\n  %s\nin\n  %s"):format(unexpected, text))
end

---Virtual times are exact except for rounding, which may make a timeout 2% late.
function suite.assert_elapsed(expected, seconds)
  assert(seconds >= expected - 1e-6 and seconds <= expected * 1.03 + 0.02,
    ("expected %g s of virtual time, got %g"):format(expected, seconds))
end

---Starts a script that has `ms`, `actors` and `say`, which prints and flushes.
function suite.start(source, options)
  return process.start('local ms = require "moonstage"; local actors = require "spec.support.actors"; '
    .. "local function say(...) print(...) io.stdout:flush() end " .. source, options)
end

---Waits for a child, and checks its exit code.
function suite.finish(child, code)
  local result = child:finish()
  assert(result.code == (code or 0),
    ("exit code %s, not %d\n%s%s"):format(tostring(result.code), code or 0, result.stdout:sub(-2000), result.stderr))
  return result
end

function suite.run_script(source, code)
  return suite.finish(suite.start(source), code)
end

return suite
