-- Singletons and sharded entities. Each is an entity router that the core shards over the cluster.
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local declaration = require "moonstage.cluster.declaration"
local ms = require "moonstage.actor.api"
local remote = require "moonstage.cluster.remote"
local schema = require "moonstage.util.options"
local spec = require "moonstage.actor.spec"
local spec_wrapper = require "moonstage.actor.spec_wrapper"
local wait = require "moonstage.vm.wait"

local sharding = {}

---The argument of `ms.cluster.singleton`: a behaviour or spec, and these options.
---@class moonstage.SingletonOptions: moonstage.Spec
---@field name string Identifies the service; the same on every node.
---@field role? string Only members with this role run it.
---@field stop_message? string|any[] Sent instead of a stop when it has to move. It must then call `ms.stop`.

---The argument of `ms.cluster.sharded`.
---@class moonstage.ShardedOptions: moonstage.SingletonOptions
---@field idle? number An entity is passivated after this long without a message; 120 s by default.

---The state of a singleton or a sharded service.
---@class moonstage.Service
---@field name string The name that it was declared with.
---@field kind "singleton"|"sharded" The kind of service.
---@field settled boolean Whether no handover is in progress.
---@field entities integer The number of instances that run on this node.
---@field owners table<string, integer> The number of shards on each node: 4096 in total, or 1 for a singleton.

local MAX_NAME_BYTES, MAX_ROLE_BYTES, DEFAULT_IDLE, DECLARE_TIMEOUT = 127, 63, 120, 5

---@param max_bytes integer
---@return moonstage.OptionValidator
local function new_name_validator(max_bytes)
  return function(option_name, value)
    if type(value) ~= "string" or #value > max_bytes or not value:find("^%C+$") then
      check.fail_mismatch(option_name, ("a string of 1 to %d printable bytes"):format(max_bytes), value)
    end
  end
end

---@param option_name string
---@param value any
---@return any[] message
local function parse_stop_message(option_name, value)
  if type(value) == "string" then return { value } end
  if type(value) ~= "table" or value[1] == nil then
    check.fail_mismatch(option_name, "a tag, or a list of values", value)
  end
  return value
end

---@param option_name string
---@param value any
local function check_idle(option_name, value)
  check.duration(option_name, value)
  if value == 0 then check.fail("%s must be more than 0; math.huge keeps entities", option_name) end
end

local OPTIONS = {}
OPTIONS.singleton = schema.merge(spec.OPTIONS, {
  n = "any", name = { new_name_validator(MAX_NAME_BYTES), required = true }, role = new_name_validator(MAX_ROLE_BYTES),
  stop_message = parse_stop_message,
})
OPTIONS.sharded = schema.merge(OPTIONS.singleton, { idle = { check_idle, default = DEFAULT_IDLE } })

local DECLARE, KINDS = "$service.declare", { singleton = true, sharded = false }

---@class (private) moonstage.ServiceDeclaration
---@field name string
---@field singleton boolean
---@field is_proxy? boolean This node only sends to the service.
---@field role? string
---@field text? string From `declaration.encode`.
---@field stop_message { [integer]: any, n?: integer }
---@field instance moonstage.Spec
---@field idle? number

