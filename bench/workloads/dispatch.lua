-- One ring, with its members written in each of the ways that the API allows, to expose any style that is much slower.
local ms = require "moonstage"
local ring = require "bench.ring"

local P = ms.pattern

---@type table<string, fun(n: integer): number>
local workloads = {}

---@param behaviour function
---@return fun(n: integer): number
local function create_ring_workload(behaviour)
  return function(n) return ring.run(1, ring.SIZE, n, { behaviour }) end
end

local function report_stop()
  ms.parent():tell("stopped", ms.self())
end

local function pass_token(successor, tag, remaining)
  if remaining == 0 then
    report_stop()
  else
    successor:tell(tag, remaining - 1)
  end
end

workloads.closures = create_ring_workload(ring.member)

local shared_handlers = ms.handlers {
  link = function(state, ref) state.successor = ref end,
  token = function(state, remaining) pass_token(state.successor, "token", remaining) end,
}

workloads.shared = create_ring_workload(function() return shared_handlers, {} end)

---A member whose token changes its tag at each hop, so that all `count` handlers are in use.
---@param count integer
---@return function
local function tagged_member(count)
  return function()
    local successor
    local handlers = { link = function(ref) successor = ref end }
    local function tag(i) return i == 0 and "token" or "token" .. i end
    for i = 0, count - 1 do
      local following = tag((i + 1) % count)
      handlers[tag(i)] = function(remaining) pass_token(successor, following, remaining) end
    end
    return handlers
  end
end

workloads.tags_2 = create_ring_workload(tagged_member(2))
workloads.tags_50 = create_ring_workload(tagged_member(50))

workloads.patterns = create_ring_workload(function()
  local successor
  return {
    ms.case("token", 0, report_stop),
    ms.case("token", P.string, function() error("the token is not a number") end),
    ms.case("token", P.gt(0), function(remaining) successor:tell("token", remaining - 1) end),
    link = function(ref) successor = ref end,
  }
end)

workloads.receive_tag = create_ring_workload(function()
  local successor = ms.receive { link = function(ref) return ref end }
  while true do pass_token(successor, "token", ms.receive("token")) end
end)

workloads.receive_handlers = create_ring_workload(function()
  local handlers = ms.handlers(ring.member())
  while true do ms.receive(handlers) end
end)

-- Compiled with a different number each time: closures of one prototype would share their traces.
local VARIANT = [[
  local ms = ...
  return function()
    local successor, digest = nil, 0
    return {
      link = function(ref) successor = ref end,
      token = function(remaining)
        digest = (digest + remaining) % NUMBER
        if remaining == 0 then
          ms.parent():tell("stopped", ms.self())
        else
          successor:tell("token", remaining - 1)
        end
      end,
    }
  end
]]

function workloads.mix(n)
  local behaviours = {}
  for i = 1, 200 do
    local source = VARIANT:gsub("NUMBER", tostring(1000 + i))
    behaviours[i] = assert(load(source, "=variant" .. i))(ms)
  end
  return ring.run(1, ring.SIZE, n, behaviours)
end

return workloads
