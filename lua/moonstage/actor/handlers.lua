-- Compiles sets of handlers into a handler table, which the binding reads:
--   [tag]    the handler, if no case precedes it
--   [1]      the other cases in order, and `otherwise`; absent if there are none
--   [2]      the set of all tags, which a receive looks up in the actor's save queue
--   [3]      true if a message with any tag may match
--   [4]      true if a case calls a user's predicate, which must not wait
--   [false]  the cached selector function, which is not sent with the table
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local pattern = require "moonstage.actor.pattern"

---A table of handler functions by tag or channel, with cases in its list part; or the result of `ms.handlers`.
---@class moonstage.Handlers
---@field [any] function|moonstage.Case The handler for a tag or channel, or a case at an integer index.

---The result of `ms.case` or `ms.otherwise`, for the list part of a table of handlers.
---@class moonstage.Case
---@field tag? string
---@field patterns? table[] For the values after the tag, if there is one. Nil for `otherwise`.
---@field handler function
local Case = {}
Case.__index = Case

local handlers = {}

local MAX_PATTERNS = 100
local CASES, TAGS, TAKES_ANY_TAG, HAS_PREDICATES, SELECTOR = 1, 2, 3, 4, false

---@param value any
---@return string?
local function get_tag(value)
  if type(value) == "string" then return value end
  local metatable = getmetatable(value)
  return type(metatable) == "table" and metatable.__own_tag and metatable.__own_tag(value) or nil
end

