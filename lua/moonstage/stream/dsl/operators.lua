-- The operator methods of sources and flows. Each validates its arguments and returns a new
-- blueprint with one more part.
local calls = require "moonstage.stream.stages.calls"
local check = require "moonstage.util.check"
local dsl = require "moonstage.stream.dsl.parts"
local framing = require "moonstage.stream.stages.framing"
local graph = require "moonstage.stream.dsl.graph"
local nested = require "moonstage.stream.stages.nested"
local pacing = require "moonstage.stream.stages.pacing"
local restart = require "moonstage.stream.stages.restart"
local restart_scope = require "moonstage.stream.runtime.restart_scope"
local schema = require "moonstage.util.options"
local steps = require "moonstage.stream.stages.steps"

local new_step, new_stage = dsl.new_step, dsl.new_stage

local MAX_PARALLELISM, MAX_BRANCHES = 2 ^ 16, 1024

local check_parallelism = schema.integer(1, MAX_PARALLELISM)
local FLAT_MAP_OPTIONS = { parallelism = { check_parallelism, default = 1 } }
local GROUP_BY_OPTIONS = { max_groups = { schema.integer(1), default = 10000 } }
local MAP_ASYNC_OPTIONS = { ordered = "boolean", timeout = check.duration, isolated = "boolean", dispatcher = "string" }
local ASK_OPTIONS = { parallelism = check_parallelism, ordered = "boolean", timeout = check.duration }
local THROTTLE_OPTIONS = { burst = check.positive_number, cost = "function", enforce = "boolean" }
local LINES_OPTIONS = { limit = { schema.integer(1), default = 2 ^ 20 } }
local BALANCE_OPTIONS = {
  size = "number", nodes = "table", isolated = "boolean", dispatcher = "string", buffer = "number",
}

---The result of an operator: a source if it was called on a source, and a flow if on a flow.
---@class moonstage.Chain: moonstage.Source, moonstage.Flow

---The methods that sources and flows share.
---@class moonstage.Operators: moonstage.Blueprint
local Operators = {}

---@param self any
---@param part moonstage.stream.Part
---@return any
local function append_part(self, part)
  return dsl.with_parts(self, dsl.concat_parts(self.parts, { part }))
end

---@param name string
---@param argument any
---@return string
local function format_label(name, argument)
  return ("%s(%.14g)"):format(name, argument)
end

---@param name string
---@return function
local function make_function_operator(name)
  return function(self, f)
    check.type(name .. ": the argument", f, "function")
    return append_part(self, new_step(name, steps[name], f))
  end
end

---@param name string
---@param min_count integer
---@return function
local function make_count_operator(name, min_count)
  return function(self, count)
    if count ~= math.huge then check.integer(name .. ": the count", count, min_count, 2 ^ 53) end
    return append_part(self, new_step(format_label(name, count), steps[name], count))
  end
end

---@param name string
---@return function
local function make_stateful_operator(name)
  return function(self, zero, f)
    if zero == nil then check.fail("%s: the initial value cannot be nil", name) end
    check.type(name .. ": the second argument", f, "function")
    return append_part(self, new_step(name, steps[name], zero, f))
  end
end

---Emits `f(element)`, which must not be nil.
---@type fun(self: any, f: fun(element: any): any): moonstage.Chain
Operators.map = make_function_operator("map")
---Emits the elements for which `predicate` returns true.
---@type fun(self: any, predicate: fun(element: any): any): moonstage.Chain
Operators.filter = make_function_operator("filter")
---Completes at the first element for which `predicate` returns false.
---@type fun(self: any, predicate: fun(element: any): any): moonstage.Chain
Operators.take_while = make_function_operator("take_while")
---Drops elements until the first for which `predicate` returns false.
---@type fun(self: any, predicate: fun(element: any): any): moonstage.Chain
Operators.drop_while = make_function_operator("drop_while")
---Completes after `count` elements.
---@type fun(self: any, count: number): moonstage.Chain
Operators.take = make_count_operator("take", 0)
---Drops the first `count` elements.
---@type fun(self: any, count: number): moonstage.Chain
Operators.drop = make_count_operator("drop", 0)
---Emits lists of `count` elements; the last may be shorter.
---@type fun(self: any, count: integer): moonstage.Chain
Operators.grouped = make_count_operator("grouped", 1)
---Emits `zero`, and then each new state.
---@type fun(self: any, zero: any, f: fun(state: any, element: any): any): moonstage.Chain
Operators.scan = make_stateful_operator("scan")
---Emits only the final state.
---@type fun(self: any, zero: any, f: fun(state: any, element: any): any): moonstage.Chain
Operators.fold = make_stateful_operator("fold")

---Emits windows of `size` elements, each starting `stride` elements after the previous one.
---@param size integer
---@param stride? integer 1 by default.
---@return moonstage.Chain
function Operators:sliding(size, stride)
  check.integer("sliding: the size", size, 1)
  if stride ~= nil then check.integer("sliding: the step", stride, 1) end
  return append_part(self, new_step(format_label("sliding", size), steps.sliding, size, stride or 1))
