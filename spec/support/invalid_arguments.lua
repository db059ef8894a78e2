-- Calls the public functions with invalid arguments.
-- Actors may use it, so it needs nothing from busted.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local targets = require "spec.support.targets"

local invalid_arguments = {}

local CALLERS_LINE = "^%S*spec/support/[%a_]+%.lua:%d+: "
local RAW_ERRORS = { "attempt to ", "bad argument", "integer representation", "stack overflow", "assertion failed" }

local function idle() return {} end

---No string here is a path or an address, so no call can reach a file or a socket.
---@param fixture { live: moonstage.Ref, dead: moonstage.Ref }
---@param extras table[] Additional plausible values.
local function build_values(fixture, extras)
  local cycle = {}
  cycle[1], cycle.self = cycle, cycle
  local values = {
    { "a string", "\0a" }, { "1", 1 }, { "a function", idle }, { "a ref", fixture.live }, { "{}", {} },
    { "nil" }, { "false", false }, { "NaN", 0 / 0 }, { "math.huge", math.huge }, { "-1", -1 }, { "0.5", 0.5 },
    { "2^63", 2 ^ 63 }, { "-1e308", -1e308 }, { '""', "" }, { "a dead ref", fixture.dead }, { "a cycle", cycle },
    { "a coroutine", coroutine.create(idle) }, { "a file", io.stdout },
  }
  for i, extra in ipairs(extras) do table.insert(values, i, extra) end
  for i = 1, #extras + 5 do values[i].is_plausible = true end
  return values
end

---An error is clear if it is an error object, or the library's own message, with the caller's line or the call's name.
---@return boolean ok
---@return any result The result or the error.
---@return string? finding
local function call(f, ...)
  local ok, result = pcall(function(...) return (f(...)) end, ...)
  if ok or type(result) == "table" and type(result.code) == "string" then return ok, result end
  local clear = type(result) == "string" and (result:find(CALLERS_LINE) or result:find("^ms%.[%w_.]+[: ]"))
  for _, raw in ipairs(RAW_ERRORS) do clear = clear and not result:find(raw, 1, true) end
  return false, result, not clear and tostring(result) or nil
end

local Checker = {}
Checker.__index = Checker

---`report(event, text)` receives "start" for each call, "finding" for an unclear error, and "again" for a call that
---must be repeated if the run is resumed. Calls in `skip` are omitted.
function invalid_arguments.create_checker(target, fixture, skip, report)
  local extras = target.setting.extras and target.setting.extras(fixture) or {}
  local f, method = targets.bind(target, fixture)
  return setmetatable({
    name = target.name, f = f, method = method, values = build_values(fixture, extras), extras = extras,
    endless = target.setting.endless or {}, skip = skip, report = report,
  }, Checker)
end

function Checker:try(name, f, arguments, is_needed)
  local labels, values = {}, {}
  for i, argument in ipairs(arguments) do labels[i], values[i] = argument[1], argument[2] end
  local label = ("%s(%s)"):format(name, table.concat(labels, ", "))
  if self.skip[label] then return nil end
  for _, pattern in ipairs(self.endless) do
    if label:find(pattern) then return nil end
  end
  self.report("start", label)
  local _, result, finding = call(f, actors.unpack(values, 1, #arguments))
  if finding then self.report("finding", label, finding) end
  if is_needed then self.report("again", label) end
  return result
end

---The option names are parsed from the error for an unknown option.
function Checker:check_options(before)
  local function with(label, options, is_needed)
    local arguments = { actors.unpack(before) }
    arguments[#arguments + 1] = { label, options }
    return self:try(self.name, self.f, arguments, is_needed)
  end
  for _, first in ipairs { { "nil" }, { "f", idle }, self.extras[1] or { "a string", "\0a" } } do
    local option_error = with(("{ %s, unknown = 1 }"):format(first[1]), { first[2], ["?????????"] = 1 }, true)
    local known = type(option_error) == "string" and option_error:match("%?%?%?.*one of: ([%w_, ]*)") or ""
    for option in known:gmatch("[%w_]+") do
      for _, value in ipairs(self.values) do
        with(("{ %s, %s = %s }"):format(first[1], option, value[1]), { first[2], [option] = value[2] })
      end
    end
  end
end

---Passes each value at each position, after plausible values. Recurses for one value of each distinct outcome.
function Checker:check_position(before, depth)
  local position, outcomes = #before + 1, {}
  self:check_options(before)
  for _, value in ipairs(self.values) do
    before[position] = value
    local result = self:try(self.name, self.f, before, value.is_plausible)
    local outcome = type(result) == "string" and result:gsub(", got .*", "") or type(result)
    if value.is_plausible and position < depth and not outcomes[outcome] then
      outcomes[outcome] = true
      self:check_position(before, depth)
    end
    before[position] = nil
  end
end

---@param depth integer The maximum argument count.
function Checker:check_calls(depth)
  for _, value in ipairs(self.method and self.values or {}) do self:try(self.name .. " on ", self.method, { value }) end
  self:try(self.name, self.f, {})
  self:check_position({}, depth)
end

---The behaviour of an actor that checks a target, and reports to its parent.
function invalid_arguments.checker_actor(target, fixture, skip)
  local function report(...) ms.parent():tell("report", ...) end
  invalid_arguments.create_checker(target, fixture, skip, report):check_calls(3)
  report("done")
end

return invalid_arguments
