local process = require "spec.support.process"
local suite = require "spec.support.suite"

describe("SIGPIPE", function()
  suite.use_fresh_system("real")

  -- In a process of its own, because LuaSocket, which other specs load, ignores SIGPIPE in this one.
  it("ends a child of io.popen or os.execute in an actor", function()
    local child = process.start([[
      print(require("spec.support.actors").run_in_actor(function()
        local pipe = io.popen("kill -PIPE $$; echo survived")
        local output = pipe:read("*a")
        pipe:close()
        local results = { os.execute("kill -PIPE $$") }
        return output, results[3] or results[1]
      end))]])
    assert.equal("\t13\n", suite.finish(child).stdout)
  end)

  it("does not end the process when an actor writes to a closed pipe", function()
    assert.equal("Broken pipe\n", suite.run_script([[
      ms.spawn(function()
        local pipe = io.popen("true", "w")
        say((select(2, pipe:write(("x"):rep(2 ^ 20)))))
        pipe:close()
      end)
    ]]).stdout)
  end)
end)

describe("os.execute", function()
  it("returns what the standard function does", function()
    local calls = [[
      print(os.execute())
      for _, command in ipairs { "true", "exit 3", "kill $$" } do print(os.execute(command)) end
      print((pcall(os.execute, {})))
    ]]
    local expected = process.run(calls).stdout
    local script = ("local function run() %s end run() ms.spawn(run)"):format(calls)
    assert.equal(expected:rep(2), suite.run_script(script).stdout)
  end)

  for caller, source in pairs {
    ["an actor"] = "ms.spawn(function() os.execute(command) end) ms.sleep(15)",
    ["the script"] = "ms.sleep(0) os.execute(command) ms.sleep(15)",
  } do
    it("does not lose a SIGINT that arrives while " .. caller .. " is in it", function()
      suite.run_script('local command = "kill -INT $PPID" ' .. source, 130)
    end)
  end
end)
