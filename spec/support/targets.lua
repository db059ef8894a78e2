-- The targets of invalid_arguments_spec.lua: the public functions, and the methods that the API reference lists.
-- Actors may use it, so it needs nothing from busted.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local net = require "moonstage.io"
local S = require "moonstage.stream"

local targets = {}

-- A setting has what a call needs to pass its first checks. `extras` returns additional plausible arguments,
-- `prepare` runs in the script, and `clock` is virtual unless it says otherwise. `fixture` has a scratch `path` and
-- the `url` of the spec's own server. No other string is a path or an address.
local STREAMS = {
  extras = function()
    return { { "a source", S.range(1, 3) }, { "a flow", S.flow() }, { "a sink", S.ignore() } }
  end,
}
local FILES = { extras = function(fixture) return { { "a path", fixture.path } } end }
local WEB = { clock = "real", extras = function(fixture) return { { "a URL", fixture.url } } end }
local MEMBER = {
  suffix = " in a cluster",
  prepare = function() ms.cluster.join { secret = ("x"):rep(32) } end,
  extras = function() return { { "a word", "word" } } end,
}
-- As paths, the names of its nodes are directories, which nothing can write.
local LAB = {
  in_script_only = true,
  endless = { "^Lab:run%(math.huge", "^Lab:run%(2^63" },
  extras = function() return { { "a node", "." }, { "another node", ".." }, { "a group", { "." } } } end,
}
local PLAIN = {}

local MODULE_SETTINGS = { stream = { STREAMS }, io = { FILES }, http = { WEB }, cluster = { PLAIN, MEMBER } }

local function source() return S.range(1, 3) end
local function subscriber() return (S.ignore():subscriber()) end
local function file(fixture) return net.open(fixture.path, "w+") end

local function connection()
  return net.connect(net.listen(0).address)
end

local function reply_handle()
  ms.spawn(actors.test_actor):ask_async("call", function() ms.parent():tell("handle", ms.defer()) end)
  return ms.receive("handle")
end

local function subscription()
  local owner = ms.self()
  local function ignore() end
  S.tick(1):subscribe {
    on_subscribe = function(_, received) owner:tell("subscription", received) end,
    on_next = ignore, on_error = ignore, on_complete = ignore,
  }
  return ms.receive("subscription")
end

-- For each type of the reference that has methods: how to create an instance. False if only users do.
local FACTORIES = {
  Ref = { function() return ms.spawn(actors.echo) end, is_consumed = true },
  Future = { function() return ms.spawn(actors.echo):ask_async() end, is_consumed = true },
  ReplyHandle = { reply_handle },
  Timer = { function() return ms.after(1, "tick") end },
  Channel = { function() return ms.channel() end },
  ChannelWriter = { function() return ms.channel(ms.pattern.number):writer() end },
  Breaker = { function() return ms.breaker() end },
  EntityRef = { function() return ms.spawn(ms.entities { actors.echo }):ref(1) end },
  Probe = { function() return require("moonstage.testing").probe() end },
  Blueprint = { source, STREAMS },
  Operators = { source, STREAMS },
  Source = { source, STREAMS },
  Publisher = { source, STREAMS },
  Flow = { function() return S.flow() end, STREAMS },
  Sink = { function() return S.ignore() end, STREAMS },
  Graph = { function() return source():to(S.ignore()) end, STREAMS },
  Hub = { function() return S.queue() end, STREAMS },
  Subscriber = { subscriber },
  Subscription = { subscription },
  ["io.Handle"] = { file },
  ["io.File"] = { file },
  ["io.Server"] = { function() return net.listen(0) end },
  ["io.Connection"] = { connection },
  ["io.Stream"] = { connection },
  ["io.Process"] = { function() return net.spawn { "true" } end, { clock = "real" } },
  HttpStream = { function(fixture) return require("moonstage.http").open(fixture.url) end, WEB },
  Lab = { function() return require("moonstage.lab").new { nodes = { ".", ".." }, one_vm = true } end, LAB },
  Store = false,
}

local files = {}

local function read_lines(path)
  if not files[path] then
    files[path] = {}
    for line in io.lines(path) do table.insert(files[path], line) end
  end
  return files[path]
end

---Whether the comment above a function marks it as internal.
local function is_internal(f)
  local info = debug.getinfo(f, "S")
  if info.what ~= "Lua" then return false end
  local lines, at = read_lines(info.source:sub(2)), info.linedefined - 1
  while lines[at] and lines[at]:find("^%s*%-%-%-") do
    if lines[at]:find("@package") or lines[at]:find("@private") then return true end
    at = at - 1
  end
  return false
end

local function list_public_fields(owner)
  local names = {}
  for name, value in next, owner do
    local is_hidden = type(value) == "function" and is_internal(value)
    if type(name) == "string" and name:find("^%l") and not is_hidden then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

---The modules of the reference, each with the names of its functions, and its methods as { type, name }.
local function read_reference()
  local modules, methods, heading = {}, {}, nil
  for _, line in ipairs(read_lines("docs/reference.md")) do
    local module = line:match("^## (%S+)")
    if module then modules[#modules + 1], heading = { name = module }, nil end
    heading = line:match("^### (%S+)") or heading
    local method = line:match("^| `:([%w_]+)%(") or line:match("^| `([%w_]+)%??: [%a ]*fun%(self")
    if method then methods[#methods + 1] = { heading, method } end
    local name = not heading and line:match("^| `[%w_.]-([%w_]+)%(")
    if name then table.insert(modules[#modules], name) end
  end
  return modules, methods
end

---@return { name: string, setting: table, f: function?, type: string?, method: string? }[]
---@return string[] missed The entries of the reference that have no target.
function targets.list()
  local modules, methods = read_reference()
  local found, missed, seen = {}, {}, {}
  local function walk(path, value)
    local meta = type(value) == "table" and getmetatable(value)
    if meta and meta.__pairs then value = select(2, meta.__pairs(value)) end -- A module that loads lazily.
    if seen[value] or type(value) ~= "function" and type(value) ~= "table" then return end
    seen[value] = true
    if type(value) == "table" then
      for _, name in ipairs(list_public_fields(value)) do walk(path .. "." .. name, value[name]) end
      return
    end
    for _, setting in ipairs(MODULE_SETTINGS[path:match("^moonstage%.(%a+)%.")] or { PLAIN }) do
      found[#found + 1] = { name = path, setting = setting, f = value }
    end
  end
  for _, module in ipairs(modules) do
    local exported = require(module.name)
    walk(module.name, exported)
    for _, name in ipairs(module) do
      local f = type(exported) == "function" and exported or exported[name]
      if not seen[f] then missed[#missed + 1] = module.name .. "." .. name end
    end
  end
  for _, each in ipairs(methods) do
    local factory, name = FACTORIES[each[1]], each[1] .. ":" .. each[2]
    if factory == nil then missed[#missed + 1] = name end
    if factory then
      found[#found + 1] = { name = name, setting = factory[2] or PLAIN, type = each[1], method = each[2] }
    end
  end
  return found, missed
end

---Returns the function that calls a target, on a new object if it is a method, and that method by itself.
---@return function call
---@return function? method
function targets.bind(target, fixture)
  if target.f then return target.f end
  local factory = FACTORIES[target.type]
  local object = factory[1](fixture)
  local method = assert(object[target.method], target.name .. " does not exist")
  return function(...)
    if factory.is_consumed and not fixture.has_shut_down then object = factory[1](fixture) end
    return method(object, ...)
  end, method
end

return targets
