local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local P, echo = ms.pattern, actors.echo

-- Each case has a text that the error must contain, and a one-line function that calls the API incorrectly.
local CASES = {
  { "function", function() ms.spawn() end },
  { "function", function() ms.spawn("counter") end },
  { "function", function() ms.spawn({ name = "a" }) end },
  { "did you mean 'name'", function() ms.spawn({ echo, nmae = "a" }) end },
  { "name", function() ms.spawn({ echo, name = 1 }) end },
  { "near", function() ms.spawn({ echo, near = "a" }) end },
  { "mutually exclusive", function() ms.spawn({ echo, near = ms.spawn(echo), isolated = true }) end },
  { "near", function() ms.spawn({ echo, near = ms.lookup("/user") }) end },
  { "nowhere", function() ms.spawn({ echo, dispatcher = "nowhere" }) end },
  { "cluster", function() ms.spawn({ echo, node = "b" }) end },
  { "did you mean 'capacity'", function() ms.spawn({ echo, mailbox = { capacty = 1 } }) end },
  { "capacity", function() ms.spawn({ echo, mailbox = { capacity = 0 } }) end },
  { "did you mean 'drop_old'", function() ms.spawn({ echo, mailbox = { capacity = 1, overflow = "dropold" } }) end },
  { "spec", function() ms.spawn({ echo }, "stray argument") end },
  { "userdata", function() ms.spawn(echo, io.tmpfile()) end },
  { "userdata", function() ms.self():tell(io.tmpfile()) end },
  { "tell", function() ms.self().tell("forgot the colon") end },
  { "ask", function() ms.self().ask("forgot the colon") end },
  { "seconds", function() ms.spawn(echo):ask_within("get") end },
  { "seconds", function() ms.spawn(echo):ask_within(-1, "get") end },
  { "seconds", function() ms.spawn(echo):ask_async():await("soon") end },
  { "seconds", function() ms.spawn(echo):stop("now") end },
  { "future", function() ms.await_all({ 1 }, 1) end },
  { "seconds", function() ms.sleep() end },
  { "seconds", function() ms.sleep(0 / 0) end },
  { "seconds", function() ms.after("tick") end },
  { "ms.every", function() ms.every(0, "tick") end },
  { "seconds", function() ms.idle(-1) end },
  { "ms.receive", function() ms.receive(5) end },
  { "seconds", function() ms.receive("tag", "soon") end },
  { "ref", function() ms.watch("/user/a") end },
  { "ref", function() ms.unwatch(nil) end },
  { "ref", function() ms.forward("a") end },
  { "ref", function() ms.children("a") end },
  { "string", function() ms.lookup(nil) end },
  { "function", function() ms.on_stop("f") end },
  { "ms.become", function() ms.become(42) end },
  { "function", function() ms.case("tag", 1) end },
  { "function", function() ms.otherwise() end },
  { "function", function() ms.handlers({ get = 42 }) end },
  { "ms.case", function() ms.handlers({ print }) end },
  { "otherwise", function() ms.handlers({ ms.otherwise(print), ms.otherwise(print) }) end },
  { "ms.or_else", function() ms.or_else({}, 42) end },
  { "P.where", function() ms.case("tag", print, print) end },
  { "did you mean 'string'", function() ms.case(P.strng, print) end },
  { "P.gt", function() P.gt() end },
  { "P.between", function() P.between(1) end },
  { "P.match", function() P.match(1) end },
  { "P.where", function() P.where(1) end },
  { "channel", function() ms.channel(P.number):writer():send("text") end },
  { "did you mean 'threads'", function() ms.configure({ thread = 2 }) end },
  { "did you mean 'warn'", function() ms.configure({ log_level = "wran" }) end },
}

describe("a usage error", function()
  suite.use_fresh_system("virtual")

  for _, case in ipairs(CASES) do
    local expected_text, f = case[1], case[2]
    local position = "usage_error_spec.lua:" .. debug.getinfo(f, "S").linedefined .. ":"

    it(("at %s raises a plain error there, in the script and in an actor"):format(position), function()
      for _, err in ipairs({ actors.capture_error(f), (actors.run_in_actor(actors.capture_error, f)) }) do
        assert.is_string(err)
        suite.assert_contains(position, err)
        suite.assert_contains(expected_text, err)
      end
    end)
  end

  it("is raised by ms.configure after the first spawn", function()
    ms.spawn(echo)
    suite.assert_contains("before", actors.capture_error(ms.configure, { threads = 3 }))
  end)

  it("in a behaviour's results fails the actor, and names the expected results", function()
    for _, result in ipairs({ 42, { get = 42 } }) do
      ms.watch(ms.spawn(function() return result end))
      local _, reason = ms.receive("terminated", 1)
      assert.equal("failed", reason.code)
      suite.assert_contains("handler", reason.message)
    end
  end)

  it("is raised when a ref is used as a table", function()
    assert.has_error(function() ms.self().field = 1 end)
  end)

  it("is raised for a pattern that contains itself", function()
    local pattern = {}
    pattern.self = pattern
    suite.assert_contains("pattern", actors.capture_error(function() ms.handlers({ ms.case(pattern, print) }) end))
  end)
end)
