-- Support for tests: a new system for each test, a virtual clock, and probes.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local pattern = require "moonstage.actor.pattern"
local schema = require "moonstage.util.options"

local testing = {}

local EXPECT_TIMEOUT, EXPECT_NONE_TIMEOUT = 3, 0.1
local OPTIONS = {
  clock = { schema.choice { virtual = true, real = true }, default = "virtual" }, seed = schema.integer(0, 2 ^ 53),
}
local FORMAT_LIMITS = { depth = 3, fields = 12, bytes = 80 }
local NEXT, WATCH, TIMEOUT = "$probe.next", "$probe.watch", "$probe.timeout"

local is_virtual = false

---The options of `testing.start`.
---@class moonstage.TestOptions
---@field clock? "virtual"|"real" A virtual clock advances only when all actors wait; "virtual" by default.
---@field seed? integer Seeds the order in which actors run under the virtual clock; 1 by default.
---@field [string] any The options of `ms.configure`. `log_level` is "off" by default.

---Shuts down the current system, if there is one, and starts a new one.
---@param options? moonstage.TestOptions
function testing.start(options)
  if options == nil then options = {} end
  check.type("testing.start: the options", options, "table")
  local settings = schema.parse("testing.start", { clock = options.clock, seed = options.seed }, OPTIONS)
  local virtual = settings.clock == "virtual"
  if settings.seed and not virtual then check.fail("testing.start: a seed needs the virtual clock") end
  local configuration = { log_level = "off" }
  for name, value in pairs(options) do
    if not OPTIONS[name] then configuration[name] = value end
  end
  core.reset(virtual and (options.seed or 1) or nil)
  is_virtual = virtual
  ms.configure(configuration)
end

---Shuts the test's system down.
---@return boolean in_time False if work was lost at the shutdown deadline.
function testing.stop()
  is_virtual = false
  return core.reset()
end

---@param call_name string
local function check_virtual_clock(call_name)
  if not is_virtual then check.fail("%s needs the virtual clock of testing.start()", call_name) end
end

---Advances the virtual clock by `seconds`, and runs every timer that expires in that time.
---@async
---@param seconds number
function testing.advance(seconds)
  check.duration("testing.advance: the time", seconds)
  check_virtual_clock("testing.advance")
  ms.sleep(seconds)
end

---Runs the actors until all are idle or waiting, without advancing the virtual clock.
---@async
function testing.settle()
  check_virtual_clock("testing.settle")
  ms.sleep(0)
end

