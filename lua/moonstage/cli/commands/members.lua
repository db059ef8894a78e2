-- `moonstage members`: lists the members of a running cluster.
local arguments = require "moonstage.cli.arguments"
local cluster = require "moonstage.cluster"
local console = require "moonstage.cli.console"
local json = require "moonstage.util.json"
local observer = require "moonstage.cli.observer"
local views = require "moonstage.cli.render.views"

---@type moonstage.Subcommand
local command = {
  description = "Lists the members of a running cluster, oldest first.",
  flags = arguments.concat_flags(observer.FLAGS, arguments.JSON_FLAGS),
  ---@async
  run = function(options)
    local members, leader = observer.connect(options), cluster.leader()
    for _, member in ipairs(members) do member.leader = member.name == leader end
    console.print_line(options.json and json.encode(members) or views.format_members(members, leader))
  end,
}

return command
