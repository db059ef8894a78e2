-- Each test exhausts a resource in its own process or lab, with a limit on the time and on that resource.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local PRELUDE = [[
  local function proc(name, pattern)
    local file = assert(io.open("/proc/self/" .. name))
    return tonumber(file:read("*a"):match(pattern)), file:close()
  end
  local pid = proc("stat", "%d+")
  local function limit(option) os.execute(("prlimit --pid %d %s"):format(pid, option)) end
  local function cap_memory(megabytes)
    limit(("--as=%.0f:"):format((proc("status", "VmSize:%s*(%d+)") + megabytes * 1024) * 1024))
  end
]]

local function run(source)
  return suite.run_script(PRELUDE .. source)
end

-- A sanitizer needs address space, threads and descriptors of its own.
local unsanitized = process.sanitized and pending or it

describe("with no more file descriptors #slow", function()
  local EXHAUST = [[
    limit("--nofile=64")
    local files = {}
    repeat
      local file = io.open("/dev/null")
      files[#files + 1] = file
    until not file
    local function attempt(f, ...)
      local said = {}
      while true do
        local ok, err = pcall(f, ...)
        if ok then return say("then it works") end
        if not said[tostring(err)] then say(err) end
        said[tostring(err)] = true
        table.remove(files):close()
      end
    end
  ]]

  local function assert_rejected_then_works(before, call)
    local rejections = assert(run(before .. EXHAUST .. "attempt(" .. call .. ")").stdout:match("^(.+)then it works\n$"))
    for line in rejections:gmatch("[^\n]+") do
      assert(line:find("file descriptor") or line:lower():find("too many open files"), line)
    end
  end

  local STARTED = 'local sys = require "moonstage.io" ms.spawn(actors.echo):ask() '

  unsanitized("the system does not start, and does once there are some", function()
    assert_rejected_then_works("", "ms.self")
  end)

  for what, call in pairs {
    ["a server"] = "sys.listen, 0", ["a file"] = 'sys.open, "/dev/null"', ["a child process"] = 'sys.run, { "true" }',
  } do
    unsanitized(what .. " is refused, and works once there are some", function()
      assert_rejected_then_works(STARTED, call)
    end)
  end

  unsanitized("a new VM starts, and its require of a new file names the cause", function()
    local result = run(STARTED .. EXHAUST .. [[
      local actor = ms.spawn { actors.test_actor, isolated = true }
      say(actor:ask("call", function() return select(2, pcall(require, "spec.fixtures.shapes")) end))
    ]])
    suite.assert_contains("cannot load module 'spec.fixtures.shapes': Too many open files", result.stdout)
  end)

  unsanitized("a join is refused, and works once there are some", function()
    assert_rejected_then_works(STARTED .. 'ms.configure { log_level = "off" } ms.cluster.status()',
      'ms.cluster.join, { listen = "127.0.0.1:0", secret = ("x"):rep(32) }')
  end)
end)

-- A thread's stack is larger than what the cap leaves. Unlike a cap on their number, this also binds root.
describe("with no more threads #slow", function()
  local NO_THREADS, THREADS = " cap_memory(3) ", ' limit("--as=unlimited:") '

  unsanitized("the system does not start, and does once there are some", function()
    local result = run(NO_THREADS .. "say(pcall(ms.self))" .. THREADS .. "say(ms.spawn(actors.echo):ask(1))")
    assert.matches("threads or file descriptors: resource temporarily unavailable\n1\n$", result.stdout)
  end)

  unsanitized("actors keep their messages until there is one, and the log says why they wait", function()
    local result = run('ms.subscribe("log")' .. NO_THREADS .. [[
      local answer = ms.spawn { actors.echo, isolated = true }:ask_async(1)
      ms.receive("log", 10)
    ]] .. THREADS .. "say(answer:await())")
    assert.equal("1\n", result.stdout)
    assert.equal(1, select(2, result.stderr:gsub("cannot start a thread for the isolated dispatcher", "")))
  end)

  for _, megabytes in ipairs { 3, 20 } do
    unsanitized(("I/O is refused within %d MB, and works once there are some"):format(megabytes), function()
      local result = run(([[
        local sys = require "moonstage.io"
        ms.self()
        cap_memory(%d)
        say(pcall(sys.stat, "/"))
      ]]):format(megabytes) .. THREADS .. 'say(sys.stat("/").type)')
      assert.matches("threads or file descriptors: resource temporarily unavailable\ndirectory\n$", result.stdout)
    end)
  end
end)

describe("an actor that allocates without bound #slow", function()
  local ALLOCATORS = {
    ["small tables"] = "while true do kept = { kept } end",
    ["one large table"] = "for i = 1, math.huge do kept[i] = i end",
    strings = 'local text = "x" while true do text = text .. text end',
    coroutines = "while true do kept = { kept, coroutine.create(print) } end",
  }
  local function script(configuration, allocator)
    return configuration .. ([[
      local allocator = ms.spawn(function()
        local kept = {}
        return { grow = function() %s end, size = function() return #kept end }
      end)
      local neighbour = ms.spawn { actors.counter, 0, near = allocator }
      for _ = 1, 2 do
        neighbour:tell("add", 1)
        say(actors.capture_error(allocator.ask_within, allocator, 60, "grow").message)
      end
      say(allocator:ask("size"), neighbour:ask("get"))
    ]]):format(allocator)
  end
  local RESTARTED_TWICE = "^" .. ("[^\n]*not enough memory: its VM has reached max_vm_bytes\n"):rep(2) .. "0\t2\n$"

  for name, allocator in pairs(ALLOCATORS) do
    it("fails at max_vm_bytes with " .. name .. ", restarts, and does not affect its neighbour", function()
      assert.matches(RESTARTED_TWICE, run(script("ms.configure { max_vm_bytes = 2 ^ 24 }", allocator)).stdout)
    end)
  end

  it("fails at max_heap_bytes when several grow together, and does not affect a small one", function()
    assert.equal(("not enough memory: the VMs together have reached max_heap_bytes\n"):rep(2) .. "1000\n", run([[
      ms.configure { max_heap_bytes = 2 ^ 26, max_vm_bytes = 2 ^ 28, log_level = "off" }
      local function allocator()
        local kept = {}
        return { grow = function(count)
          for i = 1, count do kept[i] = ("x"):rep(i % 2 == 0 and 100 or 2000) .. i end
          return #kept
        end }
      end
      local futures = {}
      for i = 1, 2 do futures[i] = ms.spawn { allocator, isolated = true }:ask_async("grow", 2 ^ 30) end
      for _, future in ipairs(futures) do say(actors.capture_error(future.await, future, 60).error) end
      say(ms.spawn { allocator, isolated = true }:ask("grow", 1000))
    ]]).stdout)
  end)

  unsanitized("is by default stopped well before the process has no memory left", function()
    assert.matches(RESTARTED_TWICE, run(script("cap_memory(700) ms.configure { threads = 1 }",
      ALLOCATORS.strings)).stdout)
  end)
end)

describe("endless spawning #slow", function()
  it("is rejected at max_actors, and works again once some have stopped", function()
    local result = run [[
      ms.configure { max_actors = 1000 }
      local function bomb()
        local ok, err = true, nil
        while ok do ok, err = pcall(ms.spawn, bomb) end
        ms.lookup("/user"):tell("refused", err)
        return {}
      end
      local root = ms.spawn(bomb)
      say(ms.receive("refused"))
      ms.watch(root)
      root:kill()
      ms.receive("terminated")
      say(ms.spawn(actors.echo):ask(1))
    ]]
    assert.matches("too many actors; see max_actors\n1\n$", result.stdout)
  end)

  it("in one parent-child chain also fails at max_actors, and the chain can be stopped", function()
    local result = run [[
      ms.configure { max_actors = 20000 }
      local script = ms.self()
      local function heir()
        local ok, err = pcall(ms.spawn, heir)
        if not ok then script:tell("refused", err, #ms.self():path() > 0) end
        return {}
      end
      ms.spawn(heir)
      say(ms.receive("refused"))
      say(ms.shutdown(60))
    ]]
    assert.matches("too many actors; see max_actors\ttrue\ntrue\n$", result.stdout)
  end)
end)

describe("endless recursion #slow", function()
  for name, recursion in pairs {
    ["a function"] = "return 1 + again()",
    pcall = "error(select(2, pcall(again)), 0)",
    ["a callback of gsub"] = 'return (("x"):gsub(".", again))',
    ["a metamethod"] = "return tostring(setmetatable({}, { __tostring = again })) .. 1",
    coroutines = "return 1 + coroutine.wrap(again)()",
    ["handlers of ms.receive"] = 'ms.self():tell("again") return 1 + ms.receive { again = again }',
  } do
    it("through " .. name .. " fails the handler with a stack overflow, and the actor continues", function()
      local result = run(([[
        ms.configure { max_vm_bytes = 2 ^ 29, log_level = "off" }
        local function again() %s end
        local actor = ms.spawn(actors.test_actor)
        say(actors.capture_error(actor.ask_within, actor, 60, "call", again).message:sub(-200), actor:ask("echo", 1))
      ]]):format(recursion))
      assert.matches("stack overflow.*\t1\n$", result.stdout)
    end)
  end
end)

describe("a node that never reads", function()
  labs.close_after_each()

  ---Floods "b", which is paused, and returns the outcome of the 1 MB messages.
  local function flood(configure, seconds_before)
    local lab = labs.new { patience = 600, configure = configure, setup = nodes.spawn_test_actors, one_vm = true }
    local test_actor = lab:on("a", nodes.find, "b:/user/test_actor")
    lab:pause("b")
    lab:run(seconds_before)
    return lab:on("a", function()
      local megabyte, seen = ("x"):rep(2 ^ 20), { backlog = 0 }
      for _ = 1, 40 do
        local ok, err = pcall(test_actor.tell, test_actor, "echo", megabyte)
        seen.refusal = seen.refusal or not ok and err.code
        for _, link in ipairs(ms.cluster.links()) do seen.backlog = math.max(seen.backlog, link.backlog / 2 ^ 20) end
      end
      ms.sleep(0)
      seen.dead_letters = ms.stats().dead_letters
      return seen
    end)
  end

  it("gets max_mailbox_bytes queued beyond the window of 4 MB, and then its senders get `full`", function()
    local seen = flood({ max_mailbox_bytes = 2 ^ 23 }, 0)
    assert.same({ "full", 0 }, { seen.refusal, seen.dead_letters })
    assert.near(8 + 4, seen.backlog, 1.1)
  end)

  it("suspends its senders at 16 MB once it is unreachable, and its removal makes dead letters of all", function()
    local seen = flood({}, 590)
    assert.is_false(seen.refusal)
    assert.near(16, seen.backlog, 1.1)
    assert.near(40, seen.dead_letters, 1)
  end)
end)
