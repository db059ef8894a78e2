-- Each test measures the resident memory of a process of its own.
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local PRELUDE = [[
  local MEGABYTE = 2 ^ 20
  local function read_megabytes(field)
    local file = assert(io.open("/proc/self/status"))
    local kilobytes = tonumber(file:read("*a"):match(field .. ":%s*(%d+)"))
    file:close()
    return kilobytes / 1024
  end
  local function make_strings(count, size)
    local strings = {}
    for i = 1, count do strings[i] = ("x"):rep(size - 8) .. (10000000 + i) end
    return strings
  end
  local function spawn_runner(options)
    options = options or {}
    options[1] = function()
      local state = {}
      return { run = function(job, ...) return job(state, ...) end }
    end
    local runner = ms.spawn(options)
    runner:ask_within(60, "run", function() end)
    return runner
  end
  -- Checks that a burst took `min_growth` megabytes, and waits until two thirds of them are returned.
  local function wait_for_release(baseline, min_growth)
    local growth, deadline = read_megabytes("VmHWM") - baseline, ms.now() + 60
    assert(growth > min_growth, ("the burst took only %.1f MB"):format(growth))
    while read_megabytes("VmRSS") - baseline > growth / 3 do
      assert(ms.now() < deadline, ("%.1f of %.1f MB remain"):format(read_megabytes("VmRSS") - baseline, growth))
      ms.sleep(0.05)
    end
  end
]]

-- A sanitizer keeps freed memory.
local function check_script(name, source)
  suite.it_if(not process.sanitized)(name, function()
    local child = suite.start(PRELUDE .. source .. " say('passed')", { seconds = 120 })
    assert.equal("passed\n", suite.finish(child).stdout)
  end)
end

describe("the heap limits #slow", function()
  check_script("do not count the garbage of idle VMs against a job", [[
    ms.configure { threads = 1, max_heap_bytes = 48 * MEGABYTE }
    for _ = 1, 8 do
      local runner = spawn_runner()
      runner:ask_within(60, "run", function(state) state.strings = make_strings(30000, 500) end)
      runner:ask_within(60, "run", function(state) state.strings = nil end)
    end
  ]])

  check_script("bound resident memory while the size of the blocks changes", [[
    ms.configure { threads = 1, max_vm_bytes = 32 * MEGABYTE }
    local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
    for _, size in ipairs { 100, 200, 400, 700, 900, 3000, 20000, 300000, 150, 2000000 } do
      runner:ask_within(60, "run", function(state)
        -- The survivors leave no chunk empty.
        local strings = make_strings(math.floor(9 * MEGABYTE / (size + 50)), size)
        for i = 100, #strings, 100 do state[#state + 1] = strings[i] end
      end)
    end
    assert(read_megabytes("VmHWM") - baseline < 32 + 6, read_megabytes("VmHWM") - baseline)
  ]])

  check_script("count the holes that fragmentation leaves", [[
    ms.configure { threads = 1, max_vm_bytes = 24 * MEGABYTE, log_level = "off" }
    local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
    local problem = actors.capture_error(runner.ask_within, runner, 60, "run", function(state)
      for size = 100, math.huge, 200 do
        local strings = make_strings(math.floor(8 * MEGABYTE / size), size)
        for i = 1, #strings, 3 do state[#state + 1] = strings[i] end
        strings = nil
        collectgarbage()
      end
    end)
    assert(problem.message:find("max_vm_bytes"), problem.message)
    assert(read_megabytes("VmHWM") - baseline < 24 + 6, read_megabytes("VmHWM") - baseline)
  ]])

  check_script("bound many small VMs together", [[
    ms.configure { max_heap_bytes = 16 * MEGABYTE, log_level = "off" }
    local baseline, failure_count = read_megabytes("VmRSS"), 0
    for _ = 1, 20 do
      local ok = pcall(function()
        spawn_runner { isolated = true }:ask_within(60, "run", function(state) state[1] = make_strings(1200, 2000) end)
      end)
      if not ok then failure_count = failure_count + 1 end
    end
    assert(failure_count > 0 and failure_count < 20, failure_count)
    assert(read_megabytes("VmRSS") - baseline < 16 + 8 + 12, read_megabytes("VmRSS") - baseline)
  ]])
end)

