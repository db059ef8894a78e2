-- Builds a blueprint part from the rows of `S.graph`, and rejects a graph with an unconnected port.
local check = require "moonstage.util.check"
local dsl = require "moonstage.stream.dsl.parts"
local junctions = require "moonstage.stream.stages.junctions"
local schema = require "moonstage.util.options"

local graph = {}

local MAX_PORTS = 1024

---The options of a junction.
---@class moonstage.JunctionOptions
---@field name? string The name in errors and diagrams.
---@field eager_cancel? boolean For broadcast and balance: cancels when any output cancels.
---@field wait_for_all? boolean For balance: emits nothing until every output has demand.
---@field eager_complete? boolean For merge: completes when any input completes.
---@field with? function For zip: combines one element from each input, instead of making a list of them.

---A stage with several inputs or outputs. All its occurrences in the rows of a graph are the same
---stage.
---@class moonstage.Junction
---@field package part moonstage.stream.Part
---@field package fan_side "inputs"|"outputs" The side that has several ports.
---@field package ports? integer
graph.Junction = { __stream_shape = "junction" }

graph.Inlet, graph.Outlet = { __stream_shape = "inlet" }, { __stream_shape = "outlet" }
graph.inlet, graph.outlet = setmetatable({}, graph.Inlet), setmetatable({}, graph.Outlet)

local KINDS = {
  broadcast = { fan_side = "outputs", options = { name = "string", eager_cancel = "boolean" } },
  balance = { fan_side = "outputs", options = { name = "string", eager_cancel = "boolean", wait_for_all = "boolean" } },
  merge = { fan_side = "inputs", options = { name = "string", eager_complete = "boolean" } },
  zip = { fan_side = "inputs", options = { name = "string", with = "function" } },
  concat = { fan_side = "inputs", options = { name = "string" } },
}

---@param kind string
---@param ports? integer|moonstage.JunctionOptions
---@param options? moonstage.JunctionOptions
---@return moonstage.Junction
function graph.new_junction(kind, ports, options)
  if type(ports) == "table" and options == nil then ports, options = nil, ports end
  if ports ~= nil then
    check.integer(("S.%s: the number of %s"):format(kind, KINDS[kind].fan_side), ports, 1, MAX_PORTS)
  end
  local settings = schema.parse("S." .. kind, options, KINDS[kind].options)
  local part = dsl.new_stage(settings.name or kind, junctions[kind], settings)
  return setmetatable({ part = part, fan_side = KINDS[kind].fan_side, ports = ports }, graph.Junction)
end

-- The minimum { input count, output count } of each shape.
local PORT_COUNTS = {
  source = { 0, 1 }, flow = { 1, 1 }, sink = { 1, 0 }, inlet = { 0, 1 }, outlet = { 1, 0 }, junction = { 1, 1 },
}

---@class moonstage.stream.Vertex
---@field item table
---@field shape moonstage.stream.Shape
---@field location string The position of its first occurrence, for error messages.
---@field index integer
---@field inputs integer The number of connected inputs.
---@field outputs integer

---@class moonstage.stream.GraphBuilder
---@field vertices moonstage.stream.Vertex[]
---@field shared table<table, moonstage.stream.Vertex> The vertices of junctions, the inlet and the outlet.
---@field edges integer[][]
local Builder = {}
Builder.__index = Builder

