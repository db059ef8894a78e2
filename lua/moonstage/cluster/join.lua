-- `ms.cluster.join` and `ms.cluster.leave`.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local errors = require "moonstage.util.errors"
local ms = require "moonstage.actor.api"
local remote = require "moonstage.cluster.remote"
local schema = require "moonstage.util.options"
local wait = require "moonstage.vm.wait"

local join = {}

---The options of `ms.cluster.join`.
---@class moonstage.JoinOptions
---@field name? string Unique in the cluster. By default it is derived from the address.
---@field listen? string The address to listen on; by default "127.0.0.1:0", which selects a free port.
---@field advertise? string Where the others reach this node, if that is not where it listens.
---@field seeds? string[]|string Addresses to contact, the same on every node. With none, it starts a new cluster.
---@field roles? string[]|string Labels that singletons, sharded services and routers select nodes by.
---@field secret? string The shared key, of at least 16 bytes. It is optional only on loopback.
---@field timeout? number How long to wait until the node is up; 30 s by default.
---@field patience? number The failure timeout, after which an unresponsive node is removed; 5.5 s by default.
---@field wait? boolean False returns without waiting until the node is up.
---@field observer? boolean Connects to the members without becoming one.
---@field state_directory? string Where the node records its last members; "~/.local/state/moonstage" by default.
---@field forget_members? boolean Allows starting a new cluster while members of the last one do not respond.
---@field coordinator? { behaviour: function } Replaces the seeds; `moonstage.etcd` returns one.

local CALL_NAME, COORDINATOR_PATH, DEFAULT_TIMEOUT = "ms.cluster.join", "/system/coordinator", 30

---The core reads 0 as "use the default", so this returns a positive number.
---@param option_name string
---@param value any
---@return number
local function parse_timeout(option_name, value)
  check.duration(option_name, value)
  return math.max(value, 1e-9)
end

---Normalizes a text secret, so that byte order marks and line endings do not matter. The core trims white space.
---@param option_name string
---@param value any
---@return string
local function parse_secret(option_name, value)
  check.type(option_name, value, "string")
  local stripped = require("moonstage.util.text").strip_bom(value)
  return stripped:find("[^%s -~]") and value or (stripped:gsub("\r\n", "\n"))
end

---@type moonstage.OptionSchema
local OPTIONS = {
  name = check.c_string, listen = check.c_string, advertise = check.c_string, state_directory = check.c_string,
  seeds = check.string_list, roles = check.string_list, secret = parse_secret, timeout = parse_timeout,
  patience = parse_timeout, wait = "boolean", observer = "boolean", forget_members = "boolean",
  coordinator = function(option_name, value)
    if type(value) ~= "table" or type(value.behaviour) ~= "function" then
      check.fail_mismatch(option_name, "a coordinator, such as etcd{ endpoints = ... }", value)
    end
  end,
}

---@param user_options? moonstage.JoinOptions
---@return table options In the binding's format.
local function parse_options(user_options)
  local options = schema.parse(CALL_NAME, user_options, OPTIONS)
  options.coordinated = options.coordinator ~= nil and not options.observer
  if options.coordinated and options.seeds and #options.seeds > 0 then
    check.fail("%s: 'seeds' cannot be used with 'coordinator', which discovers the other nodes", CALL_NAME)
  end
  return options
end

---@async
local function stop_coordinator()
  local coordinator = core.lookup(COORDINATOR_PATH)
  if not coordinator then return end
  coordinator:stop()
  wait.poll(math.huge, function() return core.lookup(COORDINATOR_PATH) ~= coordinator end)
end

---@return boolean
local function is_off() return core.cluster_state() == "off" end

---@return boolean
local function is_join_finished()
  local state = core.cluster_state()
  return state ~= "seeking" and state ~= "joining"
end

---@async
---@param timeout number
local function await_up(timeout)
  local has_finished = wait.poll(timeout, is_join_finished)
  local status = core.cluster_status()
  if status.state == "up" then return end
  local reason = status.problem
  core.cluster_leave()
  wait.poll(timeout, is_off)
  stop_coordinator()
  if has_finished then
    core.throw(errors.new("refused", ("cannot join: %s"):format(reason or "it was told to leave")))
  end
  core.throw(errors.new("timeout", ("%s did not join within %g s: %s"):format(status.name, timeout, reason)))
end

---@async
---@param user_options? moonstage.JoinOptions
function join.join(user_options)
  local options = parse_options(user_options)
  if is_off() then stop_coordinator() end
  local err, is_usage_error = core.cluster_join(options)
  if is_usage_error then check.fail("%s: %s", CALL_NAME, err) end
  if err then core.throw(errors.new("refused", err)) end
  if not options.observer then remote.start_service() end
  if options.coordinated then
    ms.spawn { options.coordinator.behaviour, options.coordinator, name = "coordinator", isolated = true,
      supervise = { backoff = { min = 0.1, max = 1 } }, internal = { system = true } }
  end
  if options.wait ~= false then await_up(options.timeout or DEFAULT_TIMEOUT) end
end

---@async
---@param seconds? number 60 by default. After that it raises `timeout`, and the node continues to leave.
function join.leave(seconds)
  if seconds == nil then seconds = 2 * DEFAULT_TIMEOUT end
  check.duration("ms.cluster.leave: the time to wait", seconds)
  remote.leave()
  if not wait.poll(seconds, is_off) then
    core.throw(errors.new("timeout", ("this node is still leaving after %g s"):format(seconds)))
  end
  stop_coordinator()
end

return join
