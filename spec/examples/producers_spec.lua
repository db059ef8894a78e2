local applications = require "spec.support.applications"
local ms = require "moonstage"
local suite = require "spec.support.suite"

describe("the producers application", function()
  it("iterates in both styles, selects by channel, and composes handlers #slow", function()
    -- Enough iterators to amortise the VM's one-time allocations, such as those of its first preemption.
    local output, errors = applications.run("producers", { "--size=6", "--iterators", 3000 })
    applications.assert_output(output, {
      "thread style: 1 2 3 4 5 6\n", "event style: 1 2 3 4 5 6\n", "after 1 and 2: 3\n", "10 waiting: 3\n",
      "resumed: 13\n", "refused in the sender", "it holds 2\n", "three gets: new half full\n",
    })
    local threads, events = output:match("(%d+) bytes.-(%d+) bytes")
    assert.is_true(tonumber(events) * 2 < tonumber(threads), output)
    assert.equal("", errors)
  end)

  it("explains its options, and rejects a bad one #slow", function()
    suite.assert_contains("--size COUNT", applications.run("producers", { "--help" }))
    for expected, arguments in pairs {
      ["--size needs a whole number above 0"] = { "--size", "1.5" }, ["--iterators needs"] = { "--iterators" },
      ['unknown argument "--sise"'] = { "--sise", 3 }, ['unknown argument "tree"'] = { "tree" },
    } do
      suite.assert_contains(expected, select(2, applications.run("producers", arguments, 2)))
    end
  end)

  for _, style in ipairs { "threads", "events" } do
    describe("in the style of " .. style, function()
      suite.use_fresh_system("virtual")
      local coordinator = require("producers." .. style).coordinator

      it("replies to concurrent callers in order, and stops after the last value", function()
        local ref = ms.spawn(coordinator, { value = 3, left = { value = 1, right = { value = 2 } } })
        ms.watch(ref)
        local futures = {}
        for i = 1, 4 do futures[i] = ref:ask_async("next") end
        assert.same({ { 1, 2, 3 }, {} }, { ms.await_all(futures) })
        assert.same({ ref, "normal" }, { ms.receive("terminated", 1) })
      end)

      it("has no value for an empty tree", function()
        assert.is_nil(ms.spawn(coordinator):ask("next"))
      end)
    end)
  end
end)
