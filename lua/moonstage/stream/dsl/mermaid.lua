-- Renders a flattened blueprint as a Mermaid flowchart.
local plan = require "moonstage.stream.runtime.plan"

local mermaid = {}

---Quotes a label, and escapes every character that Mermaid or HTML would interpret.
---@param text string
---@return string
local function quote(text)
  return '"' .. text:gsub("[%c\"#&<>`%%\\$:;]", function(char) return ("#%d;"):format(char:byte()) end) .. '"'
end

---@param node moonstage.stream.Node
---@return string
local function format_node(node)
  local label, template = node.part.label --[[@as string]], "[%s]"
  if node.part == plan.EXTERNAL then
    label, template = #node.in_edges == 0 and "in" or "out", "((%s))"
  elseif #node.in_edges == 0 or #node.out_edges == 0 then
    template = "([%s])"
  elseif #node.in_edges > 1 or #node.out_edges > 1 then
    template = "{{%s}}"
  end
  return ("n%d" .. template):format(node.id, quote(label))
end

---@param graph moonstage.stream.Plan
---@return string
function mermaid.render(graph)
  local lines, segment_lines = { "flowchart LR" }, {}
  for index = 1, #graph.segments do segment_lines[index] = {} end
  for i, node in ipairs(graph.nodes) do
    node.id = i
    table.insert(segment_lines[node.segment], (node.segment > 1 and "    " or "  ") .. format_node(node))
  end
  for index, options in ipairs(graph.segments) do
    local text = table.concat(segment_lines[index], "\n")
    if index > 1 and text ~= "" then
      local title = (options.name or "async") .. (options.node and " on " .. options.node or "")
      text = ("  subgraph a%d [%s]\n%s\n  end"):format(index - 1, quote(title), text)
    end
    lines[#lines + 1] = text ~= "" and text or nil
  end
  for _, node in ipairs(graph.nodes) do
    for _, edge in ipairs(node.out_edges) do
      local arrow = node.segment == edge.to.segment and "-->" or "-.->"
      lines[#lines + 1] = ("  n%d %s n%d"):format(node.id, arrow, edge.to.id)
    end
  end
  return table.concat(lines, "\n")
end

return mermaid