---@param vertex moonstage.stream.Vertex
---@return string
local function describe_vertex(vertex)
  local item = vertex.item
  local part = item.part or item.parts and item.parts[#item.parts]
  while part and part.parts do part = part.parts[#part.parts] end
  local label = item.name or part and part.label
  return ("the %s%s at %s"):format(vertex.shape, label and (" '%s'"):format(label) or "", vertex.location)
end

---@param item table
---@param location string
---@return moonstage.stream.Vertex
function Builder:get_vertex(item, location)
  local shape = dsl.get_shape(item)
  if not PORT_COUNTS[shape] then
    check.fail("S.graph: %s must be a source, a flow, a sink, a junction or a list of branches, got %s", location,
      dsl.format_value(item))
  end
  if self.shared[item] then return self.shared[item] end
  local vertex = {
    item = item, shape = shape, location = location, index = #self.vertices + 1, inputs = 0, outputs = 0,
  }
  self.vertices[vertex.index], self.shared[item] = vertex, not item.parts and vertex or nil
  return vertex
end

---Connects two lists of vertices pairwise, or one vertex to all of the other list.
---@param from_vertices moonstage.stream.Vertex[]
---@param to_vertices moonstage.stream.Vertex[]
---@param location string
function Builder:connect(from_vertices, to_vertices, location)
  if #from_vertices ~= #to_vertices and #from_vertices > 1 and #to_vertices > 1 then
    check.fail("S.graph: %d branches lead into %d at %s", #from_vertices, #to_vertices, location)
  end
  for i = 1, math.max(#from_vertices, #to_vertices) do
    local from, to = from_vertices[i] or from_vertices[1], to_vertices[i] or to_vertices[1]
    from.outputs, to.inputs = from.outputs + 1, to.inputs + 1
    self.edges[#self.edges + 1] = { from.index, to.index }
  end
end

---Adds a row, or with `is_parallel` a list of branches. The two alternate with each level of
---nesting.
---@param row table
---@param location string
---@param is_parallel? boolean
---@return moonstage.stream.Vertex[] entries
---@return moonstage.stream.Vertex[] exits
function Builder:add_row(row, location, is_parallel)
  if type(row) ~= "table" or dsl.get_shape(row) then
    local vertex = self:get_vertex(row, location)
    return { vertex }, { vertex }
  end
  dsl.check_list("S.graph: " .. location, row)
  if #row == 0 then check.fail("S.graph: %s is empty; use S.flow() for a branch without operators", location) end
  local entries, exits = {}, {}
  for i, item in ipairs(row) do
    local item_location = ("%s, %s %d"):format(location, is_parallel and "branch" or "item", i)
    local first, last = self:add_row(item, item_location, not is_parallel)
    if is_parallel then
      for _, vertex in ipairs(first) do entries[#entries + 1] = vertex end
      for _, vertex in ipairs(last) do exits[#exits + 1] = vertex end
    else
      if i == 1 then entries = first else self:connect(exits, first, item_location) end
      exits = last
    end
  end
  return entries, exits
end

---@param vertex moonstage.stream.Vertex
---@param side "inputs"|"outputs"
local function check_ports(vertex, side)
  local port, connected = side:sub(1, -2), vertex[side]
  local min_count = PORT_COUNTS[vertex.shape][side == "inputs" and 1 or 2]
  local max_count, is_fan_side = min_count, vertex.item.fan_side == side
  if is_fan_side then min_count, max_count = vertex.item.ports or 1, vertex.item.ports or MAX_PORTS end
  if connected < min_count then
    local name = is_fan_side and ("%s %d"):format(port, connected + 1) or "the " .. port
    check.fail("S.graph: %s of %s is not connected", name, describe_vertex(vertex))
  elseif connected > max_count then
    check.fail("S.graph: %s has %d %s, but %d %s connected", describe_vertex(vertex), max_count,
      max_count == 1 and port or side, connected, connected == 1 and "is" or "are")
  end
end

---Returns the part for the graph that `rows` describe, and its shape.
---@param rows table[]
---@return moonstage.stream.Part
---@return moonstage.stream.Shape
function graph.build(rows)
  local builder = setmetatable({ vertices = {}, shared = {}, edges = {} }, Builder)
  if #rows == 0 then check.fail("S.graph needs a row: S.graph{ source, flow, sink }") end
  for i, row in ipairs(rows) do
    dsl.check_list("S.graph: row " .. i, row)
    builder:add_row(row, "row " .. i)
  end
  local part, sink_count = { label = "graph", chains = {}, edges = builder.edges, results = {} }, 0
  for i, vertex in ipairs(builder.vertices) do
    check_ports(vertex, "inputs")
    check_ports(vertex, "outputs")
    part.chains[i] = vertex.item.parts or { vertex.item.part }
    if vertex.shape == "inlet" then part.inlet = i end
    if vertex.shape == "outlet" then part.outlet = i end
    if vertex.shape == "sink" then
      sink_count = sink_count + 1
      local name = vertex.item.name or sink_count
      if part.results[name] then check.fail("S.graph: two sinks are named '%s'", name) end
      part.results[name] = i
    end
  end
  if part.outlet then return part, part.inlet and "flow" or "source" end
  if sink_count == 0 then check.fail("S.graph: the graph needs a sink or S.outlet") end
  return part, part.inlet and "sink" or "graph"
end

return graph
