local ms = require "moonstage"
local suite = require "spec.support.suite"

-- A long sequence of small tells to one actor is sent in batches, which must not change the behaviour.
local function order_checker()
  local count = 0
  return {
    item = function(number)
      count = count + 1
      if number ~= count then ms.parent():tell("disorder", number, count) end
    end,
    note = function() ms.parent():tell("noted", count) end,
    count = function() return count end,
  }
end

local function reader(counter)
  return { check = function(sent) ms.parent():tell("seen", sent, counter:ask("count")) end }
end

for _, clock in ipairs(suite.CLOCKS) do
  describe("a sequence of tells, on the " .. clock .. " clock,", function()
    suite.use_fresh_system(clock)

    it("keeps its order among large messages, and is not overtaken through a third actor", function()
      local counter = ms.spawn(order_checker)
      local third = ms.spawn(reader, counter)
      ms.spawn(function()
        for i = 1, 20000 do
          counter:tell("item", i, ("x"):rep(i % 701 == 0 and 5000 or i % 120))
          if i % 1999 == 0 then third:tell("check", i) end
        end
        counter:tell("note")
      end)
      for _ = 1, 10 do
        local sent, counted = ms.receive("seen", 30)
        assert.is_true(counted >= sent)
      end
      assert.equal(20000, ms.receive("noted", 30))
      assert.is_nil((ms.receive("disorder", 0)))
    end)

    it("is handled before a stop that follows it", function()
      local counter = ms.spawn(order_checker)
      ms.spawn(function()
        for i = 1, 50 do counter:tell("item", i) end
        counter:tell("note")
        counter:stop()
      end)
      assert.equal(50, ms.receive("noted", 30))
    end)
  end)
end

describe("a sequence of tells", function()
  suite.use_fresh_system("real")

  it("arrives while its sender is blocked in a call", function()
    local latch = os.tmpname()
    finally(function() os.remove(latch) end)
    local counter = ms.spawn(order_checker)
    ms.spawn(function()
      for i = 1, 50 do counter:tell("item", i) end
      counter:tell("note")
      os.execute(("while [ -e '%s' ]; do sleep 0.01; done"):format(latch))
    end)
    local noted = ms.receive("noted", 30)
    os.remove(latch)
    assert.equal(50, noted)
  end)
end)
