-- The blueprint classes (Source, Flow, Sink and Graph), which are immutable lists of parts, and the
-- methods that run them.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local dsl = require "moonstage.stream.dsl.parts"
local launch = require "moonstage.stream.runtime.launch"
local link = require "moonstage.stream.runtime.link"
local Operators = require "moonstage.stream.dsl.operators"
local plan = require "moonstage.stream.runtime.plan"
local protocol = require "moonstage.stream.stages.protocol"
local schema = require "moonstage.util.options"

local blueprint = {}

local DEFAULT_REF_TIMEOUT_SECONDS, REF_ACCEPT_POINT = 30, "ref"

---An immutable description of stream stages. It can be run many times and sent to any actor.
---@class moonstage.Blueprint
---@field parts moonstage.stream.Part[]
---@field name? string
local Blueprint = {}

---A blueprint with one output.
---@class moonstage.Source: moonstage.Operators, moonstage.Publisher
local Source = {}
---A blueprint with one input and one output.
---@class moonstage.Flow: moonstage.Operators
local Flow = {}
---A blueprint with one input, and a result.
---@class moonstage.Sink: moonstage.Blueprint
local Sink = {}
---A blueprint with no unconnected port, which can be run.
---@class moonstage.Graph: moonstage.Blueprint
local Graph = {}

---The metatables. They are exported so that they are serialized by name.
---@type table<moonstage.stream.Shape, table>
blueprint.classes = {}

---@param shape moonstage.stream.Shape
---@param parts moonstage.stream.Part[]
---@param name? string
---@return any
function blueprint.new(shape, parts, name)
  return setmetatable({ parts = parts, name = name }, blueprint.classes[shape])
end

---The options of `run` and `start`.
---@class moonstage.RunOptions
---@field name? string The actor's name.
---@field node? string The node to run on.
---@field isolated? boolean Runs the actor in its own VM.
---@field dispatcher? string The dispatcher to run on.

---The options of `async`.
---@class moonstage.AsyncOptions: moonstage.RunOptions
---@field buffer? integer The maximum number of elements that are read ahead across the boundary.

local RUN_OPTIONS = { name = "string", node = "string", isolated = "boolean", dispatcher = "string" }
local ASYNC_OPTIONS = schema.merge(RUN_OPTIONS, { buffer = schema.integer(1) })

---Runs this blueprint's stages, back to any earlier `async`, in their own actor.
---@generic T
---@param self T
---@param options? moonstage.AsyncOptions
---@return T
function Blueprint.async(self, options)
  ---@cast self moonstage.Blueprint
  options = schema.parse("async", options, ASYNC_OPTIONS)
  if options.isolated and options.dispatcher then
    check.fail("async: the options 'isolated' and 'dispatcher' cannot be combined")
  end
  return dsl.with_parts(self, { { async = options, parts = self.parts } }, self.name)
end