describe("memory returns to the OS #slow", function()
  check_script("after a burst of Lua objects, while the VM still handles messages", [[
    local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
    runner:ask_within(60, "run", function(state)
      state.blocks = { make_strings(100000, 100), make_strings(2000, 5000), make_strings(10, 1000000) }
      ms.every(0.02, "run", function() end)
    end)
    runner:ask("run", function(state) state.blocks = nil end)
    wait_for_release(baseline, 25)
  ]])

  check_script("after a burst of actors, whose stale refs stay dead when the records are reused", [[
    ms.configure { threads = 1 }
    local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
    local function spawn_children(state)
      state.parent = ms.spawn { function()
        local sample = {}
        for i = 1, 100000 do
          local child = ms.spawn { actors.echo, near = ms.self() }
          if i % 1000 == 0 then sample[#sample + 1] = child end
        end
        return { get_sample = function() return sample end }
      end, near = ms.self() }
      return state.parent:ask_within(60, "get_sample")
    end
    local stale = runner:ask_within(60, "run", spawn_children)
    runner:ask("run", function(state) state.parent:stop(60) end)
    wait_for_release(baseline, 20)
    for i, child in ipairs(runner:ask_within(60, "run", spawn_children)) do
      assert(child:ask_within(60, i) == i and ms.stats(child).mailbox == 0 and not ms.stats(stale[i]))
    end
  ]])

  check_script("after a burst of timers, whose stale handles cancel nothing", [[
    local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
    runner:ask_within(60, "run", function(state)
      local timers = {}
      for i = 1, 200000 do timers[i] = ms.after(1000, "never") end
      for _, timer in ipairs(timers) do timer:cancel() end
      state.stale = timers[5000]
    end)
    wait_for_release(baseline, 20)
    runner:ask_within(60, "run", function(state)
      local timers = {}
      for i = 1, 200000 do timers[i] = ms.after(1000, "never") end
      assert(not state.stale:cancel())
      for _, timer in ipairs(timers) do assert(timer:cancel()) end
    end)
  ]])

  check_script("after a burst of generated functions", [[
    local sender, receiver = spawn_runner(), spawn_runner()
    local baseline = read_megabytes("VmRSS")
    sender:ask_within(60, "run", function()
      local padding = ("x"):rep(8000)
      for i = 1, 2000 do
        receiver:ask_within(60, "run", function(state, generated)
          state[#state + 1] = generated
        end, assert(load(("return '%s%d'"):format(padding, i), "=generated")))
      end
    end)
    receiver:ask("run", function(state)
      assert(state[2000]():sub(-5) == "x2000")
      for i = #state, 1, -1 do state[i] = nil end
    end)
    wait_for_release(baseline, 15)
  ]])

  for _, size in ipairs { 30, 1500, 50000 } do
    check_script(("after a burst of messages of %d bytes"):format(size), ("local size = %d"):format(size) .. [[
      local runner, baseline = spawn_runner(), read_megabytes("VmRSS")
      runner:ask_within(60, "run", function()
        local text, count = ("x"):rep(size), math.floor(32 * MEGABYTE / (size + 100))
        for _ = 1, count do ms.self():tell("text", text) end
        for _ = 1, count do ms.receive("text") end
      end)
      wait_for_release(baseline, 20)
    ]])
  end
end)

describe("a LuaJIT that refuses a custom allocator #slow", function()
  suite.it_if(rawget(_G, "jit") and not process.sanitized)("runs actors, within the limits", function()
    local program = os.tmpname()
    finally(function() os.remove(program) end)
    os.execute(("cc -std=c23 -D_GNU_SOURCE -rdynamic -o %s spec/support/refusing_luajit.c %s"):format(
      program, "$(pkg-config --cflags --libs luajit)"))
    local result = suite.run_script(("local pipe = io.popen(%q, 'w') pipe:write(%q) pipe:close()"):format(
      program .. " /dev/stdin", 'local ms = require "moonstage"\n' .. PRELUDE .. [[
        ms.configure { max_vm_bytes = 16 * MEGABYTE, log_level = "off" }
        local runner = spawn_runner()
        print(select(2, pcall(runner.ask_within, runner, 60, "run", function() make_strings(1e6, 100) end)).error)
        print(#spawn_runner { isolated = true }:ask_within(60, "run", function() return make_strings(10, 100) end))
      ]]))
    assert.equal("refused\nnot enough memory: its VM has reached max_vm_bytes\n10\n", result.stdout .. result.stderr)
  end)
end)
