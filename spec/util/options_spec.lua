local check = require "moonstage.util.check"
local schema = require "moonstage.util.options"
local suite = require "spec.support.suite"

describe("the option validator", function()
  local RULES = {
    name = "string",
    rate = check.positive_number,
    seeds = check.string_list,
    sample = schema.or_false(check.duration),
    burst = { schema.integer(1), default = 1, requires = "rate" },
    wait = { "boolean", default = true },
    mailbox = schema.nested { capacity = { schema.integer(1), required = true } },
  }

  local function parse(options) return schema.parse("example", options, RULES) end

  it("fills in defaults, keeps false, and uses a validator's result", function()
    assert.same({ burst = 1, wait = true }, parse(nil))
    assert.same({ burst = 1, wait = false, sample = false, seeds = { "a", "b" } },
      parse { wait = false, sample = false, seeds = "a,b" })
  end)

  it("validates options that are inherited through __index", function()
    assert.equal("base", parse(setmetatable({ rate = 2 }, { __index = { name = "base" } })).name)
    assert.is_false((pcall(parse, setmetatable({}, { __index = { name = 1 } }))))
  end)

  it("omits the positional values of a mixed table", function()
    assert.same({ name = "a", burst = 1, wait = true }, schema.parse_mixed("example", { print, name = "a" }, RULES))
  end)

  it("names the option and the cause in each error", function()
    for expected, options in pairs {
      ["example: unknown option 'nmae'; did you mean 'name'?"] = { nmae = "a" },
      ["example: name must be a string, got 1"] = { name = 1 },
      ["example: option 'burst' requires 'rate'"] = { burst = 2 },
      ["example: mailbox.capacity must be a whole number from 1 to 2147483647, got nil"] = { mailbox = {} },
      ["example takes only named options, got a value at index 1"] = { "a" },
      ["example: the options must be a table, got 5"] = 5,
    } do
      suite.assert_contains(expected, select(2, pcall(parse, options)))
    end
  end)
end)
