-- Flattens a blueprint's nested parts into a graph, and divides the graph into one layout for each
-- segment.

---One item of a blueprint: a step (`step`), a stage (`logic`), a segment (`async` and `parts`) or a
---graph (`chains`).
---@class moonstage.stream.Part
---@field label? string
---@field args? table
---@field step? function
---@field logic? function
---@field is_sink? boolean
---@field restart_scope? moonstage.stream.RestartScope
---@field reads? string The path of the file that this stage reads.
---@field writes? string The path of the file that this stage writes.
---@field link? "sender"|"receiver"
---@field async? moonstage.AsyncOptions
---@field parts? moonstage.stream.Part[]
---@field chains? moonstage.stream.Part[][] The vertices of a graph. An empty chain is its inlet or outlet.
---@field edges? integer[][] Pairs of indexes into `chains`, in port order.
---@field inlet? integer
---@field outlet? integer
---@field results? table<string|integer, integer> The index in `chains` of each sink, by result key.

---@class moonstage.stream.Node
---@field part moonstage.stream.Part
---@field segment integer 1 is the actor that starts the stream.
---@field in_edges moonstage.stream.Edge[]
---@field out_edges moonstage.stream.Edge[]
---@field id integer

---@alias moonstage.stream.Edge { from: moonstage.stream.Node, to: moonstage.stream.Node, input: integer }

---The structure of a stream's result: the id of a sink's node, or a table of outcomes.
---@alias moonstage.stream.Outcome integer|table

---@class moonstage.stream.Plan
---@field nodes moonstage.stream.Node[]
---@field segments table[] For each segment, the options of `async`, and `restart_scope` inside a restart.
---@field outcome? moonstage.stream.Outcome

---The stages and connections that one segment builds. It has no table cycles, because it may be
---sent to another actor.
---@class moonstage.stream.Layout
---@field stages { part: moonstage.stream.Part, id: integer, peer: integer?, key: integer?, limit: integer? }[]
---@field connections { from: integer, output: integer, to: integer, input: integer, steps: moonstage.stream.Part[] }[]

local plan = {}

---The placeholder for the stage that runs an inner stream, or in a diagram for an unconnected port.
plan.EXTERNAL = { label = "external" }

---The placeholder for an empty chain. `flatten` removes its nodes.
local PASS_THROUGH = {}

