local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"

local P, capture_error = ms.pattern, actors.capture_error

for _, placement in ipairs(suite.PLACEMENTS) do
  local function with_peer(f) return actors.run_with_peer(placement, { actors.test_actor }, f) end

  for _, clock in ipairs(suite.CLOCKS) do
    describe(("a channel written from %s, on the %s clock,"):format(placement, clock), function()
      suite.use_fresh_system(clock)

      it("delivers its values in order", function()
        assert.same(actors.range(1, 2000), with_peer(function(peer)
          local channel, received = ms.channel(P.number), {}
          peer:tell("call", function(writer)
            for i = 1, 2000 do writer:send(i) end
          end, channel:writer())
          for i = 1, 2000 do received[i] = ms.receive(channel, 5) end
          return received
        end))
      end)

      it("rejects, in the sender, a value that does not match its pattern", function()
        local err, received = with_peer(function(peer)
          local channel = ms.channel({ id = P.where(function(id) return id == 1 end) })
          return peer:ask("call", function(writer)
            local err = capture_error(writer.send, writer, { id = 2 })
            writer:send({ id = 1 }, "more")
            return err
          end, channel:writer()), { ms.receive(channel, 5) }
        end)
        suite.assert_contains("channel", err)
        assert.same({ { id = 1 }, "more" }, received)
      end)

      it("is selected among others by one receive, oldest first", function()
        assert.same({ "b1", "tag", "a20", "b2", 3 }, with_peer(function(peer)
          local a, b = ms.channel(), ms.channel()
          peer:ask("call", function(to_a, to_b)
            to_a:send(3)
            to_b:send(1)
            ms.parent():tell("tag")
            to_a:send(20)
            to_b:send(2)
          end, a:writer(), b:writer())
          local handlers = {
            ms.case(a, P.gt(10), function(n) return "a" .. n end),
            [b] = function(n) return "b" .. n end,
            tag = function() return "tag" end,
          }
          local received = {}
          for i = 1, 4 do received[i] = ms.receive(handlers, 5) end
          received[5] = ms.receive(a, 5)
          return received
        end))
      end)
    end)
  end
end

describe("a channel", function()
  suite.use_fresh_system("virtual")

  it("times out, and consumes nothing from the mailbox or another channel", function()
    local own, other = ms.channel(), ms.channel()
    other:writer():send(1)
    ms.self():tell("mail", 2)
    assert.same(actors.pack(nil, "timeout"), actors.pack(ms.receive(own, 1)))
    assert.same({ 2, 1 }, { ms.receive("mail", 0), ms.receive(other, 0) })
  end)

  it("works in event style", function()
    local ref = ms.spawn(function()
      local numbers, sum = ms.channel(P.number), 0
      return {
        [numbers] = function(n) sum = sum + n end,
        writer = function() return numbers:writer() end,
        sum = function() return sum end,
      }
    end)
    local writer = ref:ask("writer")
    writer:send(1)
    writer:send(2)
    assert.equal(3, ref:ask("sum"))
  end)

  it("does not receive values written to the channel before a restart", function()
    local ref = ms.spawn(function()
      local channel, handlers = ms.channel(), actors.test_actor()
      handlers[channel] = function(value) ms.parent():tell(value) end
      function handlers.writer() return channel:writer() end
      return handlers
    end)
    local old = ref:ask("writer")
    ref:tell("raise", "boom")
    old:send("old")
    ref:ask("writer"):send("new")
    assert.same({ { "new" } }, actors.drain(1))
  end)

  it("cannot be sent", function()
    suite.assert_contains("writer", capture_error(ms.spawn, actors.echo, ms.channel()))
  end)
end)
