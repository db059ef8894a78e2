-- Source templates for generated programs.
--
-- A function template defines `M.$name(n)`, which maps an integer to an integer below $modulus. Its result depends only
-- on `n`, provided that module state is atomic between waits. `$call` is an earlier function of any module, `$size` a
-- loop count and `$k` a small constant.
local templates = {}

templates.STATELESS_FUNCTIONS = {
  [[
function M.$name(n)
  for i = 1, $size do n = (n * $k + i) % $modulus end
  return $call(n)
end]], [[
function M.$name(n)
  local sum = 0
  for x = n % 100 + 1, n % 100 + $size, 0.5 do sum = sum + math.sin(x) * math.sqrt(x) end
  return $call(math.floor(math.abs(sum) * 100) % $modulus)
end]], [[
local function $name_recurse(n, depth)
  if depth == 0 then return $call(n) end
  return ($name_recurse((n + depth) % $modulus, depth - 1) + $k) % $modulus
end
function M.$name(n) return $name_recurse(n, $size) end]], [[
function M.$name(n)
  local list = {}
  for i = 1, $size do list[i] = { key = (n + i * i * $k) % 1009 } end
  table.sort(list, function(a, b) return a.key < b.key end)
  return $call(list[1].key + list[#list].key * $k)
end]], [[
function M.$name(n)
  local text = tostring(n):rep($size):gsub("%d", function(digit) return (digit + $k) % 10 + 10 .. "" end)
  return $call(#text + text:byte(2))
end]], [[
function M.$name(n)
  local next_value = coroutine.wrap(function()
    for i = 1, $size do coroutine.yield((n + i) * $k) end
    coroutine.yield($call(n))
  end)
  local sum = 0
  for value in next_value do sum = (sum + value) % $modulus end
  return sum
end]], [[
function M.$name(n)
  local adders = {}
  for i = 1, $size do adders[i] = function(value) n = (n + value * i) % $modulus end end
  for _, add in ipairs(adders) do add($k) end
  return $call(n)
end]], [[
function M.$name(n)
  local total = 0
  for i = 1, $size do
    local _, raised = pcall(function() error(i % 2 == 0 and { code = n + i } or "failure " .. i) end)
    total = total + (type(raised) == "table" and raised.code or #raised:match("[^/]*$"))
  end
  return $call(total % $modulus)
end]], [[
function M.$name(n)
  local sum = model.Vector.new(n, $k)
  for i = 1, $size do sum = sum + model.Vector.new(i, model.COLORS[i % 3 + 1].weight) end
  return $call(sum:get_length() % $modulus)
end]],
}

templates.STATEFUL_FUNCTIONS = {
  [[
local $name_buffer = {}
function M.$name(n)
  for i = 1, $size do $name_buffer[i] = n + i end
  local sum = $call(n)
  for i = 1, $size do sum = (sum * $k + $name_buffer[i]) % $modulus end
  return sum
end]], [[
local $name_total
function M.$name(n)
  $name_total = n
  for i = 1, $size do $name_total = ($name_total * $k + i) % $modulus end
  return ($call(n) + $name_total) % $modulus
end]], [[
function M.$name(n)
  M.$name_current = n
  local result = $call(n)
  for _ = 1, $size do result = (result + M.$name_current) % $modulus end
  return result
end]], [[
local $name_cache = {}
function M.$name(n)
  local key = n % 7
  if not $name_cache[key] then
    $name_cache[key] = -1
    local value = $call(key)
    for i = 1, $size do value = (value * $k + i) % $modulus end
    $name_cache[key] = value
  end
  return $name_cache[key]
end]], [[
local $name_scratch = {}
function M.$name(n) -- Only a stateless module writes the table.
  return $call(model.fill_and_sum($name_scratch, n, $size) % $modulus)
end]], [[
local $name_vector = model.Vector.new(0, 0)
function M.$name(n) -- Only a method writes the object.
  return $call($name_vector:accumulate(n, $size) % $modulus)
end]], [[
local $name_scratch = {}
local function $name_get_scratch() return $name_scratch end
function M.$name(n) -- The state is an argument of a tail call, so this frame is gone.
  return model.fill_and_sum($name_get_scratch(), $call(n), $size)
end]], [[
local $name_accumulate = model.make_accumulator($size)
function M.$name(n) return $call($name_accumulate(n)) end]], [[
local $name_server = coroutine.wrap(function(n)
  while true do
    for i = 1, $size do n = (n * $k + i) % $modulus end
    n = coroutine.yield(n)
  end
end)
function M.$name(n) return $call($name_server(n)) end]],
}

-- Classes, enum constants, a sentinel, and helpers that write to their arguments.
templates.MODEL = [[
local model = { NULL = {}, COLORS = {}, Status = { Order = {} } }
local Enum = { __tostring = function(self) return self.name end }
for index, name in ipairs { "RED", "GREEN", "BLUE" } do
  model.COLORS[index] = setmetatable({ name = name, weight = index }, Enum)
end
for _, name in ipairs { "OPEN", "PAID" } do model.Status.Order[name] = setmetatable({ name = name }, Enum) end

local Vector = {}
Vector.__index = Vector
model.Vector = Vector
function Vector.new(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector.__add(a, b) return Vector.new(a.x + b.x, a.y + b.y) end
function Vector:get_length() return self.x + self.y end
function Vector:accumulate(n, count)
  self.x = n
  for i = 1, count do self.x = self.x + i end
  return self.x
end

function model.fill_and_sum(list, n, count)
  for i = 1, count do list[i] = n + i end
  local sum = 0
  for i = 1, count do sum = (sum + list[i]) % $modulus end
  return sum
end

function model.make_accumulator(count)
  local total
  return function(n)
    total = n
    for i = 1, count do total = (total + i) % $modulus end
    return total
  end
end

function model.identity(n) return n end

-- Replaces the values that have an identity by their names, and calls the closures.
function model.describe(value)
  if type(value) == "function" then return "closure " .. value(1) end
  if type(value) ~= "table" then return value end
  if value == model.NULL then return "NULL" end
  for _, constants in ipairs { model.COLORS, model.Status.Order } do
    for _, constant in pairs(constants) do
      if value == constant then return "constant " .. tostring(value) end
    end
  end
  if getmetatable(value) == Vector then return "vector " .. value:get_length() end
  local description = {}
  for key, field in pairs(value) do description[model.describe(key)] = model.describe(field) end
  return description
end
return model
]]

-- Statements of a handler. They update `n` and `trace`, and may wait.
templates.STATEMENTS = {
  "n = $call(n)",
  "n = ($call(n) + $call(n + $k)) % $modulus",
  "for i = 1, $size do n = (n * $k + i) % $modulus end",
  "ms.sleep(0)",
  "n = helper:ask_within(600, 'apply', $call, n)",
  "do local offset = n; n = helper:ask_within(600, 'apply', function(value) return $call(value + offset) end, $k) end",
  "trace[#trace + 1] = helper:ask_within(600, 'describe', $value)",
  "trace[#trace + 1] = model.describe(helper:ask_within(600, 'apply', model.identity, $value))",
  "n = helper:ask_async('apply', $call, n):await(600)",
  [[for value in coroutine.wrap(function()
        for i = 1, 3 do coroutine.yield(helper:ask_within(600, 'apply', $call, i)) end
      end) do n = (n + value) % $modulus end]],
  [[do
        local co = coroutine.create(function() n = $call(n); ms.sleep(0); error("in a coroutine " .. n) end)
        trace[#trace + 1] = { select(2, coroutine.resume(co)), coroutine.status(co) }
      end]],
  [[do
        local function raise(value) error({ reason = value }) end
        local _, err = pcall(helper.ask_within, helper, 600, 'apply', raise, $value)
        trace[#trace + 1] = { err.code, model.describe(err.error) }
      end]],
  "if n % 5 == 0 then error('rejected ' .. n) end",
}

templates.BEHAVIOUR = [[
function(helper, state)
  $configure_collector
  return {
    run = function(n, payload)
      local trace = { model.describe(payload) }
      n = (n + state) % $modulus
      $statements
      state = n
      return n, trace, payload
    end,
    direct = $call,
  }
end]]

templates.MAIN = [[
local dump = require "spec.support.dump"
ms.configure { threads = $thread_count, log_level = "off" }
local behaviours = { $behaviours }
local function helper()
  $configure_collector
  return { apply = function(f, value) return f(value) end, describe = model.describe }
end

local refs, futures = {}, {}
for index = 1, $actor_count do
  local near = index > $vm_count and refs[index % $vm_count + 1] or nil
  local helper_ref = ms.spawn { helper, near = index % 2 == 0 and near or nil, supervise = "resume" }
  refs[index] = ms.spawn { behaviours[index % #behaviours + 1], helper_ref, index, near = near, supervise = "resume" }
end
for round = 1, $round_count do
  for index, ref in ipairs(refs) do
    local n = round * 100 + index
    futures[#futures + 1] = ref:ask_async("run", n, $value)
    futures[#futures + 1] = ref:ask_async("direct", n)
  end
end
for _, future in ipairs(futures) do
  local results = { pcall(future.await, future, 600) }
  if not results[1] then results[2] = { results[2].code, results[2].error } end
  print(dump(model.describe(results)))
end
]]

return templates
