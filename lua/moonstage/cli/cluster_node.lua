-- The flags that make `run` and `shell` join a cluster, and the code that joins.
local arguments = require "moonstage.cli.arguments"
local cluster = require "moonstage.cluster"
local console = require "moonstage.cli.console"
local ms = require "moonstage.actor.api"
local text = require "moonstage.util.text"

local cluster_node = {}

---@type moonstage.Flag
cluster_node.SECRET_FILE = {
  "secret-file", "a file that contains the cluster secret; or set $MOONSTAGE_SECRET", value = "FILE",
  variable = "MOONSTAGE_SECRET_FILE", parse = console.expand_home,
}

---@type moonstage.Flag[]
cluster_node.FLAGS = {
  { "name", "this node's name", value = "NAME", variable = "MOONSTAGE_NAME" },
  { "listen", "the address to listen on; a free loopback port by default", value = "HOST:PORT",
    variable = "MOONSTAGE_LISTEN" },
  { "advertise", "the address that other nodes connect to, if it differs", value = "HOST:PORT",
    variable = "MOONSTAGE_ADVERTISE" },
  { "seeds", "nodes to join; without seeds it starts a new cluster", value = "HOST:PORT,...",
    variable = "MOONSTAGE_SEEDS", parse = arguments.parse_list },
  { "roles", "this node's roles", value = "ROLE,...", variable = "MOONSTAGE_ROLES", parse = arguments.parse_list },
  cluster_node.SECRET_FILE,
  { "timeout", "the join timeout; 30 s by default", value = "TIME", parse = arguments.parse_positive_duration },
  { "patience", "the failure timeout, after which a node is removed; 5.5 s by default", value = "TIME",
    variable = "MOONSTAGE_PATIENCE", parse = arguments.parse_positive_duration },
  { "state-directory", "the directory of the state file; ~/.local/state/moonstage by default", value = "PATH",
    variable = "MOONSTAGE_STATE_DIRECTORY", parse = console.expand_home },
  { "forget-members", "start a new cluster although members of the previous one do not respond" },
  { "threads", "worker threads; one per core by default", value = "N", variable = "MOONSTAGE_THREADS",
    parse = arguments.parse_integer },
  { "log-level", "debug, info, warn, error or off", value = "LEVEL", variable = "MOONSTAGE_LOG_LEVEL",
    parse = arguments.parse_log_level },
}

---@param options table
---@return string? secret Nil selects the per-user secret, which is for loopback only.
function cluster_node.read_secret(options)
  if options.secret_file then return console.read_file(options.secret_file, "the secret file") end
  local secret = os.getenv("MOONSTAGE_SECRET")
  return secret ~= "" and secret or nil
end

---Joins a cluster. On failure, ends the command with a one-line message.
---@async
---@param options table The options of `ms.cluster.join`.
function cluster_node.join(options)
  local ok, err = pcall(cluster.join, options)
  if ok then return end
  local message = console.get_error_message(err):gsub("^[%w.]*join: ", "")
  if options.observer then
    message = message:gsub("^cannot join: ", "")
      :gsub("^observer did not join (within %S+ s): it waits for its seeds;", "no answer %1 from")
  end
  console.fail("%s", message)
end

---Configures the system, and joins a cluster if `join_flags` has a flag that implies joining.
---@async
---@param options table
---@param join_flags table<string, any>
---@return boolean joined
function cluster_node.start(options, join_flags)
  local ok, err = pcall(ms.configure, { threads = options.threads, log_level = options.log_level })
  if not ok then console.fail_usage("%s", (console.get_error_message(err):gsub("^ms.configure: ", "--"))) end
  if not (join_flags.name or join_flags.listen or join_flags.advertise or join_flags.seeds or join_flags.roles) then
    return false
  end
  cluster_node.join {
    name = options.name, listen = options.listen, advertise = options.advertise, seeds = options.seeds,
    roles = options.roles, timeout = options.timeout, patience = options.patience,
    secret = cluster_node.read_secret(options),
    state_directory = options.state_directory, forget_members = options.forget_members,
  }
  if console.stderr_is_terminal then
    local status = cluster.status()
    io.stderr:write(("%s is up; other nodes can join it with --seeds %s\n")
      :format(text.printable(status.name), status.address))
  end
  return true
end

return cluster_node
