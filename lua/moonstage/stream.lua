-- `moonstage.stream`: the constructors of sources, sinks and graphs. Their methods are in
-- stream/dsl/operators.lua and stream/dsl/blueprint.lua.
local blueprint = require "moonstage.stream.dsl.blueprint"
local calls = require "moonstage.stream.stages.calls"
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local dsl = require "moonstage.stream.dsl.parts"
local endpoints = require "moonstage.stream.stages.endpoints"
local graph = require "moonstage.stream.dsl.graph"
local hub = require "moonstage.stream.stages.hub"
local protocol = require "moonstage.stream.stages.protocol"
local resources = require "moonstage.stream.stages.resources"
local schema = require "moonstage.util.options"
local sinks = require "moonstage.stream.stages.sinks"
local sources = require "moonstage.stream.stages.sources"

---@class moonstage.stream
local S = {}


local TO_ACTOR_OPTIONS = { timeout = check.duration, on_complete = "string", on_failure = "string" }
local TO_FILE_OPTIONS = { append = "boolean" }

---@param label string
---@param logic function
---@param ... any
---@return moonstage.Source
local function new_source(label, logic, ...)
  return blueprint.new("source", { dsl.new_stage(label, logic, ...) })
end

---@param label string
---@param logic function
---@param ... any
---@return moonstage.Sink
local function new_sink(label, logic, ...)
  return blueprint.new("sink", { dsl.new_sink(label, logic, ...) })
end

---@param call_name string
---@param resource any
---@param transfer_name "read"|"write" The name of the function that transfers elements.
---@return moonstage.Resource
local function parse_resource(call_name, resource, transfer_name)
  check.type(call_name .. ": the argument", resource, "table")
  return schema.parse(call_name, resource, {
    open = { "function", required = true }, [transfer_name] = { "function", required = true },
    close = "function", isolated = "boolean",
  })
end

---@param call_name string
---@param target any
local function check_connection(call_name, target)
  if endpoints.is_address(target) or type(target) == "table" and target.share and target.read then return end
  check.fail_mismatch(call_name .. ": the argument", 'a connection or "host:port"', target)
end

-- Sources

---Emits the items of `list`.
---@param list any[]
---@return moonstage.Source
function S.from(list)
  dsl.check_list("S.from: the argument", list)
  local copy = {}
  for i = 1, #list do copy[i] = list[i] end
  return new_source("from", sources.list, copy)
end

---Completes immediately.
---@return moonstage.Source
function S.empty()
  return new_source("empty", sources.list, {})
end

---Fails immediately with `err`.
---@param err any
---@return moonstage.Source
function S.failed(err)
  if err == nil then check.fail("S.failed: the error cannot be nil") end
  return new_source("failed", sources.failed, err)
end

---Emits the numbers of `for i = first, last, step`. `last` may be `math.huge`.
---@param first number
---@param last number
---@param step? number
---@return moonstage.Source
function S.range(first, last, step)
  if step == nil then step = 1 end
  if type(first) ~= "number" or first - first ~= 0 then
    check.fail_mismatch("S.range: the start", "a finite number", first)
  end
  if type(last) ~= "number" or last ~= last then check.fail_mismatch("S.range: the end", "a number", last) end
  if type(step) ~= "number" or step - step ~= 0 or step == 0 then
    check.fail_mismatch("S.range: the step", "a finite number other than 0", step)
  end
  local span = last - first
  if (span < 0) ~= (last < first) then span = last + 0.0 - first end -- The integer subtraction overflowed.
  local count = math.max(0, math.floor(span / step) + 1.0)
  return new_source(("range(%.14g, %.14g)"):format(first, last), sources.range, first, step, count)
end

---Emits the first value of each step of the iterator that `factory()` returns. `factory` runs in
---the stream's actor.
---@param factory function
---@return moonstage.Source
function S.iterate(factory)
  check.type("S.iterate: the factory, which returns the iterator,", factory, "function")
  return new_source("iterate", sources.iterate, factory)