end

---Emits lists of up to `count` elements, each at most `seconds` after its first element arrived.
---@param count integer
---@param seconds number
---@return moonstage.Chain
function Operators:grouped_within(count, seconds)
  check.integer("grouped_within: the count", count, 1)
  check.duration("grouped_within: the timeout", seconds)
  return append_part(self, new_stage(format_label("grouped_within", count), pacing.grouped_within, count, seconds))
end

---Emits the elements of the list or source that `f` returns.
---@param f fun(element: any): moonstage.Source|any[]
---@param options? { parallelism: integer? } The number of inner sources that are merged; 1 by default.
---@return moonstage.Chain
function Operators:flat_map(f, options)
  check.type("flat_map: the argument", f, "function")
  local parallelism = schema.parse("flat_map", options, FLAT_MAP_OPTIONS).parallelism
  return append_part(self, new_stage("flat_map", nested.flat_map, f, parallelism))
end

---Runs the elements of each key through a separate copy of `flow`, and merges the results.
---@param get_key fun(element: any): any
---@param flow moonstage.Flow|fun(key: any): moonstage.Flow
---@param options? { max_groups: integer? }
---@return moonstage.Chain
function Operators:group_by(get_key, flow, options)
  check.type("group_by: the first argument", get_key, "function")
  if type(flow) ~= "function" then
    dsl.check_shape("group_by: the second argument, unless a function,", flow, "flow")
  end
  local max_groups = schema.parse("group_by", options, GROUP_BY_OPTIONS).max_groups
  return append_part(self, new_stage("group_by", nested.group_by, get_key, flow, max_groups))
end

---The options of `map_async`.
---@class moonstage.MapAsyncOptions
---@field ordered? boolean Preserves the input order; true by default.
---@field timeout? number For each call; none by default.
---@field isolated? boolean Runs each worker in its own VM.
---@field dispatcher? string The dispatcher of the workers.

---Calls `f` in up to `parallelism` worker actors.
---@param parallelism integer
---@param f fun(element: any): any It may wait, or return a future. A nil result is skipped.
---@param options? moonstage.MapAsyncOptions
---@return moonstage.Chain
function Operators:map_async(parallelism, f, options)
  check.integer("map_async: the parallelism, which comes first,", parallelism, 1, MAX_PARALLELISM)
  check.type("map_async: the second argument", f, "function")
  options = schema.parse("map_async", options, MAP_ASYNC_OPTIONS)
  return append_part(self, new_stage(format_label("map_async", parallelism), calls.map_async, parallelism, f, options))
end

---The options of the `ask` operator.
---@class moonstage.AskOptions
---@field parallelism? integer The maximum number of asks in progress; 1 by default.
---@field ordered? boolean Preserves the input order; true by default.
---@field timeout? number For each ask; 5 s by default.

---Emits the replies to `ref:ask(tag, element)`.
---@param ref moonstage.Ref
---@param tag string
---@param options? moonstage.AskOptions
---@return moonstage.Chain
function Operators:ask(ref, tag, options)
  calls.check_target("ask", ref, tag)
  options = schema.parse("ask", options, ASK_OPTIONS)
  return append_part(self, new_stage(("ask(%s)"):format(tag), calls.ask, ref, tag, options))
end

---Reads up to `capacity` elements ahead, even without demand.
---@param capacity integer
---@param overflow? moonstage.Overflow "backpressure" by default.
---@return moonstage.Chain
function Operators:buffer(capacity, overflow)
  check.integer("buffer: the capacity", capacity, 1)
  if overflow ~= nil then check.choice("buffer: the overflow strategy", overflow, pacing.OVERFLOWS) end
  return append_part(self,
    new_stage(format_label("buffer", capacity), pacing.buffer, capacity, overflow or "backpressure"))
end

---The options of the `throttle` operator.
---@class moonstage.StreamThrottleOptions
---@field burst? number The capacity of the token bucket; the tokens of 0.1 s by default, and at least 1.
---@field cost? fun(element: any): number Returns the tokens that an element takes; 1 by default.
---@field enforce? boolean Fails with `full` instead of waiting.

---Limits the rate to `count` elements in `per` seconds.
---@param count number
---@param per? number 1 by default.
---@param options? moonstage.StreamThrottleOptions
---@return moonstage.Chain
function Operators:throttle(count, per, options)
  if per == nil then per = 1 end
  check.positive_number("throttle: the count", count)
  check.positive_number("throttle: the period", per)
  options = schema.parse("throttle", options, THROTTLE_OPTIONS)
  local capacity = options.burst or math.max(1, math.floor(count / per / 10))
  return append_part(self,
    new_stage(("throttle(%g/%gs)"):format(count, per), pacing.throttle, count / per, capacity, options))
end

