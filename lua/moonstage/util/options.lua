-- Validates option tables against a schema, and fills in defaults.
--
--   local schema = require "moonstage.util.options"
--   local OPTIONS = {
--     name = "string",                                       -- a Lua type name, or "any"
--     timeout = check.duration,                              -- a validator
--     size = { schema.integer(1), required = true },         -- either of those, with attributes
--     burst = { schema.integer(1), default = 1, requires = "rate" },
--   }
--   local settings = schema.parse("ms.example", options, OPTIONS)
local check = require "moonstage.util.check"

local schema = {}

---Raises if `value` is invalid. A result other than nil replaces the value.
---@alias moonstage.OptionValidator fun(name: string, value: any): any

---@class moonstage.OptionRule
---@field [1] string|moonstage.OptionValidator
---@field default? any Used as it is, without validation.
---@field required? boolean
---@field requires? string Another option, without which this one is an error.

---@alias moonstage.OptionSchema table<string, string|moonstage.OptionValidator|moonstage.OptionRule>

local NO_OPTIONS = {}

---@param validator string|moonstage.OptionValidator
---@param name string
---@param value any
---@return any value
local function validate(validator, name, value)
  if type(validator) == "string" then
    if validator ~= "any" then check.type(name, value, validator) end
    return value
  end
  local converted = validator(name, value)
  if converted == nil then return value end
  return converted
end

---@type table<moonstage.OptionSchema, table<string, moonstage.OptionRule>>
local fallback_rules_cache = setmetatable({}, { __mode = "k" })

---Returns the rules that apply to an absent option. They are cached, since each spawn with a spec parses options.
---@param rules moonstage.OptionSchema
---@return table<string, moonstage.OptionRule>
local function get_fallback_rules(rules)
  if fallback_rules_cache[rules] then return fallback_rules_cache[rules] end
  local fallback_rules = {}
  for name, rule in pairs(rules) do
    if type(rule) == "table" and (rule.required or rule.default ~= nil) then fallback_rules[name] = rule end
  end
  fallback_rules_cache[rules] = fallback_rules
  return fallback_rules
end

---Returns a plain copy of `options` that includes the options that it inherits through `__index`.
---@param options table
---@param rules moonstage.OptionSchema
---@return table
local function copy_with_inherited(options, rules)
  local copy = {}
  for name in pairs(rules) do copy[name] = options[name] end
  for name, value in pairs(options) do copy[name] = value end
  return copy
end

---@param owner_name string
---@param separator string Joins `owner_name` and an option's name in messages.
---@param options any
---@param rules moonstage.OptionSchema
---@return table settings
local function parse_named(owner_name, separator, options, rules)
  if type(options) ~= "table" then check.fail_mismatch(owner_name .. ": the options", "a table", options) end
  local settings = {}
  if getmetatable(options) then options = copy_with_inherited(options, rules) end
  for name, value in pairs(options) do
    local rule = rules[name]
    if rule == type(value) then
      settings[name] = value
    elseif type(rule) == "table" then
      if rule.requires and options[rule.requires] == nil then
        check.fail("%s: option '%s' requires '%s'", owner_name, name, rule.requires)
      end
      settings[name] = validate(rule[1], owner_name .. separator .. name, value)
    elseif rule then
      settings[name] = validate(rule --[[@as moonstage.OptionValidator]], owner_name .. separator .. name, value)
    elseif type(name) ~= "number" then
      check.fail("%s: unknown option '%s'; %s", owner_name, tostring(name), check.suggest_name(name, rules))
    end
  end
  for name, rule in pairs(get_fallback_rules(rules)) do
    if settings[name] == nil then
      if rule.required then validate(rule[1], owner_name .. separator .. name, nil) end
      settings[name] = rule.default
    end
  end
  return settings
end

---@param owner_name string
---@param options any
local function reject_positional(owner_name, options)
  for key in pairs(type(options) == "table" and options or NO_OPTIONS) do
    if type(key) == "number" then
      check.fail("%s takes only named options, got a value at index %s", owner_name, tostring(key))
    end
  end
end

---Validates a table of named options. An unknown name is an error that suggests the nearest known one.
---@param call_name string
---@param options any Nil is an empty table.
---@param rules moonstage.OptionSchema
---@return table settings A new table with the validated values and the defaults.
function schema.parse(call_name, options, rules)
  if options == nil then options = NO_OPTIONS end
  reject_positional(call_name, options)
  return parse_named(call_name, ": ", options, rules)
end

---Like `parse`, for a table that also has positional values, such as a spec. The result omits those.
---@param call_name string
---@param options any
---@param rules moonstage.OptionSchema
---@return table settings
function schema.parse_mixed(call_name, options, rules)
  return parse_named(call_name, ": ", options, rules)
end

---Returns a schema with the rules of all the arguments. Of two rules for one option, the later is used.
---@param ... moonstage.OptionSchema
---@return moonstage.OptionSchema
function schema.merge(...)
  local merged = {}
  for _, rules in ipairs { ... } do
    for name, rule in pairs(rules) do merged[name] = rule end
  end
  return merged
end

---Returns a validator for an integer from `min` to `max`.
---@param min integer
---@param max? number 2^31 - 1 by default.
---@return moonstage.OptionValidator
function schema.integer(min, max)
  return function(name, value) check.integer(name, value, min, max) end
end

---Returns a validator that accepts the keys of `choices`, and leaves the value as it is.
---@param choices table<string, any>
---@return moonstage.OptionValidator
function schema.choice(choices)
  return function(name, value) check.choice(name, value, choices) end
end

---Returns a validator that parses a nested table of options.
---@param rules moonstage.OptionSchema
---@return moonstage.OptionValidator
function schema.nested(rules)
  return function(name, value)
    reject_positional(name, value)
    return parse_named(name, ".", value, rules)
  end
end

---Returns a validator that accepts `false` and whatever `validator` accepts.
---@param validator string|moonstage.OptionValidator
---@return moonstage.OptionValidator
function schema.or_false(validator)
  return function(name, value) return value and validate(validator, name, value) end
end

return schema