end

---Emits `value`, or the tick's number, every `seconds`. A tick for which there is no demand is
---dropped.
---@param seconds number
---@param value? any
---@return moonstage.Source
function S.tick(seconds, value)
  check.positive_number("S.tick: the interval", seconds)
  return new_source(("tick(%gs)"):format(seconds), sources.tick, seconds, value)
end

---Emits the first result of the future that `factory()` returns. `factory` runs in the stream's
---actor.
---@param factory fun(): moonstage.Future
---@param seconds? number The timeout; the future's own by default.
---@return moonstage.Source
function S.future(factory, seconds)
  if core.is_future(factory) then
    check.fail("S.future: a future cannot be sent to the stream's actor; pass a function that returns one")
  end
  check.type("S.future: the argument", factory, "function")
  if seconds ~= nil then check.duration("S.future: the timeout", seconds) end
  return new_source("future", calls.future, factory, seconds)
end

---Emits the elements of a Reactive Streams publisher.
---@param publisher moonstage.Publisher|fun(): moonstage.Publisher Copied to, or created in, the stream's actor.
---@return moonstage.Source
function S.from_publisher(publisher)
  if type(publisher) ~= "function" then
    protocol.check_methods("S.from_publisher: the publisher", publisher, { "subscribe" })
  end
  return new_source("publisher", protocol.source, publisher)
end

---Emits the elements of a resource, which is opened, read and closed in its own actor.
---@param resource moonstage.Resource
---@return moonstage.Source
function S.resource(resource)
  return new_source("resource", resources.source, parse_resource("S.resource", resource, "read"))
end

---Emits the bytes of a file, in chunks.
---@param path string
---@return moonstage.Source
function S.file(path)
  check.type("S.file: the path", path, "string")
  local file = new_source("file", resources.source, endpoints.file_source(path))
  file.parts[1].reads = path
  return file
end

---Emits the lines of a file, without their terminators.
---@param path string
---@param options? { limit: integer? }
---@return moonstage.Source
function S.file_lines(path, options)
  check.type("S.file_lines: the path", path, "string")
  return S.file(path):lines(options)
end

---Emits the bytes that the peer sends, in chunks.
---@param target any An open connection, or "host:port".
---@return moonstage.Source
function S.tcp(target)
  check_connection("S.tcp", target)
  return new_source("tcp", resources.source, endpoints.tcp_source(target))
end

---Emits the body of an HTTP response, in chunks. A status other than 2xx fails the stream.
---@param url string
---@param options? table The options of `http.open`.
---@return moonstage.Source
function S.http(url, options)
  check.type("S.http: the URL", url, "string")
  if options ~= nil then check.type("S.http: the options", options, "table") end
  return new_source("http", resources.source, endpoints.http_source(url, options))
end

---Starts a queue, as a child of the caller. Each element goes to one consumer.
---@param options? moonstage.HubOptions
---@return moonstage.Hub
function S.queue(options)
  return hub.new("queue", options)
end

---Starts a hub, as a child of the caller. Each element goes to every consumer.
---@param options? moonstage.HubOptions
---@return moonstage.Hub
function S.hub(options)
  return hub.new("hub", options)
end

-- Flows

---Returns the empty flow, to add operators to.
---@return moonstage.Flow
function S.flow()
  return blueprint.new("flow", {})
end

-- Sinks

---Calls `f` for each element.
---@param f fun(element: any)
---@return moonstage.Sink
function S.foreach(f)
  check.type("S.foreach: the argument", f, "function")
  return new_sink("foreach", sinks.foreach, f)
end

---Folds the elements with `f`, starting from `zero`. The result is the final state.
---@param zero any
---@param f fun(state: any, element: any): any
---@return moonstage.Sink
function S.fold(zero, f)
  check.type("S.fold: the second argument", f, "function")
  return new_sink("fold", sinks.fold, zero, f)
end

---Collects the elements. The result is a list of them.
---@return moonstage.Sink
function S.to_list()
  return new_sink("to_list", sinks.to_list)
