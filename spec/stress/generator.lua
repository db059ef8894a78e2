-- Generates a multi-module program from a random source. It prints the same text under any schedule.
local templates = require "spec.stress.templates"

local generator = {}

local MODULUS, MAX_CALL_DEPTH = 1000003, 3

local LEAF_VALUES = {
  "n", "n + 0.5", "'text ' .. n", "true", "false", "model.NULL", "model.COLORS[n % 3 + 1]", "model.Status.Order.PAID",
  "model.Vector.new(n, 2)", "{ [model.COLORS[2]] = n }", "model.make_accumulator(n % 9)",
}

-- Each starts a cycle when the heap has grown by a few percent. The full collection makes that apply at once.
generator.COLLECTOR_SETTINGS = _VERSION == "Lua 5.4" and {
  'collectgarbage("incremental", 104, 400, 10); collectgarbage()',
  'collectgarbage("generational", 2, 20); collectgarbage()',
} or { 'collectgarbage("setpause", 104); collectgarbage("setstepmul", 1000); collectgarbage()' }

local Generator = {}
Generator.__index = Generator

function Generator:make_value(depth)
  local source = self.source
  if depth == 0 or source:chance(30) then return source:pick(LEAF_VALUES) end
  local fields = {}
  for index = 1, source:int(1, 4) do
    fields[index] = (source:chance(50) and ("field%d = "):format(index) or "") .. self:make_value(depth - 1)
  end
  return "{ " .. table.concat(fields, ", ") .. " }"
end

---Replaces each `$name` in `template`, from `values` or with a new random choice.
function Generator:expand(template, values)
  local source = self.source
  values = values or {}
  template = template:gsub("%$name", values.name or "")
  return (template:gsub("%$([%a_]+)", function(key)
    if key == "call" then return values.call or source:pick(self.functions).expression end
    if key == "value" then return self:make_value(3) end
    if key == "k" then return source:int(2, 97) end
    if key == "size" then values.size = values.size or source:int(20, 150) end
    return assert(values[key] or self.constants[key], key)
  end))
end

function Generator:make_header()
  return 'local ms, model = require "moonstage", require "model"\n' .. table.concat(self.imports)
end

function Generator:make_behaviour()
  local statements = {}
  for index = 1, self.source:int(2, 6) do statements[index] = self:expand(self.source:pick(templates.STATEMENTS)) end
  return self:expand(templates.BEHAVIOUR, { statements = table.concat(statements, "\n      ") })
end

function Generator:add_module(module_name)
  local source = self.source
  local is_stateful, lines, added = source:chance(50), { self:make_header(), "local M = {}" }, {}
  if source:chance(50) then lines[#lines + 1] = 'if rawget(_G, "jit") then jit.off(true, true) end' end
  for index = 1, source:int(1, 4) do
    local callee = source:pick(self.functions)
    if callee.depth == MAX_CALL_DEPTH then callee = self.functions[1] end
    local choices = is_stateful and source:chance(70) and templates.STATEFUL_FUNCTIONS or templates.STATELESS_FUNCTIONS
    lines[#lines + 1] = self:expand(source:pick(choices), { name = "f" .. index, call = callee.expression })
    added[index] = { expression = ("%s.f%d"):format(module_name, index), depth = callee.depth + 1 }
  end
  for _, entry in ipairs(added) do self.functions[#self.functions + 1] = entry end
  if source:chance(50) then
    lines[#lines + 1] = ("local %s = M\nM.behaviour = %s"):format(module_name, self:make_behaviour())
    self.behaviours[#self.behaviours + 1] = module_name .. ".behaviour"
  end
  self.files[module_name .. ".lua"] = table.concat(lines, "\n") .. "\nreturn M\n"
  self.imports[#self.imports + 1] = ("local %s = require %q\n"):format(module_name, module_name)
end

---@param source table From `random.source`.
---@return table<string, string> files By file name. The program is "main.lua".
function generator.generate_program(source)
  local self = setmetatable({
    source = source, files = {}, imports = {}, behaviours = {},
    functions = { { expression = "model.identity", depth = 0 } },
    constants = {
      modulus = MODULUS, configure_collector = source:pick(generator.COLLECTOR_SETTINGS),
      thread_count = source:int(1, 3),
      vm_count = source:int(1, 2), actor_count = source:int(4, 8), round_count = source:int(2, 3),
    },
  }, Generator)
  self.files["model.lua"] = self:expand(templates.MODEL)
  for index = 1, source:int(2, 5) do self:add_module("module" .. index) end
  for _ = 1, source:int(1, 2) do self.behaviours[#self.behaviours + 1] = self:make_behaviour() end
  self.files["main.lua"] = self:make_header()
    .. self:expand(templates.MAIN, { behaviours = table.concat(self.behaviours, ",\n") })
  return self.files
end

return generator
