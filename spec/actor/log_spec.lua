local suite = require "spec.support.suite"

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

describe("print", function()
  it("never interleaves within a line", function()
    local result = suite.run_script([[
      ms.configure { threads = 4 }
      local function log_repeatedly(word)
        for _ = 1, 1000 do print(word, word, word, word) end
      end
      for id = 1, 4 do ms.spawn(log_repeatedly, tostring(id):rep(20)) end
      log_repeatedly(("0"):rep(20))
    ]])
    assert.equal(5000, count(result.stdout, "\n"))
    for line in result.stdout:gmatch("([^\n]*)\n") do assert(line:match("^(%d+)\t%1\t%1\t%1$"), line) end
  end)

  it("formats values like the standard print", function()
    assert.equal("1\tnil\ta\0b\tcustom\n\n", suite.run_script([[
      ms.spawn(function()
        print(1, nil, "a\0b", setmetatable({}, { __tostring = function() return "custom" end }))
        print()
      end)
    ]]).stdout)
  end)
end)

describe("ms.log", function()
  local EACH_LEVEL = 'for _, level in ipairs { "debug", "info", "warn", "error" } do ms.log[level]("at " .. level) end '

  it("writes the level, the path and the values to stderr", function()
    local result = suite.run_script([[
      ms.spawn { function() ms.log.warn("disk", 93, nil) end, name = "monitor" }
      ms.log.error("from the script")
    ]])
    assert.equal("", result.stdout)
    assert.matches("warn +/user/monitor: disk%s93%snil\n", result.stderr)
    assert.matches("error /user: from the script\n", result.stderr)
  end)

  it("omits debug records by default", function()
    local stderr = suite.run_script(EACH_LEVEL).stderr
    assert.equal(3, count(stderr, "\n"))
    suite.assert_not_contains("at debug", stderr)
  end)

  for level, lines in pairs({ debug = 4, info = 3, warn = 2, error = 1, off = 0 }) do
    it(("writes %d levels at '%s', which may be set after a spawn"):format(lines, level), function()
      local source = ("ms.spawn(actors.echo) ms.configure { log_level = %q } ms.spawn(function() %s end)")
      assert.equal(lines, count(suite.run_script(source:format(level, EACH_LEVEL)).stderr, "\n"))
    end)
  end

  it("counts duplicates instead of writing them, but writes all distinct records", function()
    local stderr = suite.run_script([[
      require("moonstage.testing").start { log_level = "info" }
      for _ = 1, 1000 do ms.log.warn("again") end
      ms.sleep(2)
      for i = 1, 50 do ms.log.warn("distinct " .. i) end
    ]]).stderr
    assert.equal(11, count(stderr, "again"))
    suite.assert_contains("990 more", stderr)
    assert.equal(50, count(stderr, "distinct"))
  end)

  it("indents continuation lines, so that they cannot be mistaken for records", function()
    assert.matches("first\n +second\n$", suite.run_script('ms.log.info("first\\nsecond")').stderr)
  end)

  it("reports a failure with its path and traceback", function()
    local stderr = suite.run_script([[
      local function failing_actor() error("boom") end
      ms.spawn { function() failing_actor() end, name = "job" }
    ]]).stderr
    assert.matches("/user/job.*boom.*failing_actor", stderr)
  end)

  it("reports a message that nothing matches, and one to a dead actor", function()
    local stderr = suite.run_script([[
      local ref = ms.spawn { actors.counter, 0, name = "counter" }
      ref:tell("ad", 1)
      ms.watch(ref)
      ref:stop()
      ms.receive("terminated")
      ref:tell("too late")
    ]]).stderr
    assert.matches('/user/counter[^\n]*"ad"', stderr)
    assert.matches('/user/counter[^\n]*"too late"', stderr)
  end)
end)
