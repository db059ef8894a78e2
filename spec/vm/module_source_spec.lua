local actors = require "spec.support.actors"
local modules = require "spec.support.modules"
local suite = require "spec.support.suite"

local run_script = modules.run_script

local ROOM = { ["room.lua"] = "return { get_version = function() return 1 end }" }
local REPLACE_ROOM = ' write_file("room.lua", "return { get_version = function() return 2 end }") '
local PRINT_VERSION = ' print(run_in_new_vm(function() return require("room").get_version() end)) '

---Compiles the file only when its loader is called, as Fennel's searcher does.
local COMPILER = [[
  local compiler = { path = "nowhere" }
  function compiler.run_file(file_name, ...)
    local file = assert(io.open(file_name))
    local text = file:read("*a")
    file:close()
    return assert(load((text:gsub("export", "return")), "@" .. file_name))(...)
  end
  function compiler.install()
    table.insert(package.searchers or package.loaders, function(name)
      local file_name = package.searchpath(name, compiler.path)
      if file_name then return function(...) return compiler.run_file(file_name, ...) end, file_name end
    end)
  end
  return compiler
]]
local INSTALL_COMPILER = [[
  local compiler = require "compiler"
  compiler.path = directory .. "/?.src"
  compiler.install()
]]
local COMPILED_ROOM = {
  ["compiler.lua"] = COMPILER,
  ["room.src"] = "load_count = (load_count or 0) + 1 export { get_version = function() return 1 end }",
}

describe("every VM loads the source of the first require", function()
  for order, setup in pairs {
    ["after moonstage"] = 'require "moonstage" require "room"',
    ["before moonstage"] = 'require "room" require "moonstage"',
    ["by an actor"] = 'run_in_new_vm(function() require "room" end)',
  } do
    it("when a file that was required " .. order .. " is replaced, and then deleted", function()
      assert.equal("1\n1\n1\n", run_script(ROOM, setup .. REPLACE_ROOM .. PRINT_VERSION
        .. 'os.remove(directory .. "/room.lua")' .. PRINT_VERSION .. 'print(require("room").get_version())'))
    end)

    it("when a custom searcher compiles a file that was required " .. order, function()
      assert.equal("1\n1\t1\n", run_script(COMPILED_ROOM, INSTALL_COMPILER .. setup
        .. ' write_file("room.src", "export {}")' .. PRINT_VERSION
        .. 'print(require("room").get_version(), load_count)'))
    end)
  end

  it("when the module is what requires moonstage", function()
    local files = { ["room.lua"] = 'require "moonstage" ' .. ROOM["room.lua"] }
    assert.equal("1\n", run_script(files, 'require "room"' .. REPLACE_ROOM .. PRINT_VERSION))
  end)

  it("after the working directory has changed", function()
    assert.equal("1\n", run_script(ROOM, [[
      local lfs = require "lfs"
      spawn_in_new_vm():ask("call", function() end)
      local project_directory = lfs.currentdir()
      lfs.chdir(directory)
      package.path = package.path:gsub("^[^;]*", "./?.lua")
      require "room"
      lfs.chdir(project_directory)
    ]] .. PRINT_VERSION))
  end)

  it("when a C module's file is no longer on the path", function()
    assert.equal("function\n", run_script({}, [[
      run_in_new_vm(function() require "lfs" end)
      package.cpath = ""
      print(run_in_new_vm(function() return type(require("lfs").dir) end))
    ]]))
  end)

  it("when it is a closure in package.preload", function()
    assert.equal("true\t7\n", run_script({}, [[
      require "moonstage"
      local settings = { version = 7 }
      package.preload.room = function()
        local Room = {}
        Room.__index = Room
        return { Room = Room, version = settings.version }
      end
      local room = require "room"
      settings.version = 8
      print(run_in_new_vm(function(object) return getmetatable(object) == room.Room, require("room").version end,
        setmetatable({}, room.Room)))
    ]]))
  end)

  it("unless that load failed and the file was corrected", function()
    assert.equal("false\t2\n2\n", run_script({ ["room.lua"] = "error 'broken'" }, [[
      local actor = spawn_in_new_vm()
      local ok = actor:ask("call", function() return (pcall(require, "room")) end)
    ]] .. REPLACE_ROOM .. [[
      print(ok, actor:ask("call", function() package.loaded.room = nil return require("room").get_version() end))
    ]] .. PRINT_VERSION))
  end)

  it("until the script removes the module from package.loaded and requires it again", function()
    assert.equal("2\n2\n", run_script(ROOM, 'require "moonstage" require "room"' .. REPLACE_ROOM
      .. 'package.loaded.room = nil print(require("room").get_version())' .. PRINT_VERSION))
  end)

  it("until a fresh system starts, if only actors required it", function()
    assert.equal("1\n2\n", run_script(ROOM, PRINT_VERSION .. REPLACE_ROOM
      .. 'require("moonstage.testing").start()' .. PRINT_VERSION))
  end)
end)

