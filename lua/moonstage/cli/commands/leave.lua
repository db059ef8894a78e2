-- `moonstage leave`: makes a member leave its cluster gracefully.
local cluster = require "moonstage.cluster"
local console = require "moonstage.cli.console"
local ms = require "moonstage.actor.api"
local observer = require "moonstage.cli.observer"
local text = require "moonstage.util.text"

local LEAVE_TIMEOUT_SECONDS, POLL_SECONDS = 60, 0.05

---Runs on the node. It does not wait for completion, because a node cannot reply once it has left.
local function begin_leaving()
  require("moonstage.cluster.remote").leave()
  return true
end

---@param uid string
---@return boolean
local function is_member(uid)
  for _, member in ipairs(cluster.members()) do
    if member.uid == uid then return true end
  end
  return false
end

---@type moonstage.Subcommand
local command = {
  operands = "NODE",
  min_operands = 1,
  max_operands = 1,
  description = [[
Makes a node hand over its singletons and shards and leave the cluster, and waits up to 60 s until it
has left. Its process keeps running.]],
  flags = observer.FLAGS,
  ---@async
  run = function(options, operands)
    local member = console.find_by_name("member", observer.connect(options), operands[1])
    local _, error_messages = observer.call_on_members({ member }, options.timeout, begin_leaving)
    if error_messages[member.name] and is_member(member.uid) then
      return observer.print_errors({ member }, error_messages)
    end
    local deadline = ms.now() + LEAVE_TIMEOUT_SECONDS
    while is_member(member.uid) do
      if ms.now() > deadline then console.fail("%s is still leaving after %d s", member.name, LEAVE_TIMEOUT_SECONDS) end
      ms.sleep(POLL_SECONDS)
    end
    console.print_line(text.printable(member.name) .. " has left")
  end,
}

return command
