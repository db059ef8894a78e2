-- The read-only commands of the lab's prompt. They use samples, so they work while a node's script is busy.
local console = require "moonstage.cli.console"
local style = require "moonstage.cli.render.style"
local text = require "moonstage.util.text"
local timeline = require "moonstage.lab.report.timeline"
local views = require "moonstage.cli.render.views"

local paint, printable = console.paint, text.printable

local lab_views = {}

local COLOURS = { up = "green", ended = "dim", outside = "dim", paused = "magenta" }

---@param session moonstage.LabPrompt
---@return table<string, table> nodes
---@return table sample
local function take_sample(session)
  local sample = session.lab:sample()
  session:flush()
  return sample.nodes, sample
end

---@param node table An entry of a sample's `nodes`.
---@param all_nodes table[]
---@return string
local function format_reachability(node, all_nodes)
  local list_by_name, reachable, unreachable = {}, {}, {}
  for _, member in ipairs(node.members or {}) do
    list_by_name[member.name] = member.reachable and reachable or unreachable
  end
  for _, other in ipairs(all_nodes) do table.insert(list_by_name[other.name] or {}, other.name) end
  return printable(timeline.format_names(reachable))
    .. (unreachable[1] and paint("red", "  not " .. printable(timeline.format_names(unreachable))) or "")
end

---@param members table[]?
---@return string?
local function find_leader(members)
  for _, member in ipairs(members or {}) do
    if member.status == "up" and member.reachable then return member.name end
  end
end

---@param session moonstage.LabPrompt
---@return string[] lines The link events since all links were last healed.
local function format_faults(session)
  local lines = {}
  for _, event in ipairs(session.lab:faults()[1] and session.lab:events() or {}) do
    if event.kind == "heal" and not event.from then
      lines = {}
    elseif event.kind == "partition" or event.kind == "cut" or event.kind == "link" or event.kind == "heal" then
      lines[#lines + 1] = paint("yellow", printable(timeline.format_event(event)))
    end
  end
  return lines
end

---@param session moonstage.LabPrompt
---@param operands string[]
function lab_views.show_members(session, operands)
  local name = operands[1] and session:require_responsive(operands[1])
  local nodes, rows = take_sample(session), {}
  if name then
    if not nodes[name].members[1] then console.fail("%s is not in a cluster", name) end
    return console.print_line(views.format_members(nodes[name].members, find_leader(nodes[name].members)))
  end
  for i, node in ipairs(session.lab:nodes()) do
    local node_sample = nodes[node.name]
    local state = node_sample.status and node_sample.status.state:gsub("^off$", "outside") or node.state
    rows[i] = {
      paint("bold", node.name), node.address, paint(COLOURS[state] or "yellow", state),
      printable(table.concat(node.roles, ",")), format_reachability(node_sample, session.lab:nodes()),
      find_leader(node_sample.members) == node.name and paint("cyan", "leader") or "",
    }
  end
  console.print_line(style.format_table(paint, { "NODE", "ADDRESS", "STATUS", "ROLES", "REACHES" }, rows))
  for _, line in ipairs(format_faults(session)) do console.print_line(line) end
end

---@param session moonstage.LabPrompt
---@param operands string[]
function lab_views.show_tree(session, operands)
  local name = operands[1] or session.node
  if name then session:require_responsive(name) end
  local nodes = take_sample(session)
  for _, node in ipairs(session.lab:nodes()) do
    local tree = nodes[node.name].tree
    if tree and (name or node.name) == node.name then console.print_line(views.format_tree(tree, node.name)) end
  end
end

---@param session moonstage.LabPrompt
function lab_views.show_services(session)
  local nodes, sample = take_sample(session)
  local rows = {}
  for _, service in ipairs(timeline.get_services(sample)) do
    local first = #rows + 1
    for _, node in ipairs(session.lab:nodes()) do
      local shards, entities = service.owners[node.name], 0
      for _, local_service in ipairs(nodes[node.name].services or {}) do
        if local_service.name == service.name then entities = local_service.entities end
      end
      local is_sharded = service.kind == "sharded"
      rows[#rows + 1] = shards and {
        "", "", node.name .. (node.state == "running" and "" or paint("red", " (" .. node.state .. ")")),
        is_sharded and style.format_count(shards) or "", is_sharded and style.format_count(entities) or "",
      }
    end
    rows[first] = rows[first] or { "", "", paint("red", "nowhere") }
    rows[first][1] = paint("bold", printable(service.name))
    rows[first][2] = service.kind .. (service.settled and "" or paint("yellow", ", moving"))
  end
  console.print_line(rows[1] and style.format_table(paint, { "SERVICE", "KIND", "NODE", ">SHARDS", ">ENTITIES" }, rows)
    or "There are no singletons or shards. Create them with 'singleton F' or 'sharded F'.")
end

return lab_views