---@param part moonstage.stream.Part
---@param name string
---@return moonstage.stream.Part
local function relabel(part, name)
  local copy = {}
  for key, value in pairs(part) do copy[key] = value end
  copy.label = name
  if part.parts and #part.parts > 0 then
    copy.parts = dsl.concat_parts(part.parts, {})
    copy.parts[#copy.parts] = relabel(part.parts[#part.parts], name)
  end
  return copy
end

---Names the last stage in errors and diagrams. In a graph, the name is also the key of a sink's
---result.
---@generic T
---@param self T
---@param name string
---@return T
function Blueprint.named(self, name)
  ---@cast self moonstage.Blueprint
  check.type("named: the name", name, "string")
  return dsl.with_parts(self, relabel({ parts = self.parts }, name).parts, name)
end

---Returns a Mermaid flowchart of the blueprint, as `tostring` does.
---@return string
function Blueprint:mermaid()
  local shape = dsl.get_shape(self)
  local graph = plan.flatten(self.parts, shape == "flow" or shape == "sink", shape == "flow" or shape == "source")
  return require("moonstage.stream.dsl.mermaid").render(graph)
end

---Starts the stream as a child of the caller, and returns its future and its ref. `ref:stop()`
---aborts it.
---@param options? moonstage.RunOptions
---@return moonstage.Future
---@return moonstage.Ref
function Graph:start(options)
  return launch.run(self.parts, schema.parse("run", options, RUN_OPTIONS))
end

---Starts the stream as a child of the caller, and returns a future of its result, with no default
---timeout.
---@param options? moonstage.RunOptions
---@return moonstage.Future
function Graph:run(options)
  return (self:start(options))
end

---Connects this source to `sink`, and returns a graph that can be run.
---@param sink moonstage.Sink
---@return moonstage.Graph
function Source:to(sink)
  dsl.check_shape("the last part of a stream", sink, "sink")
  return blueprint.new("graph", dsl.concat_parts(self.parts, sink.parts))
end

---Returns a sink that passes its input through this flow to `sink`.
---@param sink moonstage.Sink
---@return moonstage.Sink
function Flow:to(sink)
  dsl.check_shape("the last part of a stream", sink, "sink")
  return blueprint.new("sink", dsl.concat_parts(self.parts, sink.parts), sink.name)
end

---Like `run`, but also returns the stream's ref.
---@param sink moonstage.Sink
---@param options? moonstage.RunOptions
---@return moonstage.Future
---@return moonstage.Ref
function Source:start(sink, options)
  return self:to(sink):start(options)
end

---Starts the stream as a child of the caller, and returns a future of the sink's result.
---@param sink moonstage.Sink
---@param options? moonstage.RunOptions
---@return moonstage.Future
function Source:run(sink, options)
  return self:to(sink):run(options)
end

-- Stream refs

---Returns a source that reads from another actor through a link.
---@param label string
---@param link_spec moonstage.stream.LinkSpec
---@return moonstage.Source
function blueprint.new_linked_source(label, link_spec)
  return blueprint.new("source", { dsl.new_stage(label, link.receiver, link_spec) })
end

---Returns a sink that writes to another actor through a link.
---@param label string
---@param link_spec moonstage.stream.LinkSpec
---@return moonstage.Sink
function blueprint.new_linked_sink(label, link_spec)
  return blueprint.new("sink", { dsl.new_sink(label, link.sender, link_spec) })
end

---The options of `to_ref`.
---@class moonstage.RefOptions
---@field timeout? number How long the ref waits to be run; 30 s by default.
---@field buffer? integer The maximum number of elements that are read ahead.

local REF_OPTIONS = { timeout = { check.duration, default = DEFAULT_REF_TIMEOUT_SECONDS }, buffer = schema.integer(1) }

---Returns the spec of a link end that waits for the other end of a stream ref to connect.
---@param options? moonstage.RefOptions
---@return moonstage.stream.LinkSpec
local function parse_ref_options(options)
  options = schema.parse("to_ref", options, REF_OPTIONS)
  return { accept_point = REF_ACCEPT_POINT, timeout = options.timeout, limit = options.buffer }
end

---Starts this source locally, and returns a source that reads it from any node. That source can be
---run once.
---@param options? moonstage.RefOptions
---@return moonstage.Source
---@return moonstage.Future done Succeeds when the reader has received every element, or cancelled.
function Source:to_ref(options)
  local link_spec = parse_ref_options(options)
  local future, ref = self:start(blueprint.new_linked_sink("stream ref", link_spec))
  local reader_spec = { peer = ref, accept_point = REF_ACCEPT_POINT, limit = link_spec.limit }
  return blueprint.new_linked_source("stream ref", reader_spec), future
end

---Starts this sink locally, and returns a sink that writes to it from any node. That sink can be
---run once.
---@param options? moonstage.RefOptions
---@return moonstage.Sink
---@return moonstage.Future result The result of this sink.
function Sink:to_ref(options)
  local future, ref = blueprint.new_linked_source("stream ref", parse_ref_options(options)):start(self)
  return blueprint.new_linked_sink("stream ref", { peer = ref, accept_point = REF_ACCEPT_POINT }), future
end

-- Reactive Streams

---@param call_name string
---@param subscriber moonstage.Subscriber|moonstage.Ref|fun(): moonstage.Subscriber
---@return moonstage.Sink
function blueprint.new_subscriber_sink(call_name, subscriber)
  if not core.is_ref(subscriber) and type(subscriber) ~= "function" then
    protocol.check_methods(call_name .. ": the subscriber", subscriber, protocol.SUBSCRIBER_METHODS)
  end
  return blueprint.new("sink", { dsl.new_sink("subscriber", protocol.sink, subscriber) })
end

---Subscribes to this source as a Reactive Streams publisher. Each subscriber gets a separate run,
---and is copied to that run's actor.
---@param subscriber moonstage.Subscriber|moonstage.Ref
---@return moonstage.Future
function Source:subscribe(subscriber)
  return self:run(blueprint.new_subscriber_sink("subscribe", subscriber))
end

---Starts this sink, and returns a subscriber that sends it elements and a future of its result.
---@return moonstage.Subscriber
---@return moonstage.Future
function Sink:subscriber()
  local future, ref = launch.run(dsl.concat_parts({ dsl.new_stage("publisher", protocol.source) }, self.parts))
  return protocol.new_subscriber(ref), future
end

---Starts this flow, as a processor for one publisher and one subscriber.
---@return moonstage.Processor
function Flow:processor()
  local output_sink = blueprint.new_linked_sink("processor", { accept_point = REF_ACCEPT_POINT, timeout = math.huge })
  local subscriber = self:to(output_sink):subscriber() --[[@as table]]
  local publisher = blueprint.new_linked_source("processor", { peer = subscriber.ref, accept_point = REF_ACCEPT_POINT })
  return protocol.new_processor(subscriber, publisher)
end

for shape, methods in pairs { source = Source, flow = Flow, sink = Sink, graph = Graph } do
  for name, method in pairs(Blueprint) do methods[name] = method end
  for name, method in pairs((shape == "source" or shape == "flow") and Operators or {}) do methods[name] = method end
  blueprint.classes[shape] = {
    __index = methods, __stream_shape = shape, __tostring = Blueprint.mermaid,
    __newindex = function() check.fail("a blueprint cannot be changed") end,
  }
  dsl.require_colon_calls(shape, methods, blueprint.classes[shape])
end

return blueprint
