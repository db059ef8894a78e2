-- `ms.gather`: asks several actors at once, with one deadline and defaults for the missing answers.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local entity_ref = require "moonstage.actor.entity_ref"
local ms = require "moonstage.actor.api"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"

local gather = {}

---One ask of `ms.gather`.
---@class moonstage.Request
---@field [integer] any A ref or an entity, then the message.
---@field n? integer The number of positional values, needed if the last ones are nil.
---@field default? any The result if the ask fails or times out.

local REQUEST_OPTIONS = { n = "any", default = "any" }
local DEFAULT_TIMEOUT = 5

---Orders the keys, because the order of `pairs` would make a seeded run irreproducible.
---@param a any
---@param b any
---@return boolean
local function compare_keys(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  if type(a) == "number" then return a < b end
  return tostring(a) < tostring(b)
end

---Implements `ms.gather`.
---@async
---@generic K
---@param requests table<K, moonstage.Request>
---@param seconds? number 5 by default.
---@return table<K, any> results The first result of each ask, or its default.
---@return table<K, moonstage.Error> errors The error of each ask that failed.
function gather.ask_all(requests, seconds)
  check.type("ms.gather: the requests", requests, "table")
  if seconds == nil then seconds = DEFAULT_TIMEOUT end
  check.duration("ms.gather: the time", seconds)
  local keys, lengths, futures = {}, {}, {}
  for key, request in pairs(requests) do
    local request_name = "ms.gather: request " .. check.format_value(key)
    if type(request) ~= "table" or core.is_ref(request) then
      check.fail_mismatch(request_name, "a table of a ref and a message", request)
    end
    schema.parse_mixed(request_name, request, REQUEST_OPTIONS)
    if getmetatable(request[1]) ~= entity_ref.EntityRef then
      check.ref(request_name .. ": the first value", request[1])
    end
    keys[#keys + 1], lengths[key] = key, spec.get_length(request_name, request)
  end
  table.sort(keys, compare_keys)
  for _, key in ipairs(keys) do
    futures[key] = requests[key][1]:ask_async(compat.unpack(requests[key], 2, lengths[key]))
  end
  local results, failures = ms.await_all(futures, seconds)
  for key in pairs(failures) do results[key] = requests[key].default end
  return results, failures
end

return gather
