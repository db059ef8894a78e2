-- The `moonstage.lab` API, on simulated and on real nodes.
local actors = require "spec.support.actors"
local Lab = require "moonstage.lab"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local suite = require "spec.support.suite"

local capture_error = actors.capture_error

local function get_states(lab)
  local list = {}
  for i, node in ipairs(lab:nodes()) do list[i] = node.name .. " " .. node.state end
  return list
end

for _, kind in ipairs { "simulated", "real" } do
  local function create_lab(options)
    options.real = kind == "real"
    return labs.new(options)
  end

  describe("a " .. kind .. " lab" .. (kind == "real" and " #slow" or ""), function()
    labs.close_after_each()

    it("asks an actor from a node, by its ref or its path", function()
      local lab = create_lab { nodes = { "a", "b" } }
      local ref = lab:on("a", ms.spawn, { function()
        return { echo = function(...) return ms.cluster.node(), ... end }
      end, name = "echo" })
      assert.same({ n = 3, "a", nil, 2 }, actors.pack(lab:ask("b", ref, "echo", nil, 2)))
      assert.same({ "a", "a" }, { lab:ask("a", "echo", "echo"), lab:ask("b", "a:/user/echo", "echo") })
      assert.equal("unhandled", capture_error(lab.ask, lab, "a", ref, "other").code)
      suite.assert_contains("a ref or a path", capture_error(lab.ask, lab, "a", 7))
      if kind == "real" then return end -- The lookup below takes 5 s to time out.
      suite.assert_contains("node 'b' has no actor echo", capture_error(lab.ask, lab, "b", "echo"))
    end)

    it("returns once all nodes know each other, with the first as the oldest", function()
      local lab = create_lab { nodes = { "x", { name = "y", roles = { "db" } }, "z" } }
      for _, name in ipairs { "x", "y", "z" } do
        assert.equal("x y z", lab:on(name, nodes.describe_members))
        assert.equal("x", lab:on(name, nodes.get_leader))
        assert.equal("y", lab:on(name, nodes.get_leader, "db"))
        assert.equal(lab:address(name), lab:on(name, nodes.get_status).address)
      end
    end)

    it("runs functions as the node's script, whose mailbox persists", function()
      local lab, captured = create_lab { nodes = 2 }, { 1, 2 }
      assert.same({ n = 5, "b", "/user", nil, 2, "z" }, actors.pack(lab:on("b", function(...)
        ms.self():tell("kept", 7)
        return ms.cluster.node(), ms.self():path(), ms.parent(), #captured, ...
      end, "z")))
      assert.same({ { "kept", 7 } }, lab:on("b", actors.drain))
      local counter = lab:on("a", function() return ms.spawn { actors.counter, 3, name = "counter" } end)
      assert.equal("/user/counter", lab:on("a", function() return counter:path() end))
      assert.equal(3, lab:on("b", nodes.ask, counter, "get"))
      assert.equal(counter, lab:on("b", nodes.find, "a:/user/counter"))
      assert.equal(5, lab:on("a", function(n) return function() return n + 1 end end, 4)())
      local large = ("x"):rep(3 * 2 ^ 20)
      assert.is_true(large == lab:on("a", function(text) return text end, large))
    end)

    it("runs a function on several nodes at the same time", function()
      local lab = create_lab { nodes = 3 }
      assert.same({ a = "b", b = "a" }, lab:on_each({ "a", "b" }, function(others)
        local name = ms.cluster.node()
        ms.spawn { actors.echo, name = "echo" }
        return nodes.find(others[name] .. ":/user/echo"):node()
      end, { a = "b", b = "a" }))
      assert.equal("c", capture_error(lab.on_each, lab, { "a", "c" }, function()
        if ms.cluster.node() == "c" then error("c", 0) end
      end))
    end)

    it("propagates the function's error, and remains usable", function()
      local lab = create_lab { nodes = 1 }
      assert.same({ reason = 1 }, capture_error(lab.on, lab, "a", error, { reason = 1 }))
      assert.equal("dead", capture_error(lab.on, lab, "a",
        function() return ms.spawn(function() end):ask("x") end).code)
      suite.assert_contains("value 1 is a coroutine",
        capture_error(lab.on, lab, "a", coroutine.create, nodes.get_status))
      suite.assert_contains("is a lab, which only the script",
        capture_error(lab.on, lab, "a", function() return lab end))
      assert.equal("a", lab:on("a", nodes.describe_members))
    end)

    it("times out a call, and keeps later calls out of its mailbox", function()
      local lab = create_lab { nodes = 1 }
      lab.timeout = 0.1
      assert.equal("timeout", capture_error(lab.on, lab, "a", function() Lab.note(ms.receive(nil, 0.5)) end).code)
      lab.timeout = 60
      assert.equal("a", lab:on("a", nodes.describe_members))
      assert.same({ n = 2, nil, "timeout" }, labs.find_events(lab, { kind = "note" })[1].values)
    end)

    it("runs setup at each start, concurrently, until it calls ms.wait", function()
      local lab = create_lab { nodes = 2, setup = function(name)
        ms.spawn { actors.echo, name = "echo" }
        Lab.note(nodes.find(name == "a" and "b:/user/echo" or "a:/user/echo"):ask(name))
        ms.wait()
      end }
      lab:start("c")
      lab:restart("c")
      local names = {}
      for i, event in ipairs(labs.find_events(lab, { kind = "note" })) do names[i] = event.values[1] end
      table.sort(names)
      assert.same({ "a", "b", "c", "c" }, names)
    end)

    it("raises the failure of a setup or of a join", function()
      suite.assert_contains("the setup of node 'a' failed: expected failure",
        capture_error(create_lab, { nodes = 1, setup = function() error("expected failure", 0) end }))
      suite.assert_contains("did you mean 'roles'", capture_error(create_lab, { nodes = 1, join = { rolse = {} } }))
    end)

    it("ends only the node that exits", function()
      local lab = create_lab { nodes = 4, setup = function(name)
        ms.spawn(function()
          ms.on_stop(function() Lab.note("stopped", name) end)
          return {}
        end)
      end }
      suite.assert_contains("node 'b' ended with code 7", capture_error(lab.on, lab, "b", function() os.exit(7) end))
      lab:on("c", function() ms.spawn(function() ms.sleep(0.05) ms.shutdown() end) end)
      lab:await(function() return labs.find_events(lab, { kind = "exit", node = "c", code = 0 })[1] end)
      lab:stop("d")
      assert.equal(143, labs.find_events(lab, { kind = "exit", node = "d" })[1].code)
      assert.same({ "a running", "b ended", "c ended", "d ended" }, get_states(lab))
      assert.equal(3, #labs.find_events(lab, { kind = "note" }))
      labs.await_convergence(lab, { "a" })
    end)

    it("pauses a node, and kills one without running its stop hooks", function()
      local lab = create_lab { nodes = 3, patience = 20, setup = function(name)
        ms.spawn(function()
          ms.on_stop(function() Lab.note("stopped") end)
          if name == "b" then ms.every(0.01, "tick") end
          return { tick = function() Lab.note("tick") end }
        end)
      end }
      lab:pause("b")
      lab:kill("c")
      assert.same({ "a running", "b paused", "c ended" }, get_states(lab))
      suite.assert_contains("node 'b' is paused", capture_error(lab.on, lab, "b", print))
      suite.assert_contains("node 'c' has ended", capture_error(lab.on, lab, "c", print))
      lab:run(0.05)
      local before = #labs.find_events(lab, { kind = "note" })
      lab:run(0.2)
      assert.equal(before, #labs.find_events(lab, { kind = "note" }))
      lab:resume("b")
      lab:await(function() return #labs.find_events(lab, { kind = "note" }) > before end)
      assert.same({}, labs.find_events(lab, { kind = "note", node = "c" }))
    end)

    it("delays and cuts each direction, also for a node that was paused or has restarted", function()
      local lab = create_lab { nodes = 3, patience = 20, setup = nodes.spawn_test_actors }
      local function measure_round_trip(path)
        local target, start = nodes.find(path), ms.now()
        target:ask("echo")
        return ms.now() - start
      end
      lab:pause("b")
      lab:link("b", "a", { delay = 0.1, one_way = true })
      lab:resume("b")
      assert.is_true(lab:on("a", measure_round_trip, "b:/user/test_actor") >= 0.1)
      lab:restart("b")
      assert.is_true(lab:on("a", measure_round_trip, "b:/user/test_actor") >= 0.1)
      assert.same({ { from = "b", to = "a", cut = false, delay = 0.1, jitter = 0, loss = 0 } }, lab:faults())
      lab:heal()
      local on_a, on_c = lab:on("c", nodes.find, "a:/user/collector"), lab:on("a", nodes.find, "c:/user/collector")
      lab:cut("a", "c")
      lab:on("a", nodes.put, on_c, 1, 1)
      lab:on("c", nodes.put, on_a, 2, 2)
      lab:await(function() return lab:on("a", nodes.ask, on_a, "list")[1] end)
      lab:run(0.2)
      assert.same({}, lab:on("c", nodes.ask, on_c, "list"))
      lab:heal("a", "c")
      assert.same({}, lab:faults())
    end)

    it("records events by time, calls on_event once for each, and samples a busy node", function()
      local callback_counts = {}
      local lab = create_lab { nodes = 2, on_event = function(event) callback_counts[event] = (callback_counts[event]
        or 0) + 1 end }
      lab:sample_every(0.05)
      lab:on("a", function() ms.sleep(0.3) end)
      lab:leave("b")
      lab:await(function() return labs.find_events(lab, { kind = "member_removed", node = "a" })[1] end)
      local last = 0
      for _, event in ipairs(lab:events()) do
        assert.is_true(event.time >= last and event.time <= lab:now())
        assert.equal(1, callback_counts[event])
        last = event.time
      end
      assert.equal("a sees b removed", labs.find_events(lab, { kind = "member_removed", node = "a" })[1].text)
      assert.equal(2, #lab:samples()[2].nodes.a.members)
      assert.same({ "left", "off" }, { lab:sample().nodes.b.state, lab:sample().nodes.b.status.state })
      lab:start("b")
      assert.equal("a b", lab:on("a", nodes.describe_members))
    end)

    it("configures its nodes, and can start them without joining", function()
      local lab = create_lab { nodes = 1, join = false, configure = { dispatchers = { db = 1 } } }
      assert.equal("off", lab:on("a", nodes.get_status).state)
      assert.equal(1, lab:on("a", function() return ms.spawn({ actors.echo, dispatcher = "db" }):ask(1) end))
    end)
  end)
end

describe("a lab", function()
  labs.close_after_each()

  it("rejects invalid arguments at the caller's line", function()
    local lab = labs.new { nodes = { "alpha", "beta" } }
    for expected, f in pairs {
      ["did you mean 'nodes'"] = function() Lab.new { node = 3 } end,
      ["takes only named options"] = function() Lab.new { "a", "b" } end,
      ["two nodes are named 'a'"] = function() Lab.new { nodes = { "a", "a" } } end,
      ["nodes[1].name must be"] = function() Lab.new { nodes = { "a:b" } } end,
      ["nodes must be a list"] = function() Lab.new { nodes = { a = {} } } end,
      ["from 0 to 500"] = function() Lab.new { nodes = 501 } end,
      ["seed must be a whole number"] = function() Lab.new { seed = 0.5 } end,
      ["log_level cannot be"] = function() Lab.new { log_level = "loud" } end,
      ["at least a millisecond"] = function() Lab.new { sample = 0 } end,
      ["did you mean 'alpha'"] = function() lab:kill("alpah") end,
      ["call it with a colon"] = function() lab.run(1) end,
      ["f must be a function"] = function() lab:on("alpha", "x") end,
      ["a number of seconds"] = function() lab:run(-1) end,
      ["is running; see lab:restart"] = function() lab:start("alpha") end,
      ["a list of names"] = function() lab:partition("alpha", "beta") end,
      ["'beta' is named twice"] = function() lab:partition({ "beta" }, { "beta" }) end,
      ["no link to itself"] = function() lab:cut("beta", "beta") end,
      ["below 1"] = function() lab:link("alpha", "beta", { loss = 1 }) end,
      ["only on the nodes of a lab"] = function() Lab.note(1) end,
    } do
      local err = capture_error(f)
      suite.assert_contains(expected, err)
      suite.assert_contains("lab_spec.lua:", err)
    end
    suite.assert_contains("for the script", capture_error(lab.on, lab, "alpha", Lab.new))
    lab:on_event(function() lab:run(1) end)
    suite.assert_contains("cannot be called from an on_event callback", capture_error(lab.heal, lab))
    lab:close()
    suite.assert_contains("the lab is closed", capture_error(lab.run, lab, 1))
  end)

  it("reports why a node is not up, and explains a setup that does not return", function()
    local lab = labs.new()
    lab:partition({ "c" })
    suite.assert_contains("node 'c' is not up after 60 s: ", capture_error(lab.restart, lab, "c"))
    suite.assert_contains("call ms.wait()",
      capture_error(labs.new, { timeout = 5, setup = function() ms.receive() end }))
    assert.equal("timeout", capture_error(lab.await, lab, function() return false end, 2).code)
  end)

  it("has one virtual clock for all its nodes, which is independent of other labs", function()
    local lab, other = labs.new(), labs.new()
    local start, other_time = lab:now(), other:now()
    lab:run(100)
    lab:on("a", function() ms.sleep(20) end)
    assert.near(start + 120, lab:now(), 0.01)
    assert.equal(lab:now(), lab:on("c", function() return ms.now() end))
    assert.equal(other_time, other:now())
    assert.equal("2030-01-01 00:02", lab:on("b", function() return os.date("!%Y-%m-%d %H:%M") end))
  end)

  it("keeps samples from the whole of a long run", function()
    local lab = labs.new { nodes = 1, sample = 0.1 }
    lab:run(100)
    local samples = lab:samples()
    assert.equal(300, #samples)
    for i = 2, #samples do assert.is_true(samples[i].time - samples[i - 1].time < 1) end
  end)

  it("preserves the semantics of pairs and next in a simulation", function()
    local seen = labs.new({ nodes = 1 }):on("a", function()
      local t, list = { 10, 20, b = 1, a = 2, [true] = 3, [1.5] = 4, c = 5 }, {}
      for key in pairs(t) do list[#list + 1], t[key], t.c = tostring(key), nil, nil end
      list[#list + 1] = tostring(next(t))
      t = { x = 1, y = 2, z = 3 }
      for outer in next, t do
        for inner in next, t do list[#list + 1] = outer .. inner end
        t[outer] = nil
      end
      return table.concat(list, " ")
    end)
    assert.equal("1 1.5 2 a b true nil xx xy xz yy yz zz", seen)
  end)

  it("calls on_event immediately for a pause and a resume", function()
    local last
    local lab = labs.new { nodes = 1, on_event = function(event) last = event.kind end }
    lab:pause("a")
    assert.equal("pause", last)
    lab:resume("a")
    assert.equal("resume", last)
  end)

  suite.it_if(not jit)("sorts a long list without the real clock, from which Lua 5.4 takes pivots", function()
    local expected, list = {}, {}
    for i = 1, 300 do list[i], expected[i] = i, (i - 1) % 100 * 3 + (i - 1 - (i - 1) % 100) / 100 + 1 end
    assert.same(expected, labs.new({ nodes = 1 }):on("a", function()
      table.sort(list, function(a, b) return (a - 1) % 3 < (b - 1) % 3 end)
      return list
    end))
  end)

  it("reloads a module when its file has changed", function()
    local path = os.tmpname()
    finally(function() os.remove(path) end)
    for version = 1, 2 do
      local file = assert(io.open(path, "w"))
      file:write("return ", version)
      file:close()
      assert.equal(version, (labs.new({ nodes = 1 }):on("a", function()
        package.path = package.path .. ";" .. path
        return require "changing"
      end)))
    end
  end)

  it("puts the node's name before each line of its log #slow", function()
    local result = suite.run_script [[
      local lab = require("moonstage.lab").new { nodes = 2 }
      lab:on("b", function() ms.log.error("trouble") end)]]
    assert.matches("^%[b%] [%d.]+s error /user: trouble\n$", result.stderr)
  end)

  it("replays a seed in another process, and produces a different run for another seed #slow", function()
    local function run_with_seed(seed)
      return suite.run_script(([[
        local Lab = require "moonstage.lab"
        local lab = Lab.new { nodes = 4, seed = %d, log_level = "off", setup = function()
          local function randomizer(id)
            math.randomseed(os.time() + math.random(1000))
            return { draw = function() return ms.cluster.node() .. math.random(1000) end }
          end
          local entities = ms.cluster.sharded { randomizer, name = "randomizers" }
          ms.spawn(function()
            local keyed = {}
            for i = 1, 8 do keyed["key" .. i], keyed[ms.spawn(actors.echo)] = i, -i end
            while true do
              for _, id in pairs(keyed) do
                local ok, drawn = pcall(function() return entities:ref(id):ask("draw") end)
                Lab.note(id, ok and drawn or drawn.code, os.time(), os.clock(), (next(keyed)))
                ms.sleep(math.random())
              end
            end
          end)
        end }
        lab:link("a", "b", { delay = 0.01, jitter = 0.05, loss = 0.1 })
        lab:run(5) lab:partition({ "c" }) lab:run(10) lab:heal() lab:restart("d") lab:run(10)
        for _, event in ipairs(lab:events()) do print(("%%.9f"):format(event.time), event.text, event.uid) end
      ]]):format(seed)).stdout
    end
    local first = run_with_seed(7)
    suite.assert_contains("a sees c removed", first)
    assert.equal(first, run_with_seed(7))
    assert.is_false(first == run_with_seed(8))
  end)
end)

describe("the processes of a real lab #slow", function()
  local function has_ended(pid)
    local status = require("spec.support.shell").try_run("ps -o stat= -p " .. pid)
    return status == "" or status:find("^%s*Z") ~= nil
  end

  it("have their child processes killed when the lab closes", function()
    local lab = Lab.new { nodes = 1, real = true, log_level = "off" }
    local pid = lab:on("a", function() return io.popen("sleep 60 >/dev/null 2>&1 & echo $!"):read("*l") end)
    assert.is_false(has_ended(pid))
    lab:close()
    assert.truthy(require("moonstage.vm.wait").poll(10, function() return has_ended(pid) end))
  end)

  for name, final_code in pairs {
    ["it is closed"] = "lab:close() ms.sleep(60)", ["its script ends"] = "", ["its script is killed"] = "ms.sleep(60)",
    -- A LuaJIT trace keeps the closures that it has inlined reachable, and those of a hot wait refer to the nodes.
    ["it is collected"] = "lab = nil if jit then jit.flush() end collectgarbage() collectgarbage() ms.sleep(60)",
  } do
    it("end when " .. name .. ", even one that is paused", function()
      local child = suite.start([[
        local lab = require("moonstage.lab").new { nodes = 2, real = true, log_level = "off" }
        lab:pause("b")
        say(lab:nodes()[1].pid, lab:nodes()[2].pid)
        say("ready") ]] .. final_code)
      child:await("ready")
      finally(function()
        if not has_ended(child.pid) then child:signal("KILL") end
        child:finish()
      end)
      if name == "its script is killed" then child:signal("KILL") end
      local deadline, count = ms.now() + 10, 0
      for pid in child.seen[1]:gmatch("%d+") do
        while not has_ended(pid) do
          assert(ms.now() < deadline, "a node has outlived its lab")
          ms.sleep(0.02)
        end
        count = count + 1
      end
      assert.equal(2, count)
    end)
  end
end)
