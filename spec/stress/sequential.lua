-- The part of moonstage's API that generated programs use, as plain function calls. It gives the expected results.
local unpack = rawget(table, "unpack") or rawget(_G, "unpack")

local Ref, Future = {}, {}
Ref.__index, Future.__index = Ref, Future

function Ref:ask_async(tag, ...)
  return setmetatable({ pcall(self.handlers[tag], ...) }, Future)
end

function Ref:ask_within(_, ...)
  return self:ask_async(...):await()
end

function Future:await()
  if not self[1] then error({ code = "failed", error = self[2] }) end
  return unpack(self, 2)
end

return {
  configure = function() end,
  sleep = function() end,
  spawn = function(spec) return setmetatable({ handlers = spec[1](unpack(spec, 2)) }, Ref) end,
}
