-- `ms.pool`: validates its options, and returns the spec of a fixed or an elastic pool.
local check = require "moonstage.util.check"
local elastic_pool = require "moonstage.routing.elastic_pool"
local fixed_pool = require "moonstage.routing.fixed_pool"
local schema = require "moonstage.util.options"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local strategies = require "moonstage.routing.strategies"
local worker_slots = require "moonstage.routing.worker_slots"

local pool = {}

---The argument of `ms.pool`: the workers' behaviour or spec, and either `size` or `max`.
---@class moonstage.PoolOptions: moonstage.GroupOptions
---@field size? integer The number of workers of a fixed pool.
---@field min? integer The minimum number of workers of an elastic pool; 1 by default.
---@field max? integer The maximum number of workers. It makes the pool elastic.
---@field idle? number How long a worker beyond `min` may be idle before it is stopped; 60 s by default.

local CALL_NAME, MAX_WORKERS = "ms.pool", worker_slots.MAX_WORKERS
local OPTIONS = spec_wrapper.build_schema(strategies.build_schema(), {
  n = "any", size = schema.integer(1, MAX_WORKERS), max = schema.integer(1, MAX_WORKERS),
  min = { schema.integer(0, MAX_WORKERS), default = 1 },
  idle = { check.duration, default = 60 },
})

---@param settings table
---@param worker moonstage.Spec
---@return moonstage.Spec
local function build_elastic_spec(settings, worker)
  if worker.internal.route then check.fail("%s: the workers of an elastic pool cannot be routers", CALL_NAME) end
  for _, name in ipairs { "size", "route", "key" } do
    if settings[name] ~= nil then
      check.fail("%s: an elastic pool sends each message to an idle worker, and has no '%s'", CALL_NAME, name)
    end
  end
  check.integer(CALL_NAME .. ": max", settings.max, math.max(settings.min, 1), MAX_WORKERS)
  worker.internal.pulls_work = true
  return { elastic_pool.behaviour, worker, settings.min, settings.max, settings.idle, internal = { route = "idle" } }
end

---@param settings moonstage.PoolOptions
---@param worker moonstage.Spec
---@return moonstage.Spec
local function build_fixed_spec(settings, worker)
  if settings.size == nil then check.fail("%s needs 'size', or 'max' for an elastic pool", CALL_NAME) end
  local routing, internal = strategies.parse(CALL_NAME, settings)
  return { fixed_pool.behaviour, worker, settings.size, routing, internal = internal }
end

---@param options moonstage.PoolOptions
---@return moonstage.Spec
function pool.new_spec(options)
  local settings = schema.parse_mixed(CALL_NAME, options, OPTIONS)
  local worker = spec_wrapper.get_inner(CALL_NAME, options)
  worker.internal.anti_affinity = true
  local build_spec = (options.min or options.max or options.idle) and build_elastic_spec or build_fixed_spec
  return spec_wrapper.build_outer(CALL_NAME, options, build_spec(settings, worker))
end

return pool
