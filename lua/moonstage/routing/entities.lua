-- `ms.entities`: a child for each id, started by its first message. The core routes and passivates.
local check = require "moonstage.util.check"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"

local entities = {}

---The argument of `ms.entities`: the entities' behaviour or spec, and these options.
---@class moonstage.EntitiesOptions: moonstage.Spec
---@field idle? number An entity is passivated after this long without a message. By default none is.

local OPTIONS = spec_wrapper.build_schema { n = "any", idle = check.duration }

---The behaviour of the entities' parent.
---@package
---@param entity moonstage.Spec
---@param idle? number
---@return table handlers
function entities.behaviour(entity, idle)
  spec.start_entities(entity, idle)
  return {}
end

---Implements `ms.entities`.
---@param options moonstage.EntitiesOptions
---@return moonstage.Spec
function entities.new_spec(options)
  local call_name = "ms.entities"
  local idle = schema.parse_mixed(call_name, options, OPTIONS).idle
  if idle == 0 then check.fail("%s: idle must be more than 0; leave it out to keep entities", call_name) end
  local entity = spec_wrapper.get_inner(call_name, options)
  if entity.name then check.fail("%s: an entity is named by its id, so its spec can have no name", call_name) end
  if entity.node then check.fail("%s: entities run where their router does; see ms.cluster.sharded", call_name) end
  return spec_wrapper.build_outer(call_name, options,
    { entities.behaviour, entity, idle, n = 3, internal = { route = "entity" } })
end

return entities
