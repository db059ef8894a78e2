-- The commands that start nodes and inspect a running cluster, tested against real processes.
local command = require "spec.support.command"
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local APP = [[
  local ms = require "moonstage"
  local function counter(n) return { add = function() n = n + 1 end, get = function() return n end } end
  local ids = ms.cluster.singleton { counter, 0, name = 'i"ds' }
  ms.spawn { function() return { ids = function() return ids:ask("get") end } end, name = "odd\155\27[2J" }
  ms.spawn { function() ms.every(0.005, "tick") return { tick = function() end } end, name = "busy" }
  local stuck = ms.spawn { function() ms.receive("never") end, name = "stuck" }
  for _ = 1, 25 do stuck:tell("ignored") end
  print(ms.cluster.status().address, table.concat(ms.cluster.status().roles, "+"))
  io.stdout:flush()
]]
local SECRET = "MOONSTAGE_SECRET=the-secret-of-this-spec"

describe("the command and a live cluster #slow", function()
  local workspace, a, b, address, environment

  local function run_on_cluster(arguments, input)
    return workspace:run(arguments, input, environment)
  end

  local function run_successfully(arguments, input)
    local result = run_on_cluster(arguments, input)
    assert.same({ "", 0 }, { result.stderr, result.code })
    return result.stdout
  end

  local function assert_failure(expected_message, result)
    assert.same({ 1, "" }, { result.code, result.stdout })
    assert.matches("^moonstage: [^\n]*\n$", result.stderr)
    assert.matches(expected_message, result.stderr)
  end

  setup(function()
    workspace = command.create_workspace()
    workspace:write("app.lua", APP)
    workspace:write("secret", "\239\187\191" .. SECRET:match("=(.*)") .. "\r\n\r\n")
    a = workspace:start("run --name a --roles db,web --secret-file secret --wait app.lua")
    address = a.first_line:match("%S+")
    environment = ("%s MOONSTAGE_SEEDS=%s"):format(SECRET, address)
    b = workspace:start("run --wait app.lua", environment .. " MOONSTAGE_NAME=b")
  end)
  teardown(function() workspace:remove() end)

  it("starts nodes from options or environment variables, and lists them without joining", function()
    assert.matches("\tdb%+web$", a.first_line)
    assert.matches("^NODE +ADDRESS +STATUS +ROLES\na +127[%d.:]+ +up +db,web +leader\nb +127[%d.:]+ +up\n$",
      run_successfully("members"))
    assert.matches('^%[{"address":"[%d.:]+","leader":true,"name":"a",.*"name":"b","reachable":true,"roles":%[%]',
      run_successfully("members --json"))
    assert.equal("2\n", run_successfully("attach a", "#ms.cluster.members()"))
  end)

  it("does not make a shell a member because of environment variables alone", function()
    assert.equal("nil\n", run_successfully("shell", "ms.cluster.node()"))
  end)

  it("explains a port in use, a wrong secret, a stopped seed and a misspelt node name", function()
    assert_failure("already in use; choose another port", run_on_cluster("run --name c --wait --listen " .. address))
    assert_failure("another secret", workspace:run("members", "",
      environment .. " MOONSTAGE_SECRET=some-other-long-secret"))
    assert_failure("there is no member 'x'; available: a, b", run_on_cluster("tree x"))
    local stopped_node = workspace:start("run --name gone --wait app.lua", SECRET)
    assert.equal("exit 0\n", stopped_node:finish("TERM"))
    assert_failure("no answer within 0.3 s from [%d.:]+ nothing listens there; check",
      run_on_cluster("members --timeout 0.3 --seeds " .. stopped_node.first_line:match("%S+")))
  end)

  it("accepts a multi-line secret with any line endings", function()
    workspace:write("unix", "the first line\nand the second\n")
    local node = workspace:start("run --name lines --secret-file unix --wait app.lua")
    assert.matches("\nlines ", workspace:run("members --seeds " .. node.first_line:match("%S+"), "",
      "MOONSTAGE_SECRET='\239\187\191the first line\r\nand the second\r'").stdout)
    node:finish("TERM")
  end)

  it("finishes a script's stop hooks on SIGINT and SIGTERM", function()
    workspace:write("hook.lua", [[
      local ms = require "moonstage"
      ms.spawn(function() ms.on_stop(function() ms.sleep(0.05) print("done") end) print("ready") return {} end)
      ms.sleep(1000)
    ]])
    assert.equal("done\nexit 130\n", workspace:start("run hook.lua"):finish("INT"))
    assert.equal("done\nexit 143\n", workspace:start("run hook.lua"):finish("TERM"))
  end)

  it("shows a node's actors, and escapes control characters in names", function()
    local tree = run_successfully("tree b")
    assert.matches("^b:/user .*odd\\x9B%%1B%[2J .*stuck  waiting %(mail%), mailbox 25\nb:/system", tree)
    assert.matches('^%[{"node":"a","tree":%[.*"name":"odd\\\\x9B%%1B%[2J".*{"node":"b"',
      run_successfully("tree --json"))
  end)

  it("prints metrics in the Prometheus format", function()
    local metrics = run_successfully("metrics")
    for line in metrics:gmatch("[^\n]+") do
      assert.truthy(line:find("^# [HT][EY][LP][PE] moonstage_[%l_]+ %S")
        or tonumber(line:match('^moonstage_[%l_]+{node=".*"} (%S+)$')), line)
    end
    for _, line in ipairs {
      'moonstage_up{node="b"} 1', 'moonstage_longest_mailbox_messages{node="a"} 25',
      'moonstage_link_connected{node="a",peer="b"} 1',
      'moonstage_service_shards{node="a",service="i\\"ds",kind="singleton"} 1',
    } do
      assert.matches("\n" .. line .. "\n", metrics, 1, true)
    end
    assert.not_matches("observer", metrics)
  end)

  it("reports a node that does not answer, and still shows the others", function()
    b:signal("STOP")
    finally(function() b:signal("CONT") end)
    local result = run_on_cluster("tree --timeout 1")
    assert.same({ 1, "moonstage: b: no answer in 1 s\n" }, { result.code, result.stderr })
    assert.matches("^a:/user", result.stdout)
  end)

  it("ranks actors in top, changes the sort order on a key press, and restores the terminal", function()
    assert.matches("ACTOR\n[^\n]*/user/busy\n.*\na → b ", run_successfully("top --interval 0.2"))
    local terminal = workspace:open_terminal("top --interval 0.2", environment)
    terminal:wait_for("ACTOR\n[^\n]*/user/busy\n")
    terminal:press("m")
    terminal:wait_for("ACTOR\n +0 +25 +0 +waiting +a:/user/stuck\n")
    terminal:press("q")
    assert.not_matches("ACTOR", terminal:wait_for("exit 0, restored"))
  end)

  local it_if_interruptible = suite.it_if(process.can_interrupt)

  it_if_interruptible("attaches a prompt that keeps its variables after Ctrl-C, and cleans up on detaching", function()
    local terminal = workspace:open_terminal("attach b", environment)
    terminal:enter("local busy = ms.lookup('/user/busy') print(ms.cluster.node() .. '\\27')", "\nb\\x1B\nb>$")
    terminal:enter("print('spin' .. 'ning') while true do end", "spinning$")
    terminal:press("C-c")
    terminal:wait_for("interrupted\nb>$")
    terminal:type("bus\t:pa\t()\r")
    terminal:wait_for('"/user/busy"\nb>$')
    terminal:press("C-d")
    terminal:wait_for("exit 0, restored")
    assert.matches("─ remote [^\n]*\n[├└]", run_successfully("tree b"))
  end)

  it("does not let os.exit at an attached prompt end the node", function()
    local result = run_on_cluster("attach b",
      "os.exit()\nms.spawn(function() return { now = function() return os.time() end } end):ask('now') > 0")
    assert.matches("^error: os.exit would end the node", result.stderr)
    assert.equal("true\n", result.stdout)
  end)

  it("makes a node leave: its singleton moves and its process keeps running", function()
    assert.equal("a has left\n", run_successfully("leave a"))
    environment = ("%s MOONSTAGE_SEEDS=%s"):format(SECRET, b.first_line:match("%S+"))
    assert.equal("0  1\n", run_successfully("attach b",
      "ms.lookup('/user/odd\\155%1B[2J'):ask('ids'), #ms.cluster.members()"))
    assert.equal("exit 0\n", a:finish("TERM"))
  end)
end)
