-- `moonstage attach`: a prompt whose entries run on a node of a running cluster.
local cluster = require "moonstage.cluster"
local completion = require "moonstage.cli.repl.completion"
local console = require "moonstage.cli.console"
local ms = require "moonstage.actor.api"
local node_stats = require "moonstage.actor.node_stats"
local observer = require "moonstage.cli.observer"
local prompt = require "moonstage.cli.repl.prompt"
local remote_evaluator = require "moonstage.cli.repl.remote_evaluator"
local text = require "moonstage.util.text"
local views = require "moonstage.cli.render.views"

local DESCRIPTION = [[
Type Lua. It runs in an actor on the node, where `ms` is loaded, and `print` writes to this terminal:

  ms.lookup("/user/counter"):ask("get")

Actors that you spawn are children of that actor. They stop when you detach or interrupt an entry.]]

---Prints the evaluator's output. Results pass through this actor too, so that they never overtake earlier output.
---@return table handlers
local function output_behaviour()
  return {
    print = function(line) print(text.printable_lines(line)) end,
    result = function(...) ms.parent():tell("result", ...) end,
  }
end

---@class moonstage.AttachedPrompt: moonstage.PromptSession
---@field name string
---@field timeout number
---@field output moonstage.Ref
---@field vm_owner? moonstage.Ref The remote actor that owns the evaluator's VM.
---@field evaluator moonstage.Ref
---@field entry_count integer
---@field outline? table The evaluator's variables, for completion.
---@field is_disconnected? boolean
local Session = { description = DESCRIPTION, entry_count = 0 }
Session.__index = Session

function Session:get_label() return self.name end

function Session:get_candidates(line)
  return completion.get_candidates(remote_evaluator.create_completion_scope(self.outline, _G), line)
end

---Starts an evaluator on the node, after starting its VM owner if there is none.
---@async
function Session:start_evaluator()
  self.vm_owner = self.vm_owner
    or ms.spawn { remote_evaluator.vm_owner, self.output, node = self.name, isolated = true }
  self.evaluator = self.vm_owner:ask_within(self.timeout, "start")
  ms.watch(self.evaluator)
end

---Replaces the evaluator. The variables are kept if the VM still responds.
---@async
function Session:restart_evaluator()
  ms.unwatch(self.evaluator)
  self.evaluator:kill()
  if pcall(self.start_evaluator, self) then return end
  -- The VM is blocked in a call that cannot be interrupted, or the node has stopped or restarted.
  self.vm_owner:kill()
  self.vm_owner, self.outline = nil, nil
  self.is_done = not pcall(self.start_evaluator, self)
  self.is_disconnected = self.is_done
  console.print_error("moonstage:",
    self.is_disconnected and "lost contact with " .. self.name or "reattached; the variables are lost")
end

---@async
function Session:evaluate(statements, format_options)
  self.entry_count = self.entry_count + 1
  self.evaluator:tell("$entry", self.entry_count, statements, format_options)
  local reply = ms.receive(ms.handlers {
    ms.case("result", self.entry_count, function(_, result) return result end),
    ms.case("terminated", self.evaluator, function() return false end),
  })
  if not reply then
    self:restart_evaluator()
    console.fail("the entry did not finish, because the evaluator actor has stopped")
  end
  self.outline = reply.outline
  if not reply.ok then console.fail("%s", reply.text) end
  return reply.text
end

---@async
function Session:on_entry_finished(_, err)
  if err == "interrupted" then self:restart_evaluator() end
end

---@type moonstage.PromptCommand[]
Session.commands = {
  { "tree", "show this node's actors", run = function(session)
    local trees, error_messages = observer.call_on_members({ session }, session.timeout, node_stats.get_trees)
    console.print_line(views.format_tree(trees[session.name] or console.fail("%s", error_messages[session.name]),
      session.name))
  end },
  { "members", "list the nodes of the cluster", run = function()
    console.print_line(views.format_members(cluster.members(), cluster.leader()))
  end },
}

---@type moonstage.Subcommand
local command = {
  operands = "NODE",
  min_operands = 1,
  max_operands = 1,
  description = [[
A Lua prompt whose entries run on a node of a running cluster, in a dedicated VM. The node keeps
running when you detach. It also reads piped input, and then exits with 1 if an entry failed.]],
  flags = observer.FLAGS,
  ---@async
  run = function(options, operands)
    local member = console.find_by_name("member", observer.connect(options), operands[1])
    local output = ms.spawn(output_behaviour)
    local session = setmetatable({ name = member.name, timeout = options.timeout, output = output }, Session)
    session:start_evaluator()
    prompt.open()
    local exit_code = prompt.run_loop(session, ("Attached to %s at %s. Type Lua, or help; Ctrl-D detaches.")
      :format(text.printable(member.name), text.printable(member.address)))
    if session.vm_owner then session.vm_owner:kill() end
    return session.is_disconnected and 1 or exit_code
  end,
}

return command
