local S = require "moonstage.stream"
local labs = require "spec.support.labs"
local manual = require "spec.support.manual"
local ms = require "moonstage"
local net = require "moonstage.io"
local process = require "spec.support.process"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"
local testing = require "moonstage.testing"

-- Every block of these is a whole program, and runs as it stands.
local WHOLE_PROGRAM_PAGES = { ["README.md"] = true, ["docs/tutorial.md"] = true }

-- The guides leave this out of their examples. The virtual clock keeps those that race two sleeps from being flaky.
local REQUIRES = 'local ms, net = require "moonstage", require "moonstage.io"; '
local VIRTUAL_CLOCK = 'require("moonstage.testing").start(); '
local NEEDS_OWN_SYSTEM = { "ms.configure", "moonstage.lab", "moonstage.testing", "net.run", "net.spawn" }

-- The examples of these pages run as the script of node "a" in a simulated lab.
local CLUSTER_EXAMPLE = [[
  local ms = require "moonstage"
  local lab = require("moonstage.lab").new(%s)
  local example = assert(load(%q))
  lab:on("a", example)
  lab:run(1)
  lab:close()]]
local JOINED_LAB = '{ nodes = { "a", { name = "b", roles = { "render" } } } }'
local LAB_OPTIONS = {
  ["docs/ownership.md"] = JOINED_LAB, ["docs/cluster-routing.md"] = JOINED_LAB,
  -- That example joins by itself, and expects a counter on the other seed.
  ["docs/cluster.md"] = [[{ nodes = { "a", "b" }, join = false, setup = function(name)
    if name == "a" then return end
    ms.cluster.join { name = "b", listen = "127.0.0.1:7002", seeds = "127.0.0.1:7001,127.0.0.1:7002", wait = false }
    ms.spawn { require("spec.support.actors").counter, 0, name = "counter" }
  end }]],
}

