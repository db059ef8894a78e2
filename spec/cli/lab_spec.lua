-- The prompt of `moonstage lab`: its commands, topology files and saved sessions.
local command = require "spec.support.command"
local shell = require "spec.support.shell"

local IDS = "function ids() local n = 0 return { next = function() n = n + 1 return n end } end\n"
local TOPOLOGY = [[
  function greeter(word) return { greet = function() return word .. " %s" end } end
  return {
    nodes = { "a", { name = "b", roles = { "db" } }, "c" },
    links = { { "a", "b", delay = 0.25 } },
    actors = { { greeter, "hello", name = "door", on = "db" } },
    singletons = { { greeter, "hi", name = "one", role = "db" } },
  }
]]

describe("moonstage lab #slow", function()
  local workspace
  before_each(function() workspace = command.create_workspace() end)
  after_each(function() workspace:remove() end)

  local function run_successfully(arguments, input)
    local result = workspace:run(arguments, input)
    assert.same({ "", 0 }, { result.stderr, result.code })
    return result.stdout
  end

  -- The patterns must match in this order.
  local function assert_output(output, ...)
    assert.matches(table.concat({ ... }, ".*"), output)
  end

  it("summarises a partition and the move of a singleton in a few lines", function()
    local output = run_successfully("lab 4", IDS .. "singleton ids\npartition a\nrun\nmembers\nwhere\nheal\nrun")
    assert_output(output, "singleton ids runs on a\n", "s  partition: a | b,c,d\n", "b,c,d lost contact with a",
      "b,c,d removed a", "singleton ids moved a → b\n", "\na +%S+ +seeking\nb +%S+ +up +b,c,d +leader\n",
      "\nids +singleton +b\n", "all links are healed\n", "a is up\n$")
    assert.not_matches("a removed", output)
    assert.not_matches("c leads", run_successfully("lab", "partition c\nrun"))
  end)

  it("keeps each node's variables, and copies the lab's variables to it", function()
    assert.equal('"b"  12\na  nil\nb  12\nc  nil\nnil  3\n', run_successfully("lab", [[
      local function triple(n) return 3 * n end
      on b
      local mine = triple(4)
      ms.cluster.node(), mine
      on all mine
      lab
      mine, #lab:nodes()
    ]]))
  end)

  it("deploys a redefined behaviour again, also to nodes that were paused or start later", function()
    assert_output(run_successfully("lab", [[
      function cell(first, second) return { get = function() return "old", first, second end } end
      deploy cell(1, "x")
      function shard(id, n) return { get = function() return "old", id, n end } end
      sharded shard(7)
      on a cell:ask("get")
      on a shard:ask("k", "get")
      pause c
      function cell(first) return { get = function() return "new", first end } end
      function shard(id, n) return { get = function() return "new", id, n end } end
      deploy cell
      deploy shard
      resume c
      start d
      on c,d cell:ask("get")
      on a shard:ask("k", "get")
    ]]), '\n"old"  1  "x"\n"old"  "k"  7\n', '\nc  "new"  1\nd  "new"  1\n', '"new"  "k"  7\n')
  end)

  it("traces the user's messages until tracing is turned off, and counts those above the rate limit", function()
    local output = run_successfully("lab", IDS .. [[
      deploy ids on b
      trace
      on a ms.lookup("b:/user/ids"):ask("next", { x = "\27" })
      on b for _ = 1, 200 do ids:tell("next") end
      run 2
      trace off
      on b ids:ask("next", "unseen")
    ]])
    assert_output(output, 's  b:/user/ids ← ask "next", { x = "\\x1[bB]" }\n1\n', "b: 151 more messages", "\n202\n$")
    assert.not_matches("unseen", output)
  end)

  it("runs a topology file, and replays a saved session exactly, after the file was deleted", function()
    workspace:write("shop.lua", TOPOLOGY:format("there"))
    local session = [==[
      on a local t = ms.now() return ms.lookup("b:/user/door"):ask("greet"), ms.now() - t >= 0.5, math.random(1e9)
      local f = io.open("shop.lua", "w") f:write(([[
      ]==] .. TOPOLOGY .. [==[
      ]]):format("again")) f:close()
      reload
      on b door:ask("greet"), one:ask("greet")
      kill b
      run
      save replay.lua
    ]==]
    local first_output = run_successfully("lab shop.lua --seed 42", session)
    assert_output(first_output, '"hello there"  true  %d+\n', '"hello again"  "hi again"\n', "a,c removed b")
    assert.not_equal(first_output:match("true  %d+"),
      run_successfully("lab shop.lua --seed 43", session):match("true  %d+"))
    workspace:write("shop.lua", TOPOLOGY:format("there"))
    run_successfully("lab shop.lua --seed 42", session)
    os.remove(workspace.path .. "/shop.lua")
    local replayed = run_successfully("run replay.lua")
    assert.equal(first_output:gsub("wrote .*", ""),
      (replayed:gsub("\nlab [%d.]+s>[^\n]*", ""):gsub("\n%.%.%.+ [^\n]*", "")))
    assert.equal(replayed .. '"ended"\n', run_successfully("lab replay.lua", "lab:nodes()[2].state"))
  end)

  it("reads a topology and a saved session with a byte order mark and CRLF", function()
    local function add_bom_and_crlf(source) return "\239\187\191" .. source:gsub("\r?\n", "\r\n") .. "\r\n" end
    workspace:write("clean.lua", TOPOLOGY:format("there"))
    workspace:write("saved.lua", add_bom_and_crlf("#!/usr/bin/env moonstage\n" .. TOPOLOGY:format("there")))
    local session = 'on b door:ask("greet")\nsave'
    assert.equal(run_successfully("lab clean.lua", session), run_successfully("lab saved.lua", session))
    workspace:write("session.lua", add_bom_and_crlf(workspace:read("session.lua")))
    assert_output(run_successfully("lab session.lua", "save"), '"hello there"\n', "wrote session.lua")
  end)

  it("replays math.random and the order of pairs at the prompt, and does not save a typo", function()
    local first_output = workspace:run("lab --seed 5", [[
      t, order = {}, {} for i = 1, 30 do t["key" .. i] = i end
      kil a
      for _, i in pairs(t) do order[#order + 1] = i end
      table.concat(order, " "), math.random(1e9), lab:on("a", function() return pairs(t)(t) end)
      save
    ]]).stdout:match("[^\n]+")
    assert.matches('^"1 10 11 [%d ]+"  %d+  "key1"  1$', first_output)
    assert.matches(first_output, run_successfully("run session.lua"), 1, true)
  end)

  it("accepts variant spellings of operands, and prints the result of each command", function()
    local result = workspace:run("lab", IDS .. table.concat({
      "slow a b 200 ms 5 %", "heal all", "run 1 s", "pause all", "resume all", "singleton ids", "deploy ids",
      "function bad() error('oops') end", "deploy bad on b", "help kill", "=lab",
    }, "\n"))
    assert.equal(0, result.code)
    assert_output(result.stdout, "200 ms, 5%% loss", "healed", "c is paused", "c is resumed",
      "ids restarts with the new code",
      "/user/bad has already ended on b\n  kill NODE[^\n]*\n<simulated lab of 3 nodes>\n$")
  end)

  describe("files from the first release", function()
    local DIRECTORY = shell.quote(command.ROOT .. "/spec/fixtures/lab_v1")
    local INITIAL_OUTPUT = "/user/door runs on b\n.*link a ↔ b: 250 ms\n.*singleton one runs on b.*s> run 1\n"

    it("opens a topology", function()
      assert_output(run_successfully("lab " .. DIRECTORY .. "/topology.lua", 'on b door:ask("greet")'),
        INITIAL_OUTPUT, '"hello there"\n$')
    end)

    it("replays a saved session, and continues it at the prompt", function()
      local replayed = run_successfully("run " .. DIRECTORY .. "/session.lua")
      assert_output(replayed, INITIAL_OUTPUT, '\n"hello there"  "hi there"\n', '\n"k"  11\n', "singleton ids runs on a",
        "s> reload\n +one restarts", "b,c removed a", "singleton ids moved a → b", "\n1  2\n$")
      assert.equal(replayed .. "42\n", run_successfully("lab " .. DIRECTORY .. "/session.lua", "lab.seed"))
    end)
  end)

  it("runs the example topology", function()
    assert_output(run_successfully("lab " .. shell.quote(command.ROOT .. "/examples/topology.lua"), "run 2\nwhere"),
      "shopper runs on web1,web2", "\ncarts +sharded +a +%d+ +[1-9]", "\norders +singleton +a\n")
  end)

  it("reports each invalid entry in one line, and continues", function()
    workspace:write("mine.lua", "return 1")
    local result = workspace:run("lab", IDS .. table.concat({
      "kil a", "kill z", "kill", "run soon", "slow a b 200", "partition a b c", "deploy nothing", "deploy ids on db",
      "singleton ids", "ids:ask('next')", "sharded ids", "pause c", "on c",
      "save mine.lua", "report mine.lua", "reload",
      "wait 5", "kill A", 'kill("a")', "start a", "function leaky() x = 1 end", "deploy leaky",
      "on b ms.receive()",
    }, "\n"))
    assert.equal(1, result.code)
    assert.equal("error: " .. table.concat({
      "unknown command 'kil'; did you mean 'kill'?",
      "there is no node 'z'; available: a, b, c",
      "usage: kill NODE...",
      "'soon' is not a time such as 10, 200ms or 5m",
      "the delay needs a unit: 200ms or 200s",
      "a partition needs two groups; separate them with |, as in: partition a | b c",
      "there is no function 'nothing'; define it first: function nothing() return { ... } end",
      "no node has the name or role 'db'",
      "ids is a ref only on the nodes; prefix the entry with 'on a'",
      "'ids' is already deployed with the kind 'singleton'",
      "c is paused; 'resume c' resumes it",
      "mine.lua exists and is a different kind of file; choose another name",
      "mine.lua exists and is a different kind of file; choose another name",
      "this lab has no topology file; use 'deploy' for a function defined at the prompt",
      "unknown command 'wait'; 'help' lists the commands",
      "there is no node 'A'; did you mean 'a'?",
      "kill is a command, not a function; usage: kill NODE...",
      "node 'a' is running; see 'restart'",
      "the behaviour assigns to the global 'x'; actors share no globals, so make it a local or keep it in the "
        .. "actor's state",
      "b is still busy with an entry; 'run' gives it more time, and 'restart b' aborts it",
    }, "\nerror: ") .. "\n", result.stderr)
    assert.equal("return 1", workspace:read("mine.lua"))
  end)

  for source, expected_message in pairs {
    ["return { node = 3 }"] = "unknown field 'node'; did you mean 'nodes'?",
    ["nodes = 3"] = "must return a table",
    ["return { actors = { print, name = 'x' } }"] = "actors must be a list",
    ["return { links = { { 'a', 'z' } } }"] = 'links: there is no node "z"',
    ["return { actors = { { print, name = 'x', mailbx = 1 } } }"] = "did you mean 'mailbox'?",
  } do
    it("rejects the topology " .. source, function()
      workspace:write("bad.lua", source)
      local result = workspace:run("lab bad.lua")
      assert.equal(1, result.code)
      assert.matches("^moonstage: bad.lua[^\n]*\n$", result.stderr)
      assert.matches(expected_message, result.stderr, 1, true)
    end)
  end

  it("completes commands and nodes in a terminal, and saves an interrupted run as the elapsed time", function()
    local terminal = workspace:open_terminal("lab")
    terminal:enter("start worker", "worker is up\nlab [%d.]+s>$")
    terminal:type("kil\t wo\t\r")
    terminal:wait_for("worker is killed\nSimulated time is paused[^\n]*\nlab [%d.]+s>$")
    terminal:enter("run 100000h", "removed worker")
    terminal:press("C-c")
    local interrupt_time = terminal:wait_for("interrupted\nlab [%d.]+s>$"):match("([%d.]+)s>$")
    terminal:enter("on b", "\nb [%d.]+s>$")
    terminal:enter("save", "replays it\nb [%d.]+s>$")
    terminal:press("C-d")
    terminal:wait_for("exit 0, restored")
    assert.matches("\nlab " .. interrupt_time .. "s> on b\n$", run_successfully("run session.lua"))
  end)

  it("prints events of real nodes during editing, and terminates the nodes on exit", function()
    local terminal = workspace:open_terminal("lab --real --patience 2")
    terminal:enter([[on b _ = ms.spawn(function() repeat ms.sleep(0.01) until io.open("go") print("from b") end)]],
      "%)\nlab>$")
    local pid = terminal:enter("lab:nodes()[2].pid", "\n%d+\nlab>$"):match("(%d+)\nlab>$")
    terminal:enter("kill a", "a is killed\nlab>$")
    terminal:type("'half a")
    terminal:wait_for("b,c removed a[^\n]*\nlab> 'half a$")
    workspace:write("go", "")
    terminal:wait_for("\nfrom b\nlab> 'half a$")
    terminal:press("C-c")
    terminal:wait_for("%^C\nlab>$")
    terminal:enter("on b #ms.cluster.members()", "\n2\nlab>$")
    terminal:press("C-d")
    terminal:wait_for("exit 0, restored")
    assert.not_equal(0, select(2, shell.try_run("kill -0 " .. pid)))
  end)
end)
