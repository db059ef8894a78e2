local core = require "moonstage.core"
local process = require "spec.support.process"
local suite = require "spec.support.suite"
local wire_names = require "moonstage.vm.modules.wire_names"

local PUBLIC_MODULES = {
  pool = true, breaker = true, cluster = true, ["cluster.store"] = true, stream = true, ["stream.tck"] = true,
  io = true, http = true, etcd = true, testing = true, lab = true,
}

---Returns the names of the library's modules, without the prefix "moonstage.".
local function list_modules()
  local names, listing = {}, assert(io.popen("cd lua/moonstage && find . -name '*.lua'"))
  for path in listing:lines() do names[#names + 1] = path:sub(#"./" + 1, -#".lua" - 1):gsub("/", ".") end
  listing:close()
  return names
end

-- Loads the library as if util/fifo.lua had been moved to containers/queue.lua.
local WITH_MOVED_MODULE = [[
  table.insert(package.searchers or package.loaders, 1, function(name)
    assert(name ~= "moonstage.util.fifo", "the module was required by its old name")
    local file_name = name:gsub("containers%.queue", "util.fifo")
    local path = name:find("^moonstage") and package.searchpath(file_name, package.path)
    if not path then return nil end
    local file = assert(io.open(path))
    local source = file:read("*a"):gsub("util%.fifo", "containers.queue")
    file:close()
    return assert(load(source, "@" .. path))
  end)
  require "moonstage"
  local native = require("moonstage.core").lab_functions()
]]

describe("the wire names of the library's modules", function()
  suite.use_fresh_system("virtual")

  it("exist for every internal module, and for no public one", function()
    local names = list_modules()
    assert.is_true(#names > 100)
    for _, name in ipairs(names) do
      local module_name = "moonstage." .. name
      local wire_name = wire_names.get_wire_name(module_name)
      assert.equal(module_name, wire_names.get_module_name(wire_name))
      assert.equal(PUBLIC_MODULES[name] or false, wire_name == module_name, name .. " in wire_names.lua")
    end
  end)

  it("leave the names of the user's modules unchanged", function()
    for _, name in ipairs { "util.fifo", "fifo", "moonstage", "moonstage.pool", "my.moonstage.util.fifo" } do
      assert.equal(name, wire_names.get_wire_name(name))
      assert.equal(name, wire_names.get_module_name(name))
    end
  end)

  it("let a node whose module has moved exchange its functions and objects with one where it has not", function()
    local fifo, native = require "moonstage.util.fifo", core.lab_functions()
    local message = native.encode("test", "value", 1, fifo, fifo.new, fifo.new())
    assert.is_truthy(message:find("moonstage:fifo\0new", 1, true))

    local result = process.run(WITH_MOVED_MODULE .. ([[
      local module, new, object = native.decode(%q)
      local queue = require "moonstage.containers.queue"
      assert(module == queue and new == queue.new and getmetatable(object) == getmetatable(queue.new()))
      io.write(native.encode("test", "value", 1, queue, queue.new, queue.new()))
    ]]):format(message))
    assert.equal("", result.stderr)

    local module, new, object = native.decode(result.stdout)
    assert.equal(fifo, module)
    assert.equal(fifo.new, new)
    assert.equal(getmetatable(fifo.new()), getmetatable(object))
  end)
end)
