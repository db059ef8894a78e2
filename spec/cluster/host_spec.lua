-- The host resources that a real node uses: the user's secret file and the wall clock.
local labs = require "spec.support.labs"
local process = require "spec.support.process"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

describe("a node on a machine #slow", function()
  local home

  before_each(function() home = shell.run("mktemp -d"):match("[^\n]+") end)
  after_each(function() shell.run("rm -r " .. shell.quote(home)) end)

  ---Runs a script that has `ms`, `Lab` and `nodes`, in a home directory of its own.
  local function run(source, prefix)
    local file = assert(io.open(home .. "/script.lua", "w"))
    file:write(("package.path, package.cpath = %q, %q\n"):format(package.path, package.cpath),
      'local ms, Lab, nodes = require "moonstage", require "moonstage.lab", require "spec.support.nodes"\n', source)
    file:close()
    return shell.run(("HOME=%s %s %s %s"):format(shell.quote(home), prefix or "", process.get_interpreter(),
      shell.quote(home .. "/script.lua")))
  end

  it("makes a private secret file for loopback, which the user's other nodes share", function()
    assert.equal("a b\n", run [[
      local lab = Lab.new { nodes = 2, real = true, join = false }
      local seeds = { lab:address("a"), lab:address("b") }
      for i, name in ipairs { "a", "b" } do
        lab:on(name, function() ms.cluster.join { name = name, listen = seeds[i], seeds = seeds, wait = i == 2 } end)
      end
      print(lab:on("b", nodes.describe_members))]])
    assert.matches("^%-rw%-%-%-%-%-%-%-", shell.run("ls -l " .. shell.quote(home .. "/.moonstage-secret")))
  end)

  it("rejects a secret file that others can read", function()
    local path = shell.quote(home .. "/.moonstage-secret")
    shell.run(("echo 0123456789abcdef0123 >%s; chmod 644 %s"):format(path, path))
    suite.assert_contains("chmod 600", run "print(pcall(ms.cluster.join))")
  end)

  local it_if_time_can_be_faked = suite.it_if(process.can_fake_time)

  it_if_time_can_be_faked("keeps its timers and heartbeats when the wall clock jumps an hour each way", function()
    local output = run(([[
      local function set_clock(offset)
        local file = assert(io.open(os.getenv("HOME") .. "/offset.new", "w"))
        file:write(offset)
        file:close()
        assert(os.rename(os.getenv("HOME") .. "/offset.new", os.getenv("HOME") .. "/offset"))
      end
      set_clock("+0")
      local lab = Lab.new { nodes = 2, real = true, patience = %g, setup = nodes.spawn_test_actors }
      local start = lab:on("a", os.time)
      for _, offset in ipairs { "-3600", "+3600" } do
        local ticks, seconds = lab:on("a", function()
          local started_at, timer = ms.now(), ms.every(0.1, "tick")
          local answer = nodes.find("b:/user/test_actor"):ask_async("sleep", 1, "awake")
          set_clock(offset)
          assert(answer:await() == "awake")
          local count = #require("spec.support.actors").drain()
          timer:cancel()
          return count, ms.now() - started_at
        end)
        assert(seconds >= 1 and ticks >= 1 and ticks <= seconds / 0.1 + 1, ticks .. " ticks in " .. seconds)
        print(math.floor((lab:on("b", os.time) - start) / 3600 + 0.5))
      end
      for _, event in ipairs(lab:events()) do assert(event.kind ~= "member_unreachable", event.text) end
    ]]):format(labs.FAILURE_TIMEOUT),
      -- The wrapper's own offset would override the file.
      "FAKETIME_TIMESTAMP_FILE=" .. shell.quote(home .. "/offset") .. " FAKETIME_NO_CACHE=1 "
        .. "faketime -m --exclude-monotonic -f +0 env -u FAKETIME")
    assert.equal("-1\n1\n", output)
  end)
end)