end

---Takes one element and cancels. The result is that element, or nil if the stream is empty.
---@return moonstage.Sink
function S.first()
  return new_sink("first", sinks.first)
end

---Consumes and discards all elements.
---@return moonstage.Sink
function S.ignore()
  return new_sink("ignore", sinks.ignore)
end

---The options of `S.to_actor`.
---@class moonstage.ToActorOptions
---@field timeout? number For each reply; 5 s by default.
---@field on_complete? string The tag of an ask that is sent on completion.
---@field on_failure? string The tag of a message that is sent with the error on failure.

---Calls `ref:ask(tag, element)` for each element, and waits for the reply before the next.
---@param ref moonstage.Ref
---@param tag string
---@param options? moonstage.ToActorOptions
---@return moonstage.Sink
function S.to_actor(ref, tag, options)
  calls.check_target("S.to_actor", ref, tag)
  options = schema.parse("S.to_actor", options, TO_ACTOR_OPTIONS)
  return new_sink(("to_actor(%s)"):format(tag), calls.to_actor, ref, tag, options)
end

---Sends the elements to a Reactive Streams subscriber, which is copied to, or created in, the
---stream's actor. A ref receives each signal as a message.
---@param subscriber moonstage.Subscriber|moonstage.Ref|fun(): moonstage.Subscriber
---@return moonstage.Sink
function S.to_subscriber(subscriber)
  return blueprint.new_subscriber_sink("S.to_subscriber", subscriber)
end

---Writes the elements to a resource, which is opened, written and closed in its own actor.
---@param resource moonstage.Resource
---@return moonstage.Sink
function S.to_resource(resource)
  return new_sink("to_resource", resources.sink, parse_resource("S.to_resource", resource, "write"))
end

---Writes string elements to a file unchanged. The result is the number of bytes written.
---@param path string
---@param options? { append: boolean? }
---@return moonstage.Sink
function S.to_file(path, options)
  check.type("S.to_file: the path", path, "string")
  local append = schema.parse("S.to_file", options, TO_FILE_OPTIONS).append
  local file = new_sink("to_file", resources.sink, endpoints.file_sink(path, append))
  file.parts[1].writes = path
  return file
end

---Writes string elements to a connection, and closes its writing side on completion. The result is
---the number of bytes written.
---@param target any An open connection, or "host:port".
---@return moonstage.Sink
function S.to_tcp(target)
  check_connection("S.to_tcp", target)
  return new_sink("to_tcp", resources.sink, endpoints.tcp_sink(target))
end

-- Graphs

---@param kind string
---@return fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
local function make_junction_constructor(kind)
  return function(ports, options) return graph.new_junction(kind, ports, options) end
end

---Sends each element to every output, at the rate of the slowest.
---@type fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
S.broadcast = make_junction_constructor("broadcast")

---Sends each element to the next output that has demand.
---@type fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
S.balance = make_junction_constructor("balance")

---Emits the elements of all inputs in order of arrival.
---@type fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
S.merge = make_junction_constructor("merge")

---Emits a list of one element from each input.
---@type fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
S.zip = make_junction_constructor("zip")

---Emits all elements of each input in turn.
---@type fun(ports?: integer|moonstage.JunctionOptions, options?: moonstage.JunctionOptions): moonstage.Junction
S.concat = make_junction_constructor("concat")

---The unconnected ports of a graph, which make it a source, a flow or a sink.
---@type any, any
S.inlet, S.outlet = graph.inlet, graph.outlet

---The result of `S.graph`: a runnable graph, or with `S.inlet` or `S.outlet` a source, a flow or a
---sink.
---@class moonstage.Drawing: moonstage.Graph, moonstage.Chain, moonstage.Sink

---Builds a graph. Each argument is a row: a path from left to right, in which a list is a set of
---parallel branches.
---@param ... table
---@return moonstage.Drawing
function S.graph(...)
  local part, shape = graph.build { ... }
  return blueprint.new(shape, { part })
end

return S