---@param graph moonstage.stream.Plan
---@param part moonstage.stream.Part
---@param segment integer
---@return moonstage.stream.Node
local function add_node(graph, part, segment)
  local node = { part = part, segment = segment, in_edges = {}, out_edges = {}, id = #graph.nodes + 1 }
  graph.nodes[node.id] = node
  return node
end

---@param from moonstage.stream.Node
---@param to moonstage.stream.Node
local function connect(from, to)
  local edge = { from = from, to = to, input = #to.in_edges + 1 }
  from.out_edges[#from.out_edges + 1], to.in_edges[edge.input] = edge, edge
end

local add_chain

---@param graph moonstage.stream.Plan
---@param part moonstage.stream.Part
---@param segment integer
---@return moonstage.stream.Node entry
---@return moonstage.stream.Node exit
---@return moonstage.stream.Outcome?
local function add_part(graph, part, segment)
  if part.async then
    graph.segments[#graph.segments + 1] = part.async
    return add_chain(graph, part.parts, #graph.segments)
  elseif not part.chains then
    local node = add_node(graph, part, segment)
    return node, node, part.is_sink and node.id or nil
  end
  local entries, exits, outcomes, outcome, count = {}, {}, {}, {}, 0
  for i, chain in ipairs(part.chains) do entries[i], exits[i], outcomes[i] = add_chain(graph, chain, segment) end
  for _, edge in ipairs(part.edges) do connect(exits[edge[1]], entries[edge[2]]) end
  for name, chain_index in pairs(part.results) do outcome[name], count = outcomes[chain_index], count + 1 end
  return entries[part.inlet], exits[part.outlet], count == 1 and outcome[next(outcome)] or outcome
end

---@param graph moonstage.stream.Plan
---@param parts moonstage.stream.Part[]
---@param segment integer
---@return moonstage.stream.Node entry
---@return moonstage.stream.Node exit
---@return moonstage.stream.Outcome?
function add_chain(graph, parts, segment)
  local entry, exit, outcome = add_part(graph, parts[1] or PASS_THROUGH, segment)
  for i = 2, #parts do
    local next_entry, next_exit, next_outcome = add_part(graph, parts[i], segment)
    connect(exit, next_entry)
    exit, outcome = next_exit, next_outcome
  end
  return entry, exit, outcome
end

---@param parts moonstage.stream.Part[]
---@param has_inlet? boolean
---@param has_outlet? boolean
---@return moonstage.stream.Plan
function plan.flatten(parts, has_inlet, has_outlet)
  local graph = { nodes = {}, segments = { {} } }
  local inlet = has_inlet and add_node(graph, plan.EXTERNAL, 1)
  local entry, exit, outcome = add_chain(graph, parts, 1)
  if inlet then connect(inlet, entry) end
  if has_outlet then connect(exit, add_node(graph, plan.EXTERNAL, 1)) end
  local kept = {}
  for _, node in ipairs(graph.nodes) do
    if node.part == PASS_THROUGH then
      local before, after = node.in_edges[1], node.out_edges[1]
      before.to, before.input, after.to.in_edges[after.input] = after.to, after.input, before
    else
      kept[#kept + 1] = node
    end
  end
  graph.nodes, graph.outcome = kept, outcome
  return graph
end

---Fuses steps into connections, and inserts a link's two endpoints wherever an edge crosses
---segments.
---@param graph moonstage.stream.Plan
---@return table<integer, moonstage.stream.Layout> layouts By segment index; empty segments are omitted.
function plan.build_layouts(graph)
  local layouts, stage_indexes, link_count = {}, {}, 0
  local function add_stage(segment, stage)
    layouts[segment] = layouts[segment] or { stages = {}, connections = {} }
    table.insert(layouts[segment].stages, stage)
    return #layouts[segment].stages
  end
  local function add_connection(segment, connection, to, input)
    connection.to, connection.input = to, input
    table.insert(layouts[segment].connections, connection)
  end
  local function follow_output(node, output)
    local connection, edge = { from = stage_indexes[node], output = output, steps = {} }, node.out_edges[output]
    while true do
      local from_segment, to_segment = edge.from.segment, edge.to.segment
      if from_segment ~= to_segment then
        link_count = link_count + 1
        local limit = graph.segments[from_segment].buffer or graph.segments[to_segment].buffer
        local scope = graph.segments[from_segment].restart_scope or graph.segments[to_segment].restart_scope
        local sending = { link = "sender", restart_scope = scope }
        local receiving = { link = "receiver", restart_scope = scope }
        add_connection(from_segment, connection,
          add_stage(from_segment, { part = sending, peer = to_segment, key = link_count }), 1)
        local receiver = add_stage(to_segment,
          { part = receiving, peer = from_segment, key = link_count, limit = limit })
        connection = { from = receiver, output = 1, steps = {} }
      end
      if not edge.to.part.step then
        return add_connection(to_segment, connection, stage_indexes[edge.to], edge.input)
      end
      connection.steps[#connection.steps + 1], edge = edge.to.part, edge.to.out_edges[1]
    end
  end
  for _, node in ipairs(graph.nodes) do
    if not node.part.step then stage_indexes[node] = add_stage(node.segment, { part = node.part, id = node.id }) end
  end
  for _, node in ipairs(graph.nodes) do
    for output = 1, stage_indexes[node] and #node.out_edges or 0 do follow_output(node, output) end
  end
  return layouts
end

return plan
