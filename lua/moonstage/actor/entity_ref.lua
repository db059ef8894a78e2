-- The address of one entity: a router's ref and an id, which is prepended to each message.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local wait = require "moonstage.vm.wait"

local entity_ref = {}

local forward = wait.on(core.forward)

---The address of one entity. It can be sent, and stays valid when the entity is passivated.
---@class moonstage.EntityRef
---@field router moonstage.Ref The ref of `ms.entities` or `ms.cluster.sharded`.
---@field id string|integer The entity's id.
local EntityRef = {}
EntityRef.__index = EntityRef

---Exported so that it is sent by name.
entity_ref.EntityRef = EntityRef

---@param router moonstage.Ref
---@param id string|integer
---@return moonstage.EntityRef
function entity_ref.new(router, id)
  check.ref("ref: the router", router)
  if type(id) ~= "string" and not (type(id) == "number" and id % 1 == 0 and id >= -2 ^ 63 and id < 2 ^ 63) then
    check.fail_mismatch("ref: the id", "a string or a whole number", id)
  end
  return setmetatable({ router = router, id = id }, EntityRef)
end

---Sends a message, which starts the entity if it is not running.
---@param ... any
function EntityRef:tell(...)
  check.method_call("entity:tell", self, EntityRef)
  return self.router:tell(self.id, ...)
end

-- LuaJIT inlines the function above. On Lua 5.4 it would double the cost of a send.
if not compat.is_luajit then EntityRef.tell = core.tell_entity end

---Like `ref:ask`.
---@async
---@param ... any
---@return any ...
function EntityRef:ask(...)
  check.method_call("entity:ask", self, EntityRef)
  return self.router:ask(self.id, ...)
end

---Like `ref:ask_within`.
---@async
---@param seconds number
---@param ... any
---@return any ...
function EntityRef:ask_within(seconds, ...)
  check.method_call("entity:ask_within", self, EntityRef)
  return self.router:ask_within(seconds, self.id, ...)
end

---Like `ref:ask_async`.
---@param ... any
---@return moonstage.Future
function EntityRef:ask_async(...)
  check.method_call("entity:ask_async", self, EntityRef)
  return self.router:ask_async(self.id, ...)
end

---Forwards the current ask to the entity, as `ms.forward` does.
---@param ... any
function EntityRef:forward(...)
  check.method_call("entity:forward", self, EntityRef)
  return forward(self.router, self.id, ...)
end

---A number and its decimal form name the same entity.
---@param id string|integer
---@return string
local function format_id(id)
  return type(id) == "string" and id or ("%d"):format(id)
end

---@param left any
---@param right any
---@return boolean
function EntityRef.__eq(left, right)
  return getmetatable(left) == getmetatable(right) and left.router == right.router
    and (left.id == right.id or format_id(left.id) == format_id(right.id))
end

---@return string
function EntityRef:__tostring()
  return ("entity %s of %s"):format(check.format_value(self.id), self.router:path())
end

return entity_ref