describe("require in an actor", function()
  it("finds what the script put into package.preload, ahead of a file", function()
    assert.equal("9\n", run_script(ROOM, [[
      run_in_new_vm(function() end)
      package.preload.room = function() return { get_version = function() return 9 end } end
    ]] .. PRINT_VERSION))
  end)

  it("uses a searcher that names a global of the script", function()
    assert.equal("3\n", run_script({}, [[
      SOURCES = { room = "return { get_version = function() return 3 end }" }
      table.insert(package.searchers or package.loaders, function(name)
        return SOURCES[name] and load(SOURCES[name])
      end)
    ]] .. PRINT_VERSION))
  end)

  it("has the results, errors and searchers of plain Lua", function()
    local files = {
      ["arguments.lua"] = "return table.concat({ ... }, ' '):gsub('/.*/', '')", ["empty.lua"] = "",
      ["syntax.lua"] = "return return", ["raises.lua"] = "error('at load')", ["no.lua"] = "return false",
    }
    local probe = [[
      local function probe()
        local lines = { #(package.searchers or package.loaders) }
        local function record(...)
          local values = { select("#", ...) }
          for i = 1, values[1] do values[i + 1] = tostring((select(i, ...))):gsub("%S*tmp%.%w+", "") end
          lines[#lines + 1] = table.concat(values, "|")
        end
        package.path, package.cpath = package.path:match("^[^;]*"), "?.so"
        for _, name in ipairs { "arguments", "arguments", "empty", "syntax", "raises", "no", "no", "a.b", false } do
          record(pcall(require, name))
        end
        record(pcall(package.loadlib))
        record(package.loadlib("missing.so", "luaopen_missing"))
        record(pcall(function() local _ = load({}) end))
        record(pcall(function() math.randomseed({}) end))
        package[package.searchers and "searchers" or "loaders"] = true
        record(pcall(require, "other"))
        return (table.concat(lines, "\n"):gsub("%S*lua_%w+:", ""))
      end
    ]]
    local expected = run_script(files, probe .. "print(probe())")
    suite.assert_contains("module 'a.b' not found", expected)
    assert.equal(expected, run_script(files, probe .. "print(run_in_new_vm(probe))"))
  end)

  it("lets Penlight define its lazy globals", function()
    assert.equal("2\t1\ttrue\n", run_script({}, [[
      require "moonstage"
      require "pl"
      print(run_in_new_vm(function(list)
        return List { 1, 2 }:len(), tablex.size { 1 }, List:class_of(list)
      end, List {}))
    ]]))
  end)

  for method, expression in pairs {
    require = 'require "luv"',
    ["package.loadlib"] = 'package.loadlib(package.searchpath("luv", package.cpath), "luaopen_luv")()',
    ["a searcher"] = '(package.searchers or package.loaders)[3]("luv")("luv")',
  } do
    it("opens a C module on a state that outlives the coroutine, through " .. method, function()
      assert.equal("true\n", run_script({}, ([[
        print(run_in_new_vm(function()
          local weak = setmetatable({}, { __mode = "v" })
          local uv = coroutine.wrap(function()
            weak.coroutine = coroutine.running()
            return (%s)
          end)()
          collectgarbage()
          collectgarbage()
          assert(weak.coroutine == nil)
          local garbage, has_fired = {}, false
          for i = 1, 2000 do garbage[i] = ("x"):rep(i %% 300) .. i end
          local timer = uv.new_timer()
          timer:start(0, 0, function() has_fired = #garbage > 0 timer:close() end)
          uv.run()
          return has_fired
        end))
      ]]):format(expression)))
    end)
  end
end)

describe("math.randomseed", function()
  local FILES = {
    ["seeded.lua"] = 'math.randomseed(1) require "plain" return { drawn = math.random(1e9) }',
    ["plain.lua"] = "return {}",
    ["broken.lua"] = "math.randomseed(1) error 'broken'",
  }

  it("holds until a module's load ends, and then each VM's sequence differs", function()
    assert.equal("true\tfalse\n", run_script(FILES, [[
      local function draw() return require("seeded").drawn, math.random(1e9) .. math.random(1e9) end
      local first, second = { run_in_new_vm(draw) }, { run_in_new_vm(draw) }
      print(first[1] == second[1] and first[1] == draw(), first[2] == second[2])
    ]]))
  end)

  it("in a load that fails holds only until the handler waits", function()
    assert.equal("false\n", run_script(FILES, [[
      require("moonstage.testing").start()
      local function draw()
        pcall(require, "broken")
        require("moonstage").sleep(1)
        return math.random(1e9) .. math.random(1e9)
      end
      print(run_in_new_vm(draw) == run_in_new_vm(draw))
    ]]))
  end)

  it("in a handler outlasts the load of a module that does not seed", function()
    assert.equal("true\n", run_script(FILES, [[
      local function draw() math.randomseed(5) require "plain" return math.random(1e9) end
      print(run_in_new_vm(draw) == run_in_new_vm(draw))
    ]]))
  end)
end)

describe("the option preload", function()
  local FILES = { ["shout.lua"] = "function string.shout(text) return text:upper() end", ["broken.lua"] = "error 'no'" }

  it("loads modules in the script and in every VM, until a fresh system starts", function()
    assert.equal("A\tB\nnil\n", run_script(FILES, [[
      require("moonstage").configure { preload = { "shout" } }
      print(("a"):shout(), run_in_new_vm(function() return ("b"):shout() end))
      require("moonstage.testing").start()
      print(run_in_new_vm(function() return string.shout end))
    ]]))
  end)

  it("loads modules in the nodes of a lab", function()
    assert.equal("A\n", run_script(FILES, [[
      local lab = require("moonstage.lab").new { nodes = 1, configure = { preload = { "shout" } } }
      print(lab:on("a", function() return ("a"):shout() end))
    ]]))
  end)

  it("is refused if it is not a list of modules that load", function()
    local output = run_script(FILES, [[
      for _, preload in ipairs { "shout", { 1 }, { name = "shout" }, { "missing" }, { "broken" } } do
        print(pcall(require("moonstage").configure, { preload = preload }))
      end
      print(run_in_new_vm(function() return "still usable" end))
    ]])
    for _, expected in ipairs {
      "preload must be a table", "preload[1] must be a module name", "must be a list of module names",
      "module 'missing' not found", "broken.lua:1: no", "still usable",
    } do
      suite.assert_contains(expected, output)
    end
  end)
end)

describe("ffi.cdef", function()
  local it_on_luajit = suite.it_if(actors.is_luajit)

  it_on_luajit("in the script reaches new and running actors", function()
    assert.equal("8\n4\n", run_script({}, [[
      local ms, ffi = require "moonstage", require "ffi"
      local running = ms.spawn(function() return { get_size = function(name) return ffi.sizeof(name) end } end)
      running:ask("get_size", "int")
      ffi.cdef "typedef struct { int x, y; } point;"
      print(run_in_new_vm(function() return ffi.sizeof "point" end))
      ffi.cdef("typedef struct { char bytes[$]; } word;", 4)
      print(running:ask("get_size", "word"))
    ]]))
  end)

  it_on_luajit("in a behaviour may repeat in one VM, but may not conflict", function()
    local output = run_script({}, [[
      local ms, ffi = require "moonstage", require "ffi"
      ms.configure { log_level = "off" }
      local function behaviour()
        ffi.cdef "struct pair { int a, b; };"
        return { get_size = function() return ffi.sizeof "struct pair" end, crash = error, declare = ffi.cdef }
      end
      local first = ms.spawn(behaviour)
      first:tell("crash")
      print(first:ask("get_size"), ms.spawn { behaviour, near = first }:ask("get_size"))
      print(pcall(first.ask, first, "declare", "struct pair { char c; };"))
    ]])
    assert.matches("^8\t8\nfalse\t.*attempt to redefine 'pair'", output)
  end)
end)
