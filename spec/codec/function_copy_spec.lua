local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local shapes = require "spec.fixtures.shapes"

local run_in_actor, capture_error = actors.run_in_actor, actors.capture_error

for _, placement in ipairs(suite.PLACEMENTS) do
  local function spawn_two(behaviour)
    local first = ms.spawn(behaviour)
    return first, ms.spawn(placement == "one VM" and { behaviour, near = first } or { behaviour, isolated = true })
  end

  describe("two actors of one behaviour on " .. placement, function()
    suite.use_fresh_system("virtual")

    it("each get their own copy of a captured variable", function()
      local n = 10
      local first, second = spawn_two(function()
        return {
          bump = function()
            n = n + 1
            return n
          end,
        }
      end)
      assert.same({ 11, 12, 11, 10 }, { first:ask("bump"), first:ask("bump"), second:ask("bump"), n })
    end)

    it("each get their own copy of a captured table", function()
      local list = {}
      local function add() list[#list + 1] = true end
      local first, second = spawn_two(function()
        return { add = add, size = function() return #list end }
      end)
      first:tell("add")
      assert.same({ 1, 0, 0 }, { first:ask("size"), second:ask("size"), #list })
    end)

    it("each get their own copy of a variable that only a helper's inner function assigns", function()
      local n = 0
      local function read() return n end
      local function writer() return function() n = n + 1 end end
      local first, second = spawn_two(function() return { read = read, write = writer() } end)
      first:tell("write")
      assert.same({ 1, 0 }, { first:ask("read"), second:ask("read") })
    end)

    it("do not share a variable that a function sent later assigns", function()
      local n = 0
      local function read() return n end
      local first, second = spawn_two(function()
        return { read = read, run = function(f) return f() end }
      end)
      assert.equal(5, first:ask("run", function()
        n = 5
        return read()
      end))
      assert.same({ 0, 0 }, { first:ask("read"), second:ask("read") })
    end)

    it("share a module's state only if they share the VM", function()
      local first, second = spawn_two(function() return { count = shapes.count } end)
      assert.same({ 1, placement == "one VM" and 2 or 1 }, { first:ask("count"), second:ask("count") })
    end)

    it("each get their own copy of the script's globals, helpers included", function()
      local option = placement == "one VM" and "near = first" or "isolated = true"
      local result = suite.run_script([[
        settings = { calls = 0 }
        function global_helper() settings.calls = settings.calls + 1 return settings.calls end
        local function local_helper() return global_helper() * 10 end
        local function behaviour() return { run = function() return local_helper() + global_helper() end } end
        local first = ms.spawn(behaviour)
        local second = ms.spawn { behaviour, ]] .. option .. [[ }
        settings.calls = 100
        local third = ms.spawn { behaviour, near = first }
        print(first:ask("run"), first:ask("run"), second:ask("run"), third:ask("run"), settings.calls)
        print(ms.spawn { actors.test_actor, near = first }:ask("call", function() return load("return settings")() end))
      ]])
      assert.equal("12\t34\t12\t1112\t100\nnil\n", result.stdout)
    end)
  end)
end

describe("a function in a message", function()
  suite.use_fresh_system("virtual")

  it("has its captures as they were at each spawn", function()
    local n, cfg, refs = 0, { n = 0 }, {}
    local function behaviour() return { get = function() return n, cfg.n end } end
    for i = 1, 20 do
      n, cfg.n = i, -i
      refs[i] = ms.spawn({ behaviour, near = refs[1] })
    end
    for i, ref in ipairs(refs) do assert.same({ i, -i }, { ref:ask("get") }) end
  end)

  it("starts from fresh captures and arguments at a restart", function()
    local captured = { n = 0 }
    local ref = ms.spawn(function(argument)
      captured.n, argument.n = captured.n + 1, argument.n + 1
      return { get = function() return captured.n, argument.n end, crash = error }
    end, { n = 10 })
    ref:tell("crash", "boom")
    assert.same({ 1, 11 }, { ref:ask("get") })
  end)

  it("still shares a variable with its sibling, and a table with the arguments", function()
    local n, shared = 0, {}
    local function bump() n = n + 1 end
    local function read() return n, shared end
    assert.same({ 2, true }, run_in_actor(function(f, g, argument)
      f()
      f()
      local count, captured = g()
      return { count, captured == argument }
    end, bump, read, shared))
  end)

  it("may be recursive, mutually too, and keeps its identity within a message", function()
    local odd
    local function even(n) return n == 0 or odd(n - 1) end
    function odd(n) return n ~= 0 and even(n - 1) end
    assert.same({ true, false, true }, run_in_actor(function(f) return { even(10), odd(10), f == even } end, even))
  end)

  it("is distinct from another closure of the same code", function()
    local function make(n) return function() return n end end
    assert.same({ false, 2 }, run_in_actor(function(f, g) return { f == g, f() + g() } end, make(1), make(1)))
  end)

  it("keeps nil and false captures, and varargs", function()
    local nothing, no = nil, false
    assert.same(actors.pack(nil, false, 1, nil),
      actors.pack(run_in_actor(function(...) return nothing, no, ... end, 1, nil)))
  end)

  it("can be sent back and forwarded", function()
    local add = run_in_actor(function(k) return run_in_actor(function() return function(n) return n + k end end) end, 2)
    assert.equal(5, add(3))
    assert.equal(6, run_in_actor(add, 4))
  end)

  it("keeps its file, lines and names for errors", function()
    local missing = false
    local line = debug.getinfo(1, "l").currentline + 1
    local err = capture_error(run_in_actor, function() return missing.field end)
    suite.assert_contains("function_copy_spec.lua:" .. line, err.error)
    suite.assert_contains("'missing'", err.error)
  end)

  it("refers to standard functions and libraries by name", function()
    local format, maths = string.format, math
    assert.same({ "07", true, true }, run_in_actor(function(f)
      return { format("%02d", 7), maths == math, f == select }
    end, select))
  end)

  it("refers to the standard files by name", function()
    assert.is_true(run_in_actor(function(file) return file == io.stderr end, io.stderr))
  end)

  it("refers to a C module, or one function of it, by name", function()
    local lfs = require "lfs" -- busted depends on it.
    local currentdir = lfs.currentdir
    assert.equal(currentdir(), run_in_actor(function() return lfs.currentdir() end))
    assert.equal(currentdir(), run_in_actor(function() return currentdir() end))
  end)

  it("refers to a Lua module's exports by name", function()
    local count, nested = shapes.count, shapes.nested.count
    assert.same({ 1, 2, 3, true }, run_in_actor(function()
      return { count(), nested(), shapes.count(), shapes == require("spec.fixtures.shapes") }
    end))
  end)

  it("is rejected with the path to a capture that cannot be sent", function()
    local cfg = { log = { file = io.tmpfile() } }
    local function helper() return cfg end
    suite.assert_contains("upvalue 'cfg'.log.file is a userdata", capture_error(ms.spawn, helper))
    suite.assert_contains("'cfg'.log.file is a userdata", capture_error(ms.spawn, function() return helper() end))
    assert.same({}, ms.children())
  end)

  it("is rejected if it is a C function that no module exports", function()
    local words = ("a b"):gmatch("%a")
    suite.assert_contains("upvalue 'words' is a C function", capture_error(ms.spawn, function() return words() end))
  end)

  it("is rejected at spawn if it assigns to a global", function()
    suite.assert_contains("'total'", capture_error(ms.spawn, load("return { add = function() total = 1 end }")))
  end)

  it("raises when it assigns to a global in a way that the bytecode scan cannot detect", function()
    suite.assert_contains("'sneaky'", capture_error(run_in_actor, function() _G["snea" .. ("ky"):lower()] = 1 end))
    suite.assert_contains("'loaded'", capture_error(run_in_actor, function() load("loaded = 1")() end))
  end)

  it("raises when it replaces a standard global", function()
    suite.assert_contains("'tostring'", capture_error(run_in_actor, function() load("tostring = 1")() end))
  end)

  it("may require a module that sets a global", function()
    assert.equal(42, run_in_actor(function()
      require "spec.fixtures.sets_global"
      return load("return SET_BY_A_MODULE")()
    end))
  end)
end)

describe("a script's functions", function()
  it("cannot capture a module that spawns as it loads", function()
    local result = suite.run_script([[
      local module = require "spec.fixtures.spawns_on_load"
      local ref = ms.spawn(function() return module.name() end)
      ms.watch(ref)
      print(select(2, ms.receive("terminated", 5)))
    ]])
    assert.matches("spawn.*require", result.stdout)
  end)

  it("name the global that cannot be sent, and omit unreferenced globals", function()
    local result = suite.run_script([[
      state = { out = io.tmpfile() }
      print(actors.run_in_actor(function() return "unaffected", undefined_global end))
      print(pcall(ms.spawn, function() return state.out end))
    ]])
    suite.assert_contains("unaffected\tnil\n", result.stdout)
    suite.assert_contains("global 'state'.out is a userdata", result.stdout)
  end)

  it("find modules on a path that the script set after its first spawn", function()
    local result = suite.run_script([[
      ms.spawn(actors.echo):ask()
      package.path = "./spec/fixtures/?.lua;" .. package.path
      local shapes = require "shapes"
      for _ = 1, 10 do io.write(actors.run_in_actor(function() return shapes.square(2):area() end)) end
    ]])
    assert.equal(("4"):rep(10), result.stdout)
  end)

  it("keep a global when they are forwarded", function()
    local result = suite.run_script([[
      factor = 3
      function triple(n) return n * factor end
      print(actors.run_in_actor(function() return actors.run_in_actor(function() return triple(2) end) end))
    ]])
    assert.equal("6\n", result.stdout)
  end)
end)

describe("a function with an environment of its own", function()
  suite.use_fresh_system("virtual")

  it("does not gain the receiver's globals", function()
    assert.same({ false, 7 }, { actors.run_in_actor(load("return os ~= nil, given", "=own", "t", { given = 7 })) })
  end)

  it("may assign in its copy of that environment", function()
    local environment = { count = 1 }
    assert.equal(2, actors.run_in_actor(load("count = count + 1 return count", "=own", "t", environment)))
    assert.equal(1, environment.count)
  end)
end)
