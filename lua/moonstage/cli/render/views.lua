-- Formats member lists and actor trees, for the prompts and for the commands that inspect a running cluster.
local console = require "moonstage.cli.console"
local style = require "moonstage.cli.render.style"
local text = require "moonstage.util.text"

local paint, printable = console.paint, text.printable

local views = {}

local STATUS_COLOURS = { up = "green", joining = "yellow", leaving = "yellow" }

---@param member table An item of `ms.cluster.members()`.
---@return string
function views.format_status(member)
  if member.reachable == false and member.status ~= "down" then return paint("red", "unreachable") end
  return paint(STATUS_COLOURS[member.status] or "red", printable(member.status))
end

---@param members table[]
---@param leader string?
---@return string
function views.format_members(members, leader)
  local rows = {}
  for i, member in ipairs(members) do
    rows[i] = {
      paint("bold", printable(member.name)), printable(member.address), views.format_status(member),
      printable(table.concat(member.roles or {}, ",")), member.name == leader and paint("cyan", "leader") or "",
    }
  end
  return style.format_table(paint, { "NODE", "ADDRESS", "STATUS", "ROLES" }, rows)
end

---@param branch moonstage.Branch
---@return string
local function format_actor_summary(branch)
  local parts = { paint("dim", branch.state .. (branch.waiting and " (" .. branch.waiting .. ")" or "")) }
  if branch.handled > 0 then parts[#parts + 1] = paint("dim", "handled " .. style.format_count(branch.handled)) end
  if branch.mailbox > 0 then parts[#parts + 1] = paint("yellow", "mailbox " .. style.format_count(branch.mailbox)) end
  if branch.restarts > 0 then parts[#parts + 1] = paint("red", "restarts " .. style.format_count(branch.restarts)) end
  return table.concat(parts, paint("dim", ", "))
end

---@param trees moonstage.Branch[]
---@param node string?
---@return string
function views.format_tree(trees, node)
  local lines = {}
  local function add_branch(branch, label, indent)
    lines[#lines + 1] = label .. "  " .. format_actor_summary(branch)
    for i, child in ipairs(branch.children) do
      local is_last = i == #branch.children and branch.folded == 0
      add_branch(child, paint("dim", indent .. (is_last and "└─ " or "├─ ")) .. printable(child.name),
        indent .. (is_last and "   " or "│  "))
    end
    if branch.folded > 0 then lines[#lines + 1] = paint("dim", ("%s└─ ... %d more"):format(indent, branch.folded)) end
  end
  for _, root in ipairs(trees) do
    add_branch(root, paint("bold", printable((node and node .. ":" or "") .. root.name)), "")
  end
  return table.concat(lines, "\n")
end

return views
