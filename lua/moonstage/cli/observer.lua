-- Connects to a running cluster as an observer, which can call the members but is not a member itself.
local arguments = require "moonstage.cli.arguments"
local cluster = require "moonstage.cluster"
local cluster_node = require "moonstage.cli.cluster_node"
local console = require "moonstage.cli.console"
local ms = require "moonstage.actor.api"

local observer = {}

local DEFAULT_TIMEOUT_SECONDS = 5

---@type moonstage.Flag[]
observer.FLAGS = {
  { "seeds", "the address of any member", value = "HOST:PORT,...", variable = "MOONSTAGE_SEEDS",
    parse = arguments.parse_list },
  cluster_node.SECRET_FILE,
  { "timeout", "the timeout for a reply; 5 s by default", value = "TIME", parse = arguments.parse_positive_duration },
}

---@async
---@param options table Its `timeout` is set to the default if it is absent.
---@return table[] members
function observer.connect(options)
  if not (options.seeds and options.seeds[1]) then
    console.fail_usage("no cluster specified; pass the address of a member with --seeds HOST:PORT, "
      .. "or set MOONSTAGE_SEEDS")
  end
  options.timeout = options.timeout or DEFAULT_TIMEOUT_SECONDS
  ms.configure { log_level = "off", threads = 1 }
  cluster_node.join {
    observer = true, seeds = options.seeds, secret = cluster_node.read_secret(options), timeout = options.timeout,
  }
  return cluster.members()
end

---The behaviour of an actor that makes one remote call, and keeps the result until it is asked for it.
---@async
---@param name string
---@param ... any A function and its arguments.
---@return table handlers
function observer.caller(name, ...)
  local ok, result = pcall(require("moonstage.cluster.remote").call, name, ...)
  return { get_result = function() return { ok, result } end }
end

---Calls a function on all `members` concurrently, with a timeout of `seconds`.
---@async
---@param members table[]
---@param seconds number
---@param ... any The function and its arguments.
---@return table<string, any> results The first result of each successful call, by member name.
---@return table<string, string> error_messages For each failed call, by member name.
function observer.call_on_members(members, seconds, ...)
  local callers, futures, results, error_messages = {}, {}, {}, {}
  for i, member in ipairs(members) do
    callers[i] = ms.spawn(observer.caller, member.name, ...)
    futures[i] = callers[i]:ask_async("get_result")
  end
  local replies = ms.await_all(futures, seconds)
  for i, member in ipairs(members) do
    callers[i]:kill()
    if replies[i] and replies[i][1] then
      results[member.name] = replies[i][2]
    else
      error_messages[member.name] = replies[i] and console.get_error_message(replies[i][2])
        or ("no answer in %g s"):format(seconds)
    end
  end
  return results, error_messages
end

---@param members table[]
---@param error_messages table<string, string>
---@return integer exit_code
function observer.print_errors(members, error_messages)
  for _, member in ipairs(members) do
    if error_messages[member.name] then
      console.print_error("moonstage:", member.name .. ": " .. error_messages[member.name])
    end
  end
  return next(error_messages) and 1 or 0
end

return observer
