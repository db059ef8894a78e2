-- Steps: the operators that are fused into a connection.
--
-- Each is `function(push, complete, ...)`. `push(element)` emits an element, and `complete()` completes downstream and
-- cancels upstream. A step returns up to three functions: one that receives each element, one that is called at the end
-- of the input, and one that is called before the first element.
local steps = {}

---@alias moonstage.stream.Push fun(element: any)

---@param operator_name string
local function raise_nil_result(operator_name)
  error(operator_name .. ": the function returned nil, which cannot be an element", 0)
end

steps.raise_nil_result = raise_nil_result

---Returns a deep copy of `value`. A blueprint may start many times in one actor, and each run needs
---its own initial state to modify.
---@param value any
---@param copies? table<table, table>
---@return any
function steps.deep_copy(value, copies)
  if type(value) ~= "table" then return value end
  copies = copies or {}
  if copies[value] then return copies[value] end
  local copy = {}
  copies[value] = copy
  for key, field in next, value do copy[key] = steps.deep_copy(field, copies) end
  return setmetatable(copy, debug.getmetatable(value))
end

function steps.map(push, _, f)
  return function(element)
    element = f(element)
    if element == nil then raise_nil_result("map") end
    push(element)
  end
end

function steps.filter(push, _, predicate)
  return function(element)
    if predicate(element) then push(element) end
  end
end

function steps.take(push, complete, remaining)
  return function(element)
    remaining = remaining - 1
    push(element)
    if remaining == 0 then complete() end
  end, nil, remaining == 0 and complete or nil
end

function steps.drop(push, _, remaining)
  return function(element)
    if remaining > 0 then remaining = remaining - 1 else push(element) end
  end
end

function steps.take_while(push, complete, predicate)
  return function(element)
    if predicate(element) then push(element) else complete() end
  end
end

function steps.drop_while(push, _, predicate)
  local dropping = true
  return function(element)
    dropping = dropping and predicate(element)
    if not dropping then push(element) end
  end
end

function steps.scan(push, _, zero, f)
  local state = steps.deep_copy(zero)
  return function(element)
    state = f(state, element)
    if state == nil then raise_nil_result("scan") end
    push(state)
  end, nil, function() push(state) end
end

function steps.fold(push, _, zero, f)
  local state = steps.deep_copy(zero)
  return function(element) state = f(state, element) end, function()
    if state == nil then raise_nil_result("fold") end
    push(state)
  end
end

function steps.grouped(push, _, size)
  local group, count = {}, 0
  local function emit()
    local full = group
    group, count = {}, 0
    push(full)
  end
  return function(element)
    count = count + 1
    group[count] = element
    if count == size then emit() end
  end, function()
    if count > 0 then emit() end
  end
end

function steps.sliding(push, _, size, step)
  -- `count` is negative while it skips the elements between two windows.
  local window, count, has_unseen = {}, 0, false
  return function(element)
    count = count + 1
    if count < 1 then return end
    window[count], has_unseen = element, true
    if count < size then return end
    local full = window
    window, count, has_unseen = {}, size - step, false
    for i = 1, count do window[i] = full[i + step] end
    push(full)
  end, function()
    if has_unseen then push(window) end
  end
end

return steps
