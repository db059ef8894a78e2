-- Argument parsing, `moonstage run`, and `moonstage shell` with piped input.
local command = require "spec.support.command"
local ms = require "moonstage"
local suite = require "spec.support.suite"

describe("the moonstage command #slow", function()
  local workspace
  setup(function() workspace = command.create_workspace() end)
  teardown(function() workspace:remove() end)

  it("prints its version, and help for every command that it lists", function()
    assert.matches("moonstage " .. ms.version, workspace:run("--version").stdout, 1, true)
    local count = 0
    for name in workspace:run("--help").stdout:gmatch("\n  (%l+)  ") do
      local help = workspace:run(name .. " --help")
      assert.equal(0, help.code)
      assert.matches("^Usage: moonstage " .. name .. " .*Options:", help.stdout)
      count = count + 1
    end
    assert.equal(9, count)
  end)

  for arguments, expected_message in pairs {
    ["rnu"] = "did you mean 'run'?",
    ["app.lua"] = "use 'moonstage run app.lua'",
    ["run"] = "no script specified",
    ["run --nmae a app.lua"] = "did you mean '--name'?",
    ["run --name"] = "--name needs a value",
    ["run --wait=yes"] = "--wait takes no value",
    ["run --secret=hunter2 app.lua"] = "use --secret-file or MOONSTAGE_SECRET",
    ["run --timeout soon app.lua"] = "--timeout must be a time",
    ["shell --log-level wran"] = "--log-level must be debug, info, warn, error or off",
    ["shell extra"] = "unexpected 'extra'",
    ["members"] = "--seeds HOST:PORT",
    ["members 127.0.0.1:1"] = "pass addresses as --seeds",
    ["run --name '' app.lua"] = "--name needs a value",
    ["lab 501"] = "a lab has 1 to 500 nodes",
    ["attach"] = "usage: moonstage attach [options] NODE",
    ["lab --real --seed 3"] = "--seed is for a simulation",
  } do
    it(("rejects '%s' with a one-line message and exit code 2"):format(arguments), function()
      local result = workspace:run(arguments)
      assert.same({ 2, "" }, { result.code, result.stdout })
      assert.matches("^moonstage: [^\n]*\n$", result.stderr)
      assert.matches(expected_message, result.stderr, 1, true)
      assert.not_matches("hunter2", result.stderr)
    end)
  end

  it("accepts variant spellings of options", function()
    local arguments = require "moonstage.cli.arguments"
    local options, operands = arguments.parse("run", require "moonstage.cli.commands.run", {
      "--Seeds", "a:1,", "b:2", "--seeds=c:3;d:4", "--log_level", "WARN", "--timeout", "2 Min", "--name", "a\r",
      "--secret-file=~/secret", "app.lua", "--wait",
    })
    assert.same({ "app.lua", "--wait" }, operands)
    assert.same({ { "a:1", "b:2", "c:3", "d:4" }, "warn", 120, "a", os.getenv("HOME") .. "/secret" },
      { options.seeds, options.log_level, options.timeout, options.name, options.secret_file })
  end)

  it("rejects a file that is saved as UTF-16", function()
    workspace:write("wide", "\255\254" .. ("return {} -- and so on"):gsub(".", "%0\0"))
    for _, arguments in ipairs { "run wide", "lab wide", "run --name a --secret-file wide --wait" } do
      assert.matches("^moonstage: the [%a ]+ wide is saved as UTF%-16; save it as UTF%-8\n$",
        workspace:run(arguments).stderr)
    end
  end)

  describe("run", function()
    it("passes the arguments, finds modules in the script's directory, and lets the actors finish", function()
      os.execute("mkdir " .. workspace.path .. "/app")
      workspace:write("app/greeting.lua", "return { say = function(...) print('hello', ...) end }")
      workspace:write("app/main.lua", [[
        local ms, greeting = require "moonstage", require "greeting"
        print(arg[0], #arg, ...)
        ms.spawn(function(name) ms.sleep(0.02) greeting.say(name) end, arg[2])
      ]])
      assert.same({ stdout = "app/main.lua\t2\t--name\tAda\nhello\tAda\n", stderr = "", code = 0 },
        workspace:run("run app/main.lua --name Ada"))
    end)

    it("lets the script configure the system and set the exit code", function()
      assert.equal(7, workspace:run("run -", "require('moonstage').configure { threads = 1 } os.exit(7)").code)
    end)

    it("shows an error with the script's stack frames, and omits its own", function()
      workspace:write("bad.lua", "local function inner() error('no\\27[2J') end\ninner()")
      assert.same({ stdout = "", code = 1,
        stderr = "moonstage: bad.lua:1: no\\x1B[2J\n  at bad.lua:1 in inner\n  at bad.lua:2\n" },
        workspace:run("run bad.lua"))
    end)

    it("names a script or a secret file that is missing", function()
      assert.matches("^moonstage: cannot read the script none.lua[^\n]*\n$", workspace:run("run none.lua").stderr)
      assert.same({ stdout = "", code = 1,
        stderr = "moonstage: cannot read the secret file none: No such file or directory\n" },
        workspace:run("run --name a --secret-file none --wait"))
    end)
  end)

  describe("shell, with piped input", function()
    local function run_successfully(input)
      local result = workspace:run("shell", input)
      assert.same({ "", 0 }, { result.stderr, result.code })
      return result.stdout
    end

    it("preserves locals as real locals, which functions share and actors may assign to", function()
      assert.equal("2\n3  2\n10  2\n11\n", run_successfully([[
        local n = 0
        local function bump() n = n + 1 end
        bump() bump()
        n
        local counter = ms.spawn(function()
          return { next = function() n = n + 1 return n end }
        end)
        counter:ask("next"), n
        local read = function() return n end
        local n = 10
        n, read()
        _ + 1
      ]]))
    end)

    it("reads a file that has a byte order mark and CRLF", function()
      assert.equal('"a\\nb"\n', run_successfully("\239\187\191x = [[a\r\nb]]\r\n\r\nx\r\n"))
    end)

    it("keeps more locals than one function may have", function()
      local lines = {}
      for i = 1, 300 do lines[i] = ("local v%d = %d"):format(i, i) end
      assert.equal("301\n", run_successfully(table.concat(lines, "\n") .. "\nv1 + v300"))
    end)

    suite.it_if(not jit)("keeps a constant", function()
      assert.equal("6\n", run_successfully("local k <const> = 5\nk + 1"))
    end)

    it("prints tables, cycles, refs and any bytes readably", function()
      assert.equal('{ 1, "é\\n\\x1B\\xFF", a = { b = true }, ["end"] = 2, own = <cycle> }\n<actor /user/x>\n',
        run_successfully([[
        t = { 1, "é\n\27\255", ["end"] = 2, a = { b = true } }; t.own = t
        t
        ms.spawn { function() return {} end, name = "x" }
      ]]))
    end)

    it("truncates a very large value", function()
      local output = run_successfully([[
        t = {} for _ = 1, 8 do local wider = {} for i = 1, 200 do wider[i] = t end t = wider end
        t
      ]])
      assert.matches("%.%.%. %d+ more", output)
      assert.is_true(#output < 100000)
    end)

    it("allows a variable with a command's name, and truncates a wide tree", function()
      local output = run_successfully([[
        tree = 4
        =tree
        for i = 1, 100 do ms.spawn { function() return {} end, name = "w" .. i } end
        tree
      ]])
      assert.matches("^4\n/user .*├─ w12 .*└─ %.%.%. 88 more\n", output)
    end)

    it("continues after errors, and then exits with 1", function()
      assert.same({
        stdout = "1\n", code = 1,
        stderr = "error: boom\nerror: { code = 5 }\nerror: unknown command 'hlep'; did you mean 'help'?\n",
      }, workspace:run("shell", "error('boom')\nerror { code = 5 }\nhlep me\n1"))
      assert.matches("'end' expected", workspace:run("shell", "if true then").stderr)
    end)
  end)
end)
