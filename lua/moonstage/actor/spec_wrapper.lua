-- The shared parts of the functions that wrap one spec in another, such as `ms.pool` and `ms.breaker`.
local check = require "moonstage.util.check"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"

local spec_wrapper = {}

---The options that go to the outer spec, which `build_outer` validates.
local OUTER_OPTIONS = schema.merge(spec.OPTIONS, spec.CHILD_OPTIONS)
for name in pairs(OUTER_OPTIONS) do OUTER_OPTIONS[name] = "any" end

---Returns a schema with a wrapper's own options and those of its outer spec.
---@param ... moonstage.OptionSchema
---@return moonstage.OptionSchema
function spec_wrapper.build_schema(...)
  return schema.merge(OUTER_OPTIONS, ...)
end

---Returns a copy of the wrapped spec, from either `{ spec, ... }` or `{ behaviour, arg1, ... }`.
---@param call_name string
---@param options table
---@return moonstage.Spec
function spec_wrapper.get_inner(call_name, options)
  local length = spec.get_length(call_name, options)
  if type(options[1]) == "table" then
    if length > 1 then check.fail("%s takes one spec, and its arguments go inside it", call_name) end
    return spec.copy(call_name, options[1])
  end
  local inner = { n = length }
  for i = 1, length do inner[i] = options[i] end
  return spec.copy(call_name, inner)
end

---Copies the spec options in `options` to `outer`, and returns a validated copy of that.
---@param call_name string
---@param options table
---@param outer moonstage.Spec
---@return moonstage.Spec
function spec_wrapper.build_outer(call_name, options, outer)
  for name in pairs(OUTER_OPTIONS) do outer[name] = options[name] end
  return spec.copy(call_name, outer, spec.CHILD_SCHEMA)
end

return spec_wrapper
