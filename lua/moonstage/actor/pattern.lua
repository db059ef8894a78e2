-- Patterns. A pattern is converted to plain data, which can be sent, and that is compiled to a matcher function.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local type = type

local pattern = {}

local MAX_DEPTH = 100

---A condition on one value. Literals, refs and tables of patterns are patterns too.
---@class moonstage.Pattern
---@field op string
---@field [integer] any
local Pattern = {}

---@param op string
---@param ... any
---@return moonstage.Pattern
local function new_pattern(op, ...)
  return setmetatable({ op = op, ... }, Pattern)
end

---The pattern constructors of `ms.pattern`.
---@class moonstage.Patterns
---@field any moonstage.Pattern Matches every value, including nil.
---@field none moonstage.Pattern Matches nil, or a missing field.
---@field boolean moonstage.Pattern Matches a boolean.
---@field number moonstage.Pattern Matches a number.
---@field integer moonstage.Pattern Matches a number with no fractional part.
---@field string moonstage.Pattern Matches a string.
---@field table moonstage.Pattern Matches a table.
---@field func moonstage.Pattern Matches a function.
---@field userdata moonstage.Pattern Matches a userdata.
---@field ref moonstage.Pattern Matches a ref.
local P = { any = new_pattern("any"), integer = new_pattern("integer"), ref = new_pattern("ref") }
for _, type_name in ipairs { "nil", "boolean", "number", "string", "table", "function", "userdata" } do
  P[type_name] = new_pattern("type", type_name)
end
P.none, P.func = P["nil"], P["function"]

---@param call_name string
---@param bound any
local function check_bound(call_name, bound)
  if type(bound) ~= "string" and (type(bound) ~= "number" or bound ~= bound) then
    check.fail_mismatch(call_name .. ": the bound", "a number or a string", bound)
  end
end

---Matches a value of the same type as `bound` that is greater than it.
---@param bound number|string
---@return moonstage.Pattern
function P.gt(bound)
  check_bound("P.gt", bound)
  return new_pattern("gt", bound)
end

---Matches a value of the same type as `bound` that is less than it.
---@param bound number|string
---@return moonstage.Pattern
function P.lt(bound)
  check_bound("P.lt", bound)
  return new_pattern("lt", bound)
end

---Matches a value from `low` to `high`, inclusive.
---@param low number|string
---@param high number|string
---@return moonstage.Pattern
function P.between(low, high)
  check_bound("P.between", low)
  check.type("P.between: the upper bound", high, type(low))
  return new_pattern("between", low, high)
end

---Matches a value that any of the patterns matches.
---@param ... any Patterns.
---@return moonstage.Pattern
function P.one_of(...)
  local choices, arguments = new_pattern("one_of"), compat.pack(...)
  for i = 1, arguments.n do choices[i] = pattern.to_data(arguments[i]) end
  if not choices[1] then check.fail("P.one_of needs at least one pattern") end
  return choices
end

---Matches a string in which `string.match` finds `lua_pattern`.
---@param lua_pattern string
---@return moonstage.Pattern
function P.match(lua_pattern)
  check.type("P.match: the pattern", lua_pattern, "string")
  return new_pattern("match", lua_pattern)
end

---Matches a value for which `predicate` returns a true value.
---@param predicate fun(value: any): any It must not wait.
---@return moonstage.Pattern
function P.where(predicate)
  check.type("P.where: the predicate", predicate, "function")
  return new_pattern("where", predicate)
end

pattern.P = setmetatable(P, {
  __index = function(_, name)
    check.fail("ms.pattern has no '%s'; %s", tostring(name), check.suggest_name(name, P))
  end,
})

---@return string
function Pattern:__tostring()
  if self.op == "type" then return "P." .. self[1] end
  local arguments = {}
  for i, part in ipairs(self) do
    arguments[i] = type(part) ~= "table" and check.format_value(part)
      or part.op == "equal" and check.format_value(part[1]) or "..."
  end
  return "P." .. self.op .. (arguments[1] and "(" .. table.concat(arguments, ", ") .. ")" or "")
end

---Returns a copy of a pattern as tables with no metatables.
---@param source any
---@param depth? integer
---@return table
function pattern.to_data(source, depth)
  depth = depth or 1
  if type(source) == "function" then check.fail("a function is not a pattern; use P.where(f)") end
  if type(source) ~= "table" then return { op = "equal", source } end
  if depth > MAX_DEPTH then
    check.fail("a pattern is nested more than %d levels deep, or contains itself", MAX_DEPTH)
  end
  local is_pattern_object = getmetatable(source) == Pattern
  local data = { op = is_pattern_object and source.op or "fields" }
  for key, part in (is_pattern_object and ipairs or pairs)(source) do
    if is_pattern_object then
      data[key] = part
    else
      data[#data + 1] = key
      data[#data + 1] = pattern.to_data(part, depth + 1)
    end
  end
  return data
end

---@alias moonstage.Matcher fun(value: any): any

---@type table<string, fun(data: table): moonstage.Matcher>
local COMPILERS = {}

---@param data table
---@return moonstage.Matcher
function pattern.compile(data)
  return COMPILERS[data.op](data)
end

local function match_any() return true end

local function is_integer(value) return type(value) == "number" and value % 1 == 0 end

local function is_table(value) return type(value) == "table" end

function COMPILERS.any() return match_any end

function COMPILERS.integer() return is_integer end

function COMPILERS.ref() return core.is_ref end

function COMPILERS.where(data) return data[1] end

function COMPILERS.equal(data)
  local literal = data[1]
  return function(value) return value == literal end
end

function COMPILERS.type(data)
  local type_name = data[1]
  return function(value) return type(value) == type_name end
end

function COMPILERS.gt(data)
  local bound, type_name = data[1], type(data[1])
  return function(value) return type(value) == type_name and value > bound end
end

function COMPILERS.lt(data)
  local bound, type_name = data[1], type(data[1])
  return function(value) return type(value) == type_name and value < bound end
end

function COMPILERS.between(data)
  local low, high, type_name = data[1], data[2], type(data[1])
  return function(value) return type(value) == type_name and value >= low and value <= high end
end

function COMPILERS.match(data)
  local lua_pattern = data[1]
  return function(value) return type(value) == "string" and value:match(lua_pattern) ~= nil end
end

function COMPILERS.one_of(data)
  local matchers = {}
  for i, choice in ipairs(data) do matchers[i] = pattern.compile(choice) end
  return function(value)
    for i = 1, #matchers do
      if matchers[i](value) then return true end
    end
    return false
  end
end

function COMPILERS.fields(data)
  local matches_all = is_table
  for i = 1, #data, 2 do
    local matches_earlier, key, matches = matches_all, data[i], pattern.compile(data[i + 1])
    matches_all = function(value) return matches_earlier(value) and matches(value[key]) end
  end
  return matches_all
end

---@param source any
---@return fun(value: any): boolean
function pattern.new_matcher(source)
  local matches = pattern.compile(pattern.to_data(source))
  return function(value) return matches(value) and true or false end
end

return pattern
