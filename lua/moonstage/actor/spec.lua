-- Validates specs, `{ behaviour, arg1, ..., option = value }`, and spawns actors from them.
local backoff = require "moonstage.util.backoff"
local check = require "moonstage.util.check"
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local schema = require "moonstage.util.options"

---What happens to an actor that has raised an error.
---@alias moonstage.Directive "resume"|"restart"|"stop"|"escalate"

---The argument of a supervision strategy function.
---@class moonstage.Failure
---@field error any The value that was raised.
---@field traceback string The stack traceback of the error.
---@field child moonstage.Ref The actor that failed.
---@field restarts integer How often the child has been restarted.

---A strategy that restarts a failed actor, up to a limit.
---@class moonstage.Limits
---@field max_restarts? integer More restarts than this in `within` seconds exceed the limit; 10 by default.
---@field within? number The time window of the limit; 10 s by default.
---@field on_limit? "stop"|"escalate" The directive once the limit is exceeded; "stop" by default.
---@field backoff? moonstage.Backoff Delays between restarts. With no other option there is no limit.

---Returns the directive for a failure, and optionally the delay before a restart.
---@alias moonstage.Strategy fun(failure: moonstage.Failure): moonstage.Directive, number?

---The bound of a mailbox.
---@class moonstage.Mailbox
---@field capacity integer The most messages that it holds.
---@field overflow? "reject"|"drop_new"|"drop_old"|"wait" What a send to a full mailbox does; "reject" by default.

---Spawn options that only the library uses; see `ms_spawn_options` in the C API.
---@class moonstage.Internal
---@field managed? boolean Its parent, an `ms.supervisor`, decides about its restarts.
---@field cleanup_first? boolean Its stop hooks run before its children are stopped.
---@field start_rank? integer The position in the stop order of a child that is added to a running supervisor or pool.
---@field stops_by_default? boolean A supervisor with no `supervise` of its own.
---@field pulls_work? boolean A worker of an elastic pool, which takes a message whenever it is idle.
---@field anti_affinity? boolean It is placed in a different VM from its siblings where possible.
---@field pooled? boolean A worker of a clustered pool. A node that is leaving waits for it.
---@field system? boolean It is spawned under /system.
---@field remote_parent? moonstage.Ref Its parent on another node.
---@field keyless? boolean An entity whose behaviour receives no id.
---@field route? "round_robin"|"random"|"broadcast"|"hash"|"smallest"|"idle"|"entity" Makes it a router.
---@field route_key? integer The index of the hashed message value, from 1.

---A behaviour, its arguments and its options: `{ f, arg1, ..., option = value }`.
---@class moonstage.Spec
---@field [integer] any The behaviour, then its arguments.
---@field n? integer The number of positional values, needed if the last ones are nil.
---@field name? string The last segment of its path, unique among its siblings.
---@field supervise? moonstage.Directive|moonstage.Limits|moonstage.Strategy What happens when it fails.
---@field mailbox? moonstage.Mailbox Bounds its mailbox.
---@field isolated? boolean Runs the actor in its own VM.
---@field near? moonstage.Ref An actor whose VM it shares.
---@field node? string The cluster member to run on.
---@field dispatcher? string The name of a thread pool from `ms.configure`.
---@field stop_timeout? number Overrides the system's `stop_timeout` for this actor.
---@field internal? moonstage.Internal

local spec = {}

-- The values of the C API's enums.
local DIRECTIVES = { resume = 0, restart = 1, stop = 2, escalate = 3 }
local OVERFLOWS = { reject = 0, drop_new = 1, drop_old = 2, wait = 3 }
local ROUTES = { round_robin = 1, random = 2, broadcast = 3, hash = 4, smallest = 5, idle = 6, entity = 7 }

local MAX_SPEC_LENGTH, DEFAULT_MAX_RESTARTS, DEFAULT_WINDOW_SECONDS = 3000, 10, 10
local MAX_VALUE_COUNT = 4000
local EMPTY, NO_BACKOFF = {}, { min = 0, max = 0, jitter = 0 }

local parse_limits = schema.nested {
  max_restarts = { schema.integer(0), default = DEFAULT_MAX_RESTARTS },
  within = { check.duration, default = DEFAULT_WINDOW_SECONDS },
  on_limit = { schema.choice { stop = true, escalate = true }, default = "stop" },
  backoff = { backoff.parse, default = NO_BACKOFF },
}

---The validator of `supervise`.
---@param name string
---@param supervise any
---@return string|function strategy In the binding's format.
local function parse_strategy(name, supervise)
  if type(supervise) == "function" then return supervise end
  if type(supervise) ~= "table" then
    local directive = check.choice(name, supervise, DIRECTIVES)
    return core.strategy(directive, directive, DEFAULT_MAX_RESTARTS, DEFAULT_WINDOW_SECONDS, 0, 0, 0)
  end
  local limits = parse_limits(name, supervise)
  local is_unlimited = supervise.backoff and not (supervise.max_restarts or supervise.within or supervise.on_limit)
  return core.strategy(DIRECTIVES.restart, DIRECTIVES[limits.on_limit], limits.max_restarts,
    is_unlimited and 0 or limits.within, limits.backoff.min, limits.backoff.max, limits.backoff.jitter)
end

---The options of every spec.
---@type moonstage.OptionSchema
spec.OPTIONS = {
  name = "string", dispatcher = "string", node = "string", isolated = "boolean", near = check.ref,
  stop_timeout = check.duration, supervise = parse_strategy,
  mailbox = schema.nested {
    capacity = { schema.integer(1), required = true },
    overflow = { schema.choice(OVERFLOWS), default = "reject" },
  },
}