local function build_program(path, code)
  if WHOLE_PROGRAM_PAGES[path] then return code end
  if LAB_OPTIONS[path] then return CLUSTER_EXAMPLE:format(LAB_OPTIONS[path], REQUIRES .. code) end
  if path == "docs/modules.md" then
    -- A block that starts with a file name is a module of the page's program.
    local preloads = {}
    for _, block in ipairs(manual.list_blocks(path)) do
      local name = block.code:match("^%-%- (%S+)%.lua\n")
      preloads[#preloads + 1] = ("package.preload[%q] = assert(load(%q))\n"):format(name:gsub("/", "."), block.code)
    end
    return table.concat(preloads) .. code
  end
  for _, word in ipairs(NEEDS_OWN_SYSTEM) do
    if code:find(word, 1, true) then return REQUIRES .. code end
  end
  return REQUIRES .. VIRTUAL_CLOCK .. code
end

-- The amount of white space and the positions in error messages are not compared.
local function normalize_output(output)
  return (output:gsub("%S+:%d+: ", ""):gsub("[ \t]+", " "):gsub(" ?\n ?", "\n"):gsub("^ ", ""):gsub("%s+$", ""))
end

local pages = manual.list_pages()

describe("the manual", function()
  for _, path in ipairs(pages) do
    for _, block in ipairs(manual.list_blocks(path)) do
      if WHOLE_PROGRAM_PAGES[path] or block.output then
        it(("prints what %s:%d says #slow"):format(path, block.line), function()
          local result = suite.finish(process.start(build_program(path, block.code)))
          assert.equal(normalize_output(block.output or ""), normalize_output(result.stdout))
        end)
      end
    end
  end

  -- install_spec.lua runs the first block, and this suite is what the last line runs.
  it("has commands in its README that run its program #slow", function()
    local blocks = manual.list_commands("README.md")
    assert.same({ 2, 0 }, { #blocks, #manual.list_commands("docs/tutorial.md") })
    local before_the_tests = assert(blocks[2]:match("^(.*)\nscripts/test +#[^\n]*\n$"))
    assert.equal("5\n", shell.run(("export LUA=%s\n%s"):format(jit and "luajit" or "lua5.4", before_the_tests))
      :match("[^\n]*\n$"))
  end)

  it("shows the output of every example on the cluster pages, so that each is run", function()
    for path in pairs(LAB_OPTIONS) do
      for _, block in ipairs(manual.list_blocks(path)) do assert(block.output, path .. ":" .. block.line) end
    end
  end)

  it("has only Lua that compiles", function()
    for _, path in ipairs(pages) do
      for _, block in ipairs(manual.list_blocks(path)) do
        assert(load(("\n"):rep(block.line) .. block.code, "=" .. path))
      end
    end
  end)

  it("has no broken link", function()
    local broken, anchors = {}, {}
    for _, path in ipairs(pages) do
      for link in manual.read_prose(path):gmatch("%]%(([^):%s]+)%)") do
        local file, anchor = link:match("^([^#]*)#?(.*)")
        local target = file == "" and path or path:gsub("[^/]*$", "") .. file
        local found = io.open(target)
        if found then found:close() end
        if found and anchor ~= "" then anchors[target] = anchors[target] or manual.list_anchors(target) end
        if not found or anchor ~= "" and not anchors[target][anchor] then broken[#broken + 1] = path .. ": " .. link end
      end
    end
    assert.same({}, broken)
  end)

  it("lists every page in its index", function()
    local index = manual.read("docs/README.md")
    for _, path in ipairs(pages) do
      local name = path:match("^docs/(.*)")
      if name and name ~= "README.md" then suite.assert_contains("(" .. name .. ")", index) end
    end
  end)

  describe("has a reference that", function()
    suite.use_fresh_system("virtual")
    labs.close_after_each()
    local reference = manual.read("docs/reference.md")

    -- These are exported only so that they are sent by name.
    local INTERNAL_EXPORTS = { Probe = true, probe_behaviour = true, runner_behaviour = true }

    ---The names in a section, and in those that it includes.
    local function collect_names(title, names)
      local section = assert((reference .. "\n#"):match("\n#+ " .. title:gsub("%p", "%%%0") .. "\n(.-)\n#"), title)
      for name in section:gmatch("\n| `[%w.:]-([%w_]+)%??[(:]") do names[name] = true end
      for parent in (section:match("It includes ([^\n]*)") or ""):gmatch("%[(.-)%]") do collect_names(parent, names) end
      return names
    end

    local function assert_covered(members_by_title)
      local missing = {}
      for title, members in pairs(members_by_title) do
        local names = collect_names(title, {})
        assert(next(members), title)
        for name in pairs(members) do
          local is_public = not (INTERNAL_EXPORTS[name] or name:find("^_"))
          if is_public and not names[name] then missing[#missing + 1] = title .. ": " .. name end
        end
      end
      assert.same({}, missing)
    end

    it("has all that the public modules export", function()
      local modules = {}
      for _, name in ipairs { "", ".cluster", ".stream", ".stream.tck", ".io", ".http", ".testing", ".lab" } do
        modules["moonstage" .. name] = require("moonstage" .. name)
      end
      assert_covered(modules)
    end)

    it("has all the methods of the objects that they return", function()
      local ref, channel, server = ms.spawn(function() return {} end), ms.channel(), net.listen(0)
      local objects = {
        Ref = ref, EntityRef = ref:ref(1), Future = ref:ask_async(), Timer = ms.after(1, "tick"), Channel = channel,
        ChannelWriter = channel:writer(), Breaker = ms.breaker(), Probe = testing.probe(), Lab = labs.new { nodes = 1 },
        Source = S.empty(), Flow = S.flow(), Sink = S.ignore(), Graph = S.empty():to(S.ignore()), Hub = S.hub(),
        ["io.Server"] = server, ["io.Connection"] = net.connect(server.address), ["io.File"] = net.open("README.md"),
      }
      for title, object in pairs(objects) do objects[title] = debug.getmetatable(object).__index end
      assert_covered(objects)
    end)

    it("says what each call does", function()
      local undescribed = {}
      for name, meaning in reference:gmatch("\n| `([%w_.:]+)%([^\n]- | ([^\n]-) ?|") do
        if meaning == "" or meaning:find("^`[%w_.]+`: ") then undescribed[#undescribed + 1] = name end
      end
      assert.same({}, undescribed)
    end)
  end)
end)