---@param value any
---@param depth integer
---@return string
local function format_value(value, depth)
  if type(value) == "string" then
    local truncated = #value > FORMAT_LIMITS.bytes and value:sub(1, FORMAT_LIMITS.bytes) .. "..." or value
    return (("%q"):format(truncated):gsub("\\\n", "\\n"))
  end
  if type(value) ~= "table" then return tostring(value) end
  local metatable = getmetatable(value)
  if errors.is(value) then return "<" .. tostring(value) .. ">" end
  if type(metatable) == "table" and metatable.__tostring then return tostring(value) end
  if depth == FORMAT_LIMITS.depth then return "{...}" end
  local items, named = {}, {}
  for i, item in ipairs(value) do items[i] = format_value(item, depth + 1) end
  for key, item in pairs(value) do
    if not items[key] then
      local name = type(key) == "string" and key:match("^[%a_][%w_]*$") or "[" .. format_value(key, depth + 1) .. "]"
      named[#named + 1] = name .. " = " .. format_value(item, depth + 1)
    end
  end
  table.sort(named)
  for _, field in ipairs(named) do items[#items + 1] = field end
  if #items == 0 then return "{}" end
  local item_text = table.concat(items, ", ", 1, math.min(#items, FORMAT_LIMITS.fields))
  return "{ " .. item_text .. (#items > FORMAT_LIMITS.fields and ", ... }" or " }")
end

---@param values { n: integer, [integer]: any }
---@return string
local function format_values(values)
  local parts = {}
  for i = 1, values.n do parts[i] = format_value(values[i], 0) end
  return "(" .. table.concat(parts, ", ") .. ")"
end

---The behaviour of a probe. It applies the timeout itself, so that no message is lost in a late reply.
---@package
---@return table handlers
function testing.probe_behaviour()
  local queue, first, last = {}, 1, 0
  local reader, timer
  local function reply_to_reader(...)
    timer:cancel()
    reader:reply(...)
    reader = nil
  end
  return {
    [WATCH] = function(ref) ms.watch(ref) end,
    [TIMEOUT] = function() reply_to_reader() end,
    [NEXT] = function(seconds)
      local entry = queue[first]
      if entry then
        queue[first], first = nil, first + 1
        return entry.values, entry.reply_handle
      end
      reader, timer = ms.defer(), ms.after(seconds, TIMEOUT)
    end,
    ms.otherwise(function(...)
      local values, reply_handle = compat.pack(...), core.is_ask() and ms.defer() or nil
      if reader then return reply_to_reader(values, reply_handle) end
      last = last + 1
      queue[last] = { values = values, reply_handle = reply_handle }
    end),
  }
end

---An actor that records the messages that it receives, for a test to check in order.
---@class moonstage.Probe
---@field ref moonstage.Ref The address to give to the actors under test.
---@field private reply_handle? table
local Probe = {}
Probe.__index = Probe

---Exported so that it is sent by name.
---@package
testing.Probe = Probe

---Starts a probe.
---@return moonstage.Probe
function testing.probe()
  return setmetatable({ ref = ms.spawn(testing.probe_behaviour) }, Probe)
end

---Takes the next message. Raises an error unless it arrives within `seconds` and matches the patterns.
---@async
---@param seconds number
---@param ... any One pattern for each value, as in `ms.case`. Further values are ignored.
---@return any ... All the values of the message.
function Probe:expect_within(seconds, ...)
  check.method_call("probe:expect_within", self, Probe)
  check.duration("probe:expect_within: the time", seconds)
  local patterns, matchers = compat.pack(...), {}
  for i = 1, patterns.n do matchers[i] = pattern.new_matcher(patterns[i]) end
  local values
  values, self.reply_handle = self.ref:ask_within(math.huge, NEXT, seconds)
  if not values then
    check.fail("the probe expected %s, but nothing came within %g s",
      patterns.n > 0 and format_values(patterns) or "a message", seconds)
  end
  for i, matches in ipairs(matchers) do
    if not matches(values[i]) then
      check.fail("the probe got another message, which differs in value %d\nexpected: %s\n     got: %s",
        i, format_values(patterns), format_values(values))
    end
  end
  return compat.unpack(values, 1, values.n)
end

---Calls `expect_within` with a timeout of 3 s.
---@async
---@param ... any
---@return any ...
function Probe:expect(...)
  check.method_call("probe:expect", self, Probe)
  return self:expect_within(EXPECT_TIMEOUT, ...)
end

---Raises an error if a message is queued, or arrives within `seconds`.
---@async
---@param seconds? number 0.1 by default.
function Probe:expect_none(seconds)
  check.method_call("probe:expect_none", self, Probe)
  if seconds == nil then seconds = EXPECT_NONE_TIMEOUT end
  check.duration("probe:expect_none: the time", seconds)
  local values = self.ref:ask_within(math.huge, NEXT, seconds)
  if values then check.fail("the probe expected nothing for %g s, but got %s", seconds, format_values(values)) end
end

---Replies to the ask that `expect` took last.
---@param ... any
function Probe:reply(...)
  check.method_call("probe:reply", self, Probe)
  if not self.reply_handle then check.fail("probe:reply: the last message was not an ask, or has been answered") end
  self.reply_handle:reply(...)
  self.reply_handle = nil
end

---Makes the probe receive `"terminated", ref, reason` when `ref` stops.
---@async
---@param ref moonstage.Ref
function Probe:watch(ref)
  check.method_call("probe:watch", self, Probe)
  check.ref("probe:watch: the actor", ref)
  self.ref:ask(WATCH, ref)
end

return testing
