-- Helpers of the blueprint DSL: constructors of parts, and checks of blueprints' shapes.
-- A blueprint is a list of *parts*, such as a step (stages/steps.lua) or a stage (runtime/stage.lua).
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"

local dsl = {}

-- Consecutive steps are nested calls, so this limit bounds the stack depth.
local MAX_PARTS = 1000

---The kind of a blueprint or graph item, which determines its ports.
---@alias moonstage.stream.Shape "source"|"flow"|"sink"|"graph"|"junction"|"inlet"|"outlet"

---@param value any
---@return moonstage.stream.Shape?
function dsl.get_shape(value)
  local meta = type(value) == "table" and getmetatable(value)
  return type(meta) == "table" and meta.__stream_shape or nil
end

---Formats a value for an error message, naming its shape if it has one.
---@param value any
---@return string
function dsl.format_value(value)
  local shape = dsl.get_shape(value)
  return shape and (shape:find("^[io]") and "an " or "a ") .. shape or check.format_value(value)
end

---@param name string
---@param value any
---@param shape moonstage.stream.Shape
function dsl.check_shape(name, value, shape)
  if dsl.get_shape(value) ~= shape then check.fail("%s must be a %s, got %s", name, shape, dsl.format_value(value)) end
end

---Wraps each method so that it raises a usage error if it is called with a dot.
---@param noun string
---@param methods table<string, any>
---@param class table
function dsl.require_colon_calls(noun, methods, class)
  for method_name, method in pairs(methods) do
    if type(method) == "function" then
      methods[method_name] = function(self, ...)
        if getmetatable(self) ~= class then check.fail("call it with a colon, as in %s:%s(...)", noun, method_name) end
        return method(self, ...)
      end
    end
  end
end

---Checks for a sequence. Holes and named fields are rejected, because their values would be
---silently skipped.
---@param name string
---@param list any
function dsl.check_list(name, list)
  if type(list) ~= "table" or dsl.get_shape(list) then
    check.fail("%s must be a list, got %s", name, dsl.format_value(list))
  end
  local length, count = #list, 0
  for _ in pairs(list) do count = count + 1 end
  for i = 1, length do
    if list[i] == nil then count = -1 end
  end
  if count == length then return end
  for key in pairs(list) do
    if type(key) ~= "number" or key < 1 or key % 1 ~= 0 then
      check.fail("%s must be a list, but has the key %s", name, check.format_value(key))
    end
  end
  check.fail("%s has a hole, and nil cannot be an element", name)
end

---@param first moonstage.stream.Part[]
---@param second moonstage.stream.Part[]
---@return moonstage.stream.Part[]
function dsl.concat_parts(first, second)
  if #first + #second > MAX_PARTS then check.fail("a blueprint has at most %d operators in sequence", MAX_PARTS) end
  local parts = {}
  for i, part in ipairs(first) do parts[i] = part end
  for i, part in ipairs(second) do parts[#first + i] = part end
  return parts
end

---Returns a blueprint of the same shape as `model`, with `parts`.
---@generic T
---@param model T
---@param parts moonstage.stream.Part[]
---@param name? string
---@return T
function dsl.with_parts(model, parts, name)
  return setmetatable({ parts = parts, name = name }, getmetatable(model))
end

---@param label string
---@param step function
---@param ... any
---@return moonstage.stream.Part
function dsl.new_step(label, step, ...)
  return { label = label, step = step, args = compat.pack(...) }
end

---@param label string
---@param logic function
---@param ... any
---@return moonstage.stream.Part
function dsl.new_stage(label, logic, ...)
  return { label = label, logic = logic, args = compat.pack(...) }
end

---@param label string
---@param logic function
---@param ... any
---@return moonstage.stream.Part
function dsl.new_sink(label, logic, ...)
  return { label = label, logic = logic, args = compat.pack(...), is_sink = true }
end

return dsl
