-- What the areas of the survey share.
local measure = require "bench.measure"
local ms = require "moonstage"

local cases = {}

cases.TIMEOUT = 120

---@return bench.Case[] list
---@return fun(name: string, size: integer, run: fun(n: integer): number?) add
function cases.new()
  local list = {}
  return list, function(name, size, run) list[#list + 1] = { name = name, size = size, run = run } end
end

---@return table handlers
function cases.echo()
  return { echo = function(value) return value end }
end

---@param count integer
---@param ... any For `ms.spawn`.
---@return moonstage.Ref[]
function cases.spawn_many(count, ...)
  local refs = {}
  for i = 1, count do refs[i] = ms.spawn(...) end
  return refs
end

---Asks N echoes, one after another.
---@param target moonstage.Ref
---@param n integer
---@return number seconds
function cases.ask_each(target, n)
  return measure.seconds(function()
    for i = 1, n do measure.check("the echo", i, target:ask("echo", i)) end
  end)
end

---Asks N echoes at once.
---@param n integer
---@param get_target fun(i: integer): moonstage.Ref
---@return number seconds
function cases.ask_all(n, get_target)
  return measure.seconds(function()
    local futures = {}
    for i = 1, n do futures[i] = get_target(i):ask_async("echo", i) end
    measure.check("the last echo", n, ms.await_all(futures, cases.TIMEOUT)[n])
  end)
end

---@param n integer
---@param tag any
function cases.receive(n, tag)
  for _ = 1, n do assert(ms.receive(tag, cases.TIMEOUT)) end
end

return cases
