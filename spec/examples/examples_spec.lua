local applications = require "spec.support.applications"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

-- scripts/build puts the C programs in the directory that has the module.
local build = assert(package.searchpath("moonstage.core", package.cpath)):match("^(.*)/moonstage/core%.so$")
local interpreter = os.getenv("MOONSTAGE_LUA") or shell.quote(arg[-1])

local function run_lua(example)
  return shell.run(interpreter .. " examples/" .. example)
end

local function run_built(program)
  return shell.run(shell.quote(build .. "/" .. program))
end

describe("the example", function()
  it("hello.lua counts to five", function()
    assert.equal("5\n", run_lua("hello.lua"))
  end)

  it("hello.lua is the program in the README", function()
    assert.equal(shell.run("cat examples/hello.lua"), shell.run("cat README.md"):match("```lua\n(.-)```"))
  end)

  it("ring.lua passes the token around", function()
    assert.equal("after 10000 hops the token is at actor 444\n", run_lua("ring.lua 10000"))
  end)

  it("supervision.lua restarts an actor and then gives up", function()
    assert.equal(table.concat({
      "withdraw 30: 70 left", "withdraw 500: failed", "withdraw 10: 90 left", "withdraw 500: failed",
      "stopped: overdrawn", "withdraw 10: dead", "",
    }, "\n"), run_lua("supervision.lua"))
  end)

  it("two_nodes.lua asks and spawns across two processes #slow", function()
    local home = shell.run("mktemp -d"):match("[^\n]+") -- The nodes create their secret there.
    finally(function() shell.run("rm -r " .. shell.quote(home)) end)
    local a = applications.start("two_nodes.lua", { "a", "127.0.0.1:0" }, home)
    local address = a.pipe:read("*l"):match("^a is up at (.*)")
    local b = applications.start("two_nodes.lua", { "b", address }, home):finish()
    a:signal("TERM")
    suite.finish(a)
    assert.same({ 0, "hello, b, from a\n42 was worked out on a\n" }, { b.code, b.stdout })
  end)

  it("actors.c runs a C actor", function()
    assert.equal("1 + 2 + ... + 100 = 5050\n", run_built("examples/c/actors"))
  end)

  it("embed.c asks a Lua actor that asks a C actor", function()
    assert.equal('Lua says "12 squared is 144"\n', run_built("examples/c/embed"))
  end)
end)

describe("a C host", function()
  it("opens and closes a state 100 times, with no lost message and no leftover thread", function()
    assert.equal(("asked\ntold\n"):rep(100), run_built("lua/host"))
  end)
end)