---While downstream has no demand, combines the incoming elements into one.
---@param combine fun(summary: any, element: any): any
---@param seed? fun(element: any): any Returns the first summary; by default that is the element itself.
---@return moonstage.Chain
function Operators:conflate(combine, seed)
  check.type("conflate: the first argument", combine, "function")
  if seed ~= nil then check.type("conflate: the seed", seed, "function") end
  return append_part(self, new_stage("conflate", pacing.conflate, combine, seed))
end

---Handles an upstream failure.
---@param f fun(err: moonstage.Error): any Returns a final element, a source to continue with, or nil to complete.
---@return moonstage.Chain
function Operators:recover(f)
  check.type("recover: the argument", f, "function")
  return append_part(self, new_stage("recover", nested.recover, f))
end

---Restarts after a failure. A source starts from its beginning; a flow loses the failed element and continues.
---@param options? moonstage.RestartOptions
---@return moonstage.Chain
function Operators:restart(options)
  local policy = restart_scope.parse_policy("restart", options)
  if policy.on_complete and dsl.get_shape(self) == "flow" then
    check.fail("restart: on_complete is only for a source")
  end
  local part = new_stage("restart", restart.run_blueprint, self.parts, policy)
  return dsl.with_parts(self --[[@as moonstage.Chain]], { part })
end

---Splits strings into lines, without their "\n" or "\r\n".
---@param options? { limit: integer? } The maximum line length in bytes; 1 MiB by default.
---@return moonstage.Chain
function Operators:lines(options)
  local limit = schema.parse("lines", options, LINES_OPTIONS).limit
  return append_part(self, new_stage("lines", framing.lines, limit))
end

---Appends the stages of `flow`.
---@param flow moonstage.Flow
---@return moonstage.Chain
function Operators:via(flow)
  dsl.check_shape("via: the argument", flow, "flow")
  return dsl.with_parts(self --[[@as moonstage.Chain]], dsl.concat_parts(self.parts, flow.parts))
end

---@param self any
---@param name string
---@param other moonstage.Source
---@param options? moonstage.JunctionOptions
---@return any
local function append_junction(self, name, other, options)
  dsl.check_shape(name .. ": the argument", other, "source")
  return append_part(self,
    (graph.build { { { graph.inlet, other }, graph.new_junction(name, options), graph.outlet } }))
end

---Emits the elements of this blueprint and of `other` in order of arrival.
---@param other moonstage.Source
---@param options? { eager_complete: boolean? }
---@return moonstage.Chain
function Operators:merge(other, options)
  return append_junction(self, "merge", other, options)
end

---Emits the elements of `other` after this blueprint has completed.
---@param other moonstage.Source
---@return moonstage.Chain
function Operators:concat(other)
  return append_junction(self, "concat", other)
end

---Emits a combination of one element from this blueprint and one from `other`, until either
---completes.
---@param other moonstage.Source
---@param combine? fun(left: any, right: any): any By default it returns a list of the two.
---@return moonstage.Chain
function Operators:zip(other, combine)
  if combine ~= nil then check.type("zip: the second argument", combine, "function") end
  return append_junction(self, "zip", other, { with = combine })
end

---Also sends each element to `sink`.
---@param sink moonstage.Sink
---@return moonstage.Chain
function Operators:also_to(sink)
  dsl.check_shape("also_to: the argument", sink, "sink")
  local broadcast = graph.new_junction("broadcast", { eager_cancel = true })
  return append_part(self, (graph.build { { graph.inlet, broadcast, { graph.outlet, sink } } }))
end

---The options of the `balance` operator.
---@class moonstage.BalanceOptions
---@field size? integer The number of copies, or with `nodes` the number on each node.
---@field nodes? string[] The nodes to run the copies on.
---@field isolated? boolean Runs each copy in its own VM.
---@field dispatcher? string The dispatcher of the copies.
---@field buffer? integer The maximum number of elements that each copy reads ahead.

---Runs copies of `flow` in separate actors, sends each element to a copy that has demand, and
---merges the results.
---@param flow moonstage.Flow
---@param options integer|moonstage.BalanceOptions A number is the size.
---@return moonstage.Chain
function Operators:balance(flow, options)
  dsl.check_shape("balance: the first argument", flow, "flow")
  local settings = schema.parse("balance", type(options) == "number" and { size = options } or options, BALANCE_OPTIONS)
  local nodes, size, branches = settings.nodes or { false }, settings.size or settings.nodes and 1, {}
  dsl.check_list("balance: nodes", nodes)
  if #nodes == 0 then check.fail("balance: the list of nodes is empty") end
  check.integer("balance: size", size, 1, math.floor(MAX_BRANCHES / #nodes))
  for i = 0, size * #nodes - 1 do
    branches[i + 1] = flow:async {
      node = nodes[i % #nodes + 1] or nil, buffer = settings.buffer,
      isolated = settings.isolated, dispatcher = settings.dispatcher,
    }
  end
  local row = { graph.inlet, graph.new_junction("balance"), branches, graph.new_junction("merge"), graph.outlet }
  return append_part(self, (graph.build { row }))
end

return Operators
