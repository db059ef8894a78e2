-- `moonstage tree`: prints the actor trees of a running cluster.
local arguments = require "moonstage.cli.arguments"
local console = require "moonstage.cli.console"
local json = require "moonstage.util.json"
local node_stats = require "moonstage.actor.node_stats"
local observer = require "moonstage.cli.observer"
local views = require "moonstage.cli.render.views"

local MAX_ACTORS_WITH_ALL = 100000

---@type moonstage.Subcommand
local command = {
  operands = "[NODE]",
  max_operands = 1,
  description = "Shows the actors under /user and /system, on one node of a running cluster or on all.",
  flags = arguments.concat_flags({ { "all", "show all actors, up to 100,000 per node" } }, observer.FLAGS,
    arguments.JSON_FLAGS),
  ---@async
  run = function(options, operands)
    local members, max_actors = observer.connect(options), options.all and MAX_ACTORS_WITH_ALL or nil
    if operands[1] then members = { console.find_by_name("member", members, operands[1]) } end
    local trees, error_messages = observer.call_on_members(members, options.timeout, node_stats.get_trees, max_actors,
      max_actors)
    local node_trees = {}
    for _, member in ipairs(members) do
      node_trees[#node_trees + 1] = trees[member.name] and { node = member.name, tree = trees[member.name] }
    end
    if options.json then console.print_line(json.encode(node_trees)) end
    for _, node_tree in ipairs(options.json and {} or node_trees) do
      console.print_line(views.format_tree(node_tree.tree, node_tree.node))
    end
    return observer.print_errors(members, error_messages)
  end,
}

return command