---The behaviour of the router. A proxy starts to run instances when this node declares the service.
---@package
---@param service moonstage.ServiceDeclaration
---@return table handlers
function sharding.router_behaviour(service)
  local function announce_service()
    local values = service.stop_message
    core.router_declare_service(service, compat.unpack(values, 1, values.n or #values))
  end
  core.bind_service(service.name, service.singleton, core.self(), service.text)
  announce_service()
  spec.start_entities(service.instance, service.idle)
  return {
    [DECLARE] = function(declared)
      if not service.is_proxy then return end
      service = declared
      spec.start_entities(service.instance, service.idle)
      announce_service()
      core.bind_service(service.name, service.singleton, core.self(), service.text)
    end,
  }
end

---Starts this node's router for the service, unless there is one.
---@param service moonstage.ServiceDeclaration
---@return moonstage.Ref
local function start_router(service)
  local router, is_new = remote.ensure_system_actor {
    sharding.router_behaviour, service, name = (service.singleton and "singleton-" or "sharded-") .. service.name,
    internal = { route = "entity" },
  }
  return core.bind_service(service.name, service.singleton, router, is_new and service.text or nil)
end

---Starts a router that only sends, for a member that uses the ref of a service without having declared it.
---@param name string
---@param is_singleton boolean
function sharding.start_proxy(name, is_singleton)
  local status = core.cluster_status()
  if status.state ~= "up" or status.observer then return end
  start_router { name = name, singleton = is_singleton, is_proxy = true, stop_message = {}, instance = { error } }
end

---Returns the spec of the instances, which get all the spec options except the name.
---@param call_name string
---@param options moonstage.ShardedOptions
---@return moonstage.Spec
local function build_instance_spec(call_name, options)
  local instance = spec_wrapper.get_inner(call_name, options)
  for name in pairs(spec.OPTIONS) do
    if options[name] ~= nil then instance[name] = options[name] end
  end
  instance.name = nil
  if instance.node or instance.near then check.fail("%s: the cluster chooses where it runs; see 'role'", call_name) end
  return spec.copy(call_name, instance)
end

---@param expected { name: string, kind: string }
---@return boolean
local function is_in_effect(expected)
  if core.cluster_state() ~= "up" then return true end
  for _, service in ipairs(core.cluster_services()) do
    if service.name == expected.name and service.kind == expected.kind then return service.settled end
  end
  return false
end

---@param service moonstage.ServiceDeclaration
---@return string
local function encode_declaration(service)
  local instance = service.instance
  local settings = {
    ["the behaviour"] = instance[1], role = service.role, idle = service.idle ~= DEFAULT_IDLE and service.idle or nil,
    stop_message = service.stop_message[1] ~= nil and service.stop_message or nil,
  }
  for index = 2, instance.n do settings["argument " .. index - 1] = instance[index] end
  for name in pairs(spec.OPTIONS) do settings[name] = instance[name] end
  return declaration.encode(settings)
end

---@param service moonstage.ServiceDeclaration
---@return string? text The declaration that is in effect on this node.
local function get_declaration(service)
  return core.get_service_declaration(service.name, service.singleton)
end

---@type table<string, boolean> The warnings that this VM has logged.
local logged_warnings = {}

---Raises if the second declaration has a setting that is not in effect, and warns if it only omits settings.
---@param call_name string
---@param service moonstage.ServiceDeclaration
---@param first string The declaration that is in effect.
local function report_redeclaration(call_name, service, first)
  local differences, has_conflict = declaration.compare(first, service.text)
  local message = ("%s: this node has already declared %s with other settings: %s. To get its ref, call %s")
    :format(call_name, check.format_value(service.name), differences, "ms.cluster.service")
  if has_conflict then check.fail("%s", message) end
  if not logged_warnings[message] then ms.log.warn(message) end
  logged_warnings[message] = true
end

---@async
---@param kind "singleton"|"sharded"
---@param options moonstage.ShardedOptions
---@return moonstage.Ref
local function declare(kind, options)
  local call_name, is_singleton = "ms.cluster." .. kind, kind == "singleton"
  local settings = schema.parse_mixed(call_name, options, OPTIONS[kind])
  local instance, status = build_instance_spec(call_name, options), core.cluster_status()
  if status.state == "off" or status.observer then
    check.fail("%s needs a member; call ms.cluster.join first", call_name)
  end
  instance.internal.keyless = is_singleton
  local service = {
    name = options.name, role = options.role, singleton = is_singleton, instance = instance,
    stop_message = settings.stop_message or {}, idle = settings.idle,
  }
  service.text = encode_declaration(service)
  -- No message may arrive to start a singleton again, so by default it is restarted after any failure.
  if is_singleton and not instance.internal.stops_by_default then
    instance.supervise = instance.supervise or "restart"
  end
  if service.idle == math.huge then service.idle = nil end
  local router = start_router(service)
  if not get_declaration(service) then core.tell_direct(router, DECLARE, service) end
  local first = wait.poll(DECLARE_TIMEOUT, get_declaration, service)
  if first and first ~= service.text then report_redeclaration(call_name, service, first) end
  -- The ref buffers messages meanwhile. Waiting only makes the placement predictable when nodes declare it in turn.
  wait.poll(DECLARE_TIMEOUT, is_in_effect, { name = options.name, kind = kind })
  return router
end

---@async
---@param options moonstage.SingletonOptions
---@return moonstage.Ref
function sharding.declare_singleton(options) return declare("singleton", options --[[@as moonstage.ShardedOptions]]) end

---@async
---@param options moonstage.ShardedOptions
---@return moonstage.Ref
function sharding.declare_sharded(options) return declare("sharded", options) end

---@param name string
---@param kind? "singleton"|"sharded"
---@return moonstage.Ref
function sharding.get_service(name, kind)
  check.type("ms.cluster.service: the name", name, "string")
  if kind ~= nil then check.choice("ms.cluster.service: the kind", kind, KINDS) end
  local singleton = kind ~= "sharded" and core.get_service_ref(name, true)
  local sharded = kind ~= "singleton" and core.get_service_ref(name, false)
  if singleton and sharded then
    check.fail('ms.cluster.service: %s names both a singleton and a sharded service; pass "singleton" or "sharded" '
      .. "as the second argument", check.format_value(name))
  end
  local ref = singleton or sharded
  if ref then return ref end
  local names = {}
  for _, service in ipairs(core.cluster_services()) do names[service.name] = true end
  return check.fail("ms.cluster.service: no member has declared a %s named %s%s",
    kind == "sharded" and "sharded service" or kind or "service", check.format_value(name),
    next(names) and not names[name] and "; " .. check.suggest_name(name, names) or "")
end

---@return integer
function sharding.get_fencing_token()
  return core.fencing_token()
    or check.fail("ms.cluster.token: this actor is no singleton or sharded entity, nor under one")
end

return sharding
