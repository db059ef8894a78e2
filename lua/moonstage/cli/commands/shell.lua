-- `moonstage shell`: a Lua prompt in this process.
local cluster_node = require "moonstage.cli.cluster_node"
local completion = require "moonstage.cli.repl.completion"
local console = require "moonstage.cli.console"
local ms = require "moonstage"
local node_stats = require "moonstage.actor.node_stats"
local prompt = require "moonstage.cli.repl.prompt"
local scope = require "moonstage.cli.repl.scope"
local values = require "moonstage.cli.render.values"
local views = require "moonstage.cli.render.views"

local DESCRIPTION = [[
Type Lua. `ms` is loaded, and actors keep running while you type. For example:

  function counter(n) return { add = function(k) n = n + k end, get = function() return n end } end
  c = ms.spawn(counter, 0)
  c:tell("add", 5)
  c:ask("get")]]

---@type moonstage.PromptCommand[]
local COMMANDS = {
  { "tree", "show the actors", run = function() console.print_line(views.format_tree(node_stats.get_trees())) end },
  { "members", "list the nodes of the cluster", run = function()
    if not ms.cluster.node() then console.fail("this shell is not in a cluster; see 'moonstage shell --help'") end
    console.print_line(views.format_members(ms.cluster.members(), ms.cluster.leader()))
  end },
}

---@type moonstage.Subcommand
local command = {
  description = [[
A Lua prompt with `ms` loaded and actors running in the background. It also reads piped input, and then
exits with 1 if an entry failed. With --name, --listen, --advertise, --seeds or --roles it joins a
cluster as a full member; environment variables alone do not make it join. To inspect a cluster without
joining it, use 'moonstage attach'.]],
  flags = cluster_node.FLAGS,
  ---@async
  run = function(options, _, is_explicit)
    local label = cluster_node.start(options, is_explicit) and ms.cluster.node() or "ms"
    local variables = scope.new(_G)
    rawset(_G, "ms", ms)
    prompt.open()
    return prompt.run_loop({
      commands = COMMANDS,
      description = DESCRIPTION,
      get_label = function() return label end,
      evaluate = function(_, statements, format_options)
        return values.format(variables:run(statements), format_options)
      end,
      get_candidates = function(_, line) return completion.get_candidates(variables, line) end,
    }, ("moonstage %s. Type Lua, or help; Ctrl-D exits."):format(ms.version))
  end,
}

return command