---@param ... any
---@return moonstage.Case
function handlers.new_case(...)
  local arguments = compat.pack(...)
  local count, handler = arguments.n, arguments[arguments.n]
  check.type("ms.case: the handler, which comes last,", handler, "function")
  if count < 2 then check.fail("ms.case needs a pattern before its handler; ms.otherwise takes any message") end
  if count > MAX_PATTERNS + 1 then check.fail("ms.case takes at most %d patterns", MAX_PATTERNS) end
  local tag, patterns = get_tag(arguments[1]), {}
  for i = tag and 2 or 1, count - 1 do patterns[#patterns + 1] = pattern.to_data(arguments[i]) end
  return setmetatable({ tag = tag, patterns = patterns, handler = handler }, Case)
end

---@param handler function
---@return moonstage.Case
function handlers.new_default_case(handler)
  check.type("ms.otherwise: the handler", handler, "function")
  return setmetatable({ handler = handler }, Case)
end

---@param cases table
---@param tag string
---@param handler function
local function add_tag(cases, tag, handler)
  cases[#cases + 1] = { tag = tag, patterns = {}, handler = handler }
end

---@param cases table
---@param handler_table table
local function add_compiled(cases, handler_table)
  for tag, handler in pairs(handler_table) do
    if type(tag) == "string" then add_tag(cases, tag, handler) end
  end
  local other_cases = handler_table[CASES] or {}
  for _, case in ipairs(other_cases) do cases[#cases + 1] = case end
  cases.otherwise = cases.otherwise or other_cases.otherwise
end

---Adds the tags of a table, and of the tables that it inherits from through `__index`.
---@param call_name string
---@param cases table
---@param handler_set table
local function add_tags(call_name, cases, handler_set)
  local seen = {}
  while type(handler_set) == "table" and not seen[handler_set] do
    seen[handler_set] = true
    for key, handler in next, handler_set do
      local tag = get_tag(key)
      if not tag and type(key) ~= "number" then
        check.fail_mismatch(call_name .. ": a tag", "a string or a channel", key)
      end
      if tag and (type(handler) == "function" or tag:sub(1, 2) ~= "__") then
        check.type(("%s: the handler for '%s'"):format(call_name, tag), handler, "function")
        add_tag(cases, tag, handler)
      end
    end
    local metatable = getmetatable(handler_set)
    handler_set = type(metatable) == "table" and rawget(metatable, "__index") or nil
  end
end

---@param call_name string
---@param cases table
---@param handler_set any
local function add_handler_set(call_name, cases, handler_set)
  local handler_table = core.thaw(handler_set)
  if handler_table then return add_compiled(cases, handler_table) end
  if getmetatable(handler_set) == Case then handler_set = { handler_set } end
  if type(handler_set) ~= "table" then check.fail_mismatch(call_name, "a table of handlers", handler_set) end
  local last, otherwise = 0, nil
  for key in next, handler_set do last = type(key) == "number" and last + 1 or last end
  for i = 1, last do
    local case = handler_set[i]
    if getmetatable(case) ~= Case then
      check.fail_mismatch(("%s: item %d"):format(call_name, i), "an ms.case or ms.otherwise", case)
    elseif case.patterns then
      cases[#cases + 1] = { tag = case.tag, patterns = case.patterns, handler = case.handler }
    elseif otherwise then
      check.fail("%s: there can be only one ms.otherwise", call_name)
    else
      otherwise = case.handler
    end
  end
  add_tags(call_name, cases, handler_set)
  cases.otherwise = cases.otherwise or otherwise
end

---@param data table Cases, or patterns as data.
---@return boolean
local function has_predicates(data)
  for _, part in ipairs(data.patterns or data) do
    if type(part) == "table" and has_predicates(part) then return true end
  end
  return data.op == "where"
end

---@param cases table
---@return table handler_table
local function build_handler_table(cases)
  local handler_table, other_cases, tags, untagged = {}, { otherwise = cases.otherwise }, {}, false
  for _, case in ipairs(cases) do
    local tag = case.tag
    if tag and not (case.patterns[1] or untagged or tags[tag]) then
      handler_table[tag] = case.handler
    elseif not (tag and handler_table[tag]) then
      other_cases[#other_cases + 1] = case
    end
    if tag then tags[tag] = true end
    untagged = untagged or not tag
  end
  if other_cases[1] or other_cases.otherwise then
    handler_table[CASES], handler_table[TAGS], handler_table[TAKES_ANY_TAG] = other_cases, tags, untagged
      or other_cases.otherwise ~= nil
    handler_table[HAS_PREDICATES] = has_predicates(other_cases)
  end
  return handler_table
end

---@param call_name string
---@param ... any
---@return table handler_table
function handlers.compile(call_name, ...)
  local cases, sets = {}, compat.pack(...)
  for i = 1, math.max(sets.n, 1) do add_handler_set(call_name, cases, sets[i]) end
  return build_handler_table(cases)
end

---@param handler_set moonstage.Handlers
---@return moonstage.Handlers
function handlers.freeze(handler_set)
  return core.freeze(handlers.compile("ms.handlers", handler_set))
end

---@param ... moonstage.Handlers
---@return moonstage.Handlers
function handlers.combine(...)
  return core.freeze(handlers.compile("ms.or_else", ...))
end

---@type table<integer, function>
local selector_factories = {}

---Returns a generated function that creates selectors with `width` parameters, one for each message value that a case
---tests. With `...` a selector would be slower, and LuaJIT would not compile it reliably.
---@param width integer
---@return function
local function get_selector_factory(width)
  if selector_factories[width] then return selector_factories[width] end
  local names, tests = {}, {}
  for i = 1, width do
    names[i], tests[i] = "v" .. i, ("(not case[%d] or case[%d](v%d))"):format(i, i, i)
  end
  selector_factories[width] = assert(load(([[
    local by_tag, untagged, otherwise = ...
    return function(%s)
      local case = by_tag[v1] or untagged
      while case do
        if %s then return case.handler, case.takes_tag end
        case = case.next
      end
      return otherwise, true
    end]]):format(table.concat(names, ", "), table.concat(tests, " and ")), debug.getinfo(1, "S").source))
  return selector_factories[width]
end

---@param case table
---@param next_case table?
---@return table link A matcher for each message value by index, and the case to try next if one fails.
local function compile_case(case, next_case)
  local link = { handler = case.handler, takes_tag = not case.tag, next = next_case }
  if case.tag then link[1] = false end
  for _, data in ipairs(case.patterns) do link[#link + 1] = pattern.compile(data) end
  return link
end

---Builds the function that returns a message's handler, and whether that handler also receives the tag. It tries only
---the cases that have the message's tag or no tag.
---@param handler_table table
---@return fun(...: any): function?, boolean?
function handlers.build_selector(handler_table)
  local cases, by_tag, untagged, width = handler_table[CASES], {}, nil, 1
  for i = #cases, 1, -1 do
    local case = cases[i]
    if case.tag then
      by_tag[case.tag] = compile_case(case, by_tag[case.tag] or untagged)
    else
      untagged = compile_case(case, untagged)
      for tag, first in pairs(by_tag) do by_tag[tag] = compile_case(case, first) end
    end
    width = math.max(width, #case.patterns + (case.tag and 1 or 0))
  end
  local selector = get_selector_factory(width)(by_tag, untagged, cases.otherwise)
  rawset(handler_table, SELECTOR, selector)
  return selector
end

return handlers
