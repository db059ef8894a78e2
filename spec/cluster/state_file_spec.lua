-- What real nodes do with their state files, and with seeds whose names do not resolve.
local labs = require "spec.support.labs"
local nodes = require "spec.support.nodes"
local process = require "spec.support.process"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

describe("the state file of a real node #slow", function()
  labs.close_after_each()
  local directory, port

  before_each(function()
    directory = shell.run("mktemp -d"):match("[^\n]+")
    port = tonumber(labs.new({ nodes = 1, real = true, join = false }):address("a"):match("%d+$"))
  end)
  after_each(function() shell.run("rm -r " .. shell.quote(directory)) end)

  ---Runs a node that is its own seed. Returns its log, and its singleton's token or its error.
  local function run_node(options, prefix)
    local script = directory .. "/node.lua"
    local file = assert(io.open(script, "w"))
    file:write(([[
      package.path, package.cpath = %q, %q
      local ms = require "moonstage"
      local ok, err = pcall(ms.cluster.join, { name = "a", listen = "127.0.0.1:%d", secret = ("x"):rep(16), %s })
      if not ok then return print(err) end
      local singleton = ms.cluster.singleton { function() return { get = ms.cluster.token } end, name = "solo" }
      print(("token %%.0f"):format(singleton:ask("get")))
    ]]):format(package.path, package.cpath, port, options or ""))
    file:close()
    return shell.run(("unset XDG_STATE_HOME; HOME=%s %s %s %s 2>&1"):format(shell.quote(directory), prefix or "",
      process.get_interpreter(), shell.quote(script)))
  end

  local function find_state_file()
    return shell.run(("ls %s/.local/state/moonstage/*"):format(shell.quote(directory))):match("^([^\n]+)\n$")
  end

  local it_if_time_can_be_faked = suite.it_if(process.can_fake_time)

  it_if_time_can_be_faked("keeps fencing tokens rising over a full restart with the wall clock set back", function()
    local first = tonumber(run_node():match("^token (%d+)\n$"))
    local second = tonumber(run_node("", "faketime -m --exclude-monotonic -f -1d"):match("^token (%d+)\n$"))
    assert.is_true(second > first)
  end)

  it("prevents a bootstrap if it is corrupt, until that is overridden, and is then replaced", function()
    run_node()
    local path = find_state_file()
    for _, contents in ipairs { "", "moonstage-members 1 cluster 1 token 1 left 0 count 2\nup 127.0.0.1:1 b\n" } do
      local file = assert(io.open(path, "w"))
      file:write(contents)
      file:close()
      local output = run_node("timeout = 1")
      suite.assert_contains("did not join", output)
      suite.assert_contains(path, output)
    end
    assert.matches("is corrupt.*token %d+", run_node("forget_members = true"))
    assert.matches("^token %d+\n$", run_node())
  end)

  it("is optional: a node that cannot use it logs one warning", function()
    local output = run_node(("state_directory = %q"):format(directory .. "/node.lua/state"))
    assert.matches("^[^\n]*node.lua/state/a[^\n]*not a directory[^\n]*state_directory[^\n]*\ntoken %d+\n$", output)
  end)

  it("makes a killed seed wait for a frozen member", function()
    local lab = labs.new { nodes = { "a" }, real = true }
    lab:start("b", { join = { seeds = lab.seeds } })
    lab:pause("b")
    lab:kill("a")
    lab:start("a", { join = { seeds = lab.seeds }, wait = false })
    lab:run(1)
    lab:await(function() return (lab:on("a", nodes.get_status).problem or ""):find("; b (", 1, true) end, 10)
    assert.equal("seeking", lab:on("a", nodes.get_status).state)
    lab:kill("b")
    labs.await_convergence(lab, { "a" })
  end)
end)

describe("a seed whose host name does not exist #slow", function()
  -- A private mount namespace resolves names from the hosts file alone, so no name server is asked.
  local function run_without_dns(command)
    return (shell.try_run("unshare -rm sh -c " .. shell.quote([[
      config=$(mktemp); trap 'rm $config' EXIT; echo hosts: files >$config
      mount --bind $config /etc/nsswitch.conf && ]] .. command)))
  end

  local it_if_supported = suite.it_if(run_without_dns("echo ok") == "ok\n")
  it_if_supported("counts as absent, so the other two of three bootstrap a cluster", function()
    local source = ([[
      package.path, package.cpath = %q, %q
      local Lab = require "moonstage.lab"
      local lab = Lab.new { nodes = { "a", "b" }, real = true, join = false }
      local seeds = { lab:address("a"), lab:address("b"), "missing-seed.invalid:7001" }
      for _, name in ipairs { "a", "b" } do
        lab:kill(name)
        lab:start(name, { join = { seeds = seeds }, wait = name == "b" })
      end
      print(lab:on("b", require("spec.support.nodes").describe_members))
      lab:close()]]):format(package.path, package.cpath)
    assert.equal("a b\n", run_without_dns(process.get_interpreter() .. " -e " .. shell.quote(source)))
  end)
end)