---The options of a child of `ms.supervisor`, in addition to `spec.OPTIONS`.
---@type moonstage.OptionSchema
spec.CHILD_OPTIONS = {
  restart = schema.choice { permanent = true, transient = true, temporary = true }, await_start = "boolean",
}

local DEFAULT_SCHEMA = schema.merge(spec.OPTIONS, { n = "any", internal = "table" })

---Returns a schema for specs that may also have `extra_options`.
---@param extra_options moonstage.OptionSchema
---@return moonstage.OptionSchema
function spec.build_schema(extra_options)
  return schema.merge(DEFAULT_SCHEMA, extra_options)
end

spec.CHILD_SCHEMA = spec.build_schema(spec.CHILD_OPTIONS)

---Returns the number of positional values: `values.n`, or else the highest index in use.
---@param call_name string
---@param values table
---@param max_length? integer
---@return integer
function spec.get_length(call_name, values, max_length)
  local length = 0
  for key in pairs(values) do
    if key == length + 1 and length ~= max_length then
      length = key
    elseif type(key) == "number" then
      check.integer(call_name .. ": an index", key, 1, max_length)
      length = math.max(length, key)
    end
  end
  if values.n == nil then return length end
  check.integer(call_name .. ": n", values.n, length, max_length or MAX_VALUE_COUNT)
  return values.n
end

---Validates a spec.
---@param call_name string
---@param actor_spec moonstage.Spec
---@param rules? moonstage.OptionSchema From `build_schema`.
---@return table options In the binding's format.
---@return integer length
local function parse_spec(call_name, actor_spec, rules)
  if type(actor_spec) ~= "table" then check.fail_mismatch(call_name .. ": the spec", "a table", actor_spec) end
  rules = rules or DEFAULT_SCHEMA
  local child_option = actor_spec["restart"] ~= nil and "restart" or actor_spec["await_start"] ~= nil and "await_start"
  if child_option and not rules[child_option] then
    check.fail("%s: '%s' is for the children of ms.supervisor; here, see 'supervise'", call_name, child_option)
  end
  local options = schema.parse_mixed(call_name, actor_spec, rules)
  local length = spec.get_length(call_name, actor_spec, MAX_SPEC_LENGTH)
  check.type(call_name .. ": the behaviour, which comes first,", actor_spec[1], "function")
  if (options.isolated and 1 or 0) + (options.near and 1 or 0) + (options.dispatcher and 1 or 0) > 1 then
    check.fail("%s: 'isolated', 'near' and 'dispatcher' are mutually exclusive", call_name)
  end
  local internal, mailbox = options.internal or EMPTY, options.mailbox
  options.strategy = options.supervise
  if mailbox then
    if internal.route then check.fail("%s: a router has no mailbox; bound its workers' instead", call_name) end
    options.capacity, options.overflow = mailbox.capacity, OVERFLOWS[mailbox.overflow]
  end
  if internal ~= EMPTY then
    options.managed, options.cleanup_first = internal.managed, internal.cleanup_first
    options.fed, options.spread, options.start_rank = internal.pulls_work, internal.anti_affinity, internal.start_rank
    options.system, options.remote_parent, options.keyless = internal.system, internal.remote_parent, internal.keyless
    options.route, options.route_key = ROUTES[internal.route], internal.route_key
  end
  return options, length
end

---Validates a spec or a behaviour, and returns a spec that the caller may modify.
---@param call_name string
---@param actor_spec moonstage.Spec|function
---@param rules? moonstage.OptionSchema From `build_schema`.
---@return moonstage.Spec
function spec.copy(call_name, actor_spec, rules)
  if type(actor_spec) == "function" then actor_spec = { actor_spec } end
  local _, length = parse_spec(call_name, actor_spec, rules)
  local copy = { n = length, internal = {} }
  for key, value in pairs(actor_spec) do
    if key ~= "internal" then copy[key] = value end
  end
  for key, value in pairs(actor_spec.internal or EMPTY) do copy.internal[key] = value end
  return copy
end

---@param actor_spec moonstage.Spec
---@return moonstage.Ref
function spec.spawn(actor_spec)
  local options, length = parse_spec("ms.spawn", actor_spec)
  if actor_spec.node and actor_spec.node ~= require("moonstage.vm.local_node").get_name() then
    if core.cluster_state() == "off" and not core.lookup("/system/remote") then
      check.fail("ms.spawn: 'node' needs a cluster; call ms.cluster.join first")
    end
    return core.helpers.spawn_remote(actor_spec)
  end
  return core.spawn_with(options, compat.unpack(actor_spec, 1, length))
end

---Makes the calling actor, which has the route "entity", start `actor_spec` for each id on demand.
---@param actor_spec moonstage.Spec
---@param idle? number
function spec.start_entities(actor_spec, idle)
  local options, length = parse_spec("ms.entities", actor_spec)
  core.router_start_entities(options, idle or 0, compat.unpack(actor_spec, 1, length))
end

---Calls a user's strategy function, and returns its decision in the binding's format.
---@param strategy moonstage.Strategy
---@param failure moonstage.Failure
---@return integer directive
---@return number? delay
function spec.call_strategy(strategy, failure)
  local directive, delay = strategy(failure)
  if delay ~= nil then check.duration("the delay that it returned", delay) end
  return check.choice("the directive that it returned", directive, DIRECTIVES), delay
end

return spec
