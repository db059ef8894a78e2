-- The option tables of `moonstage.lab`, and their validation.
local check = require "moonstage.util.check"
local config = require "moonstage.vm.config"
local schema = require "moonstage.util.options"

---The options of one node, in the `nodes` list or for `lab:start`.
---@class moonstage.LabNodeOptions
---@field name? string The node's name. Only in the `nodes` list.
---@field roles? string[] The node's cluster roles.
---@field join? table|false Additional options for `ms.cluster.join`. With false, the node does not join.
---@field wait? boolean With false, `lab:start` returns before the node is up.

---The options of `Lab.new`.
---@class moonstage.LabOptions
---@field nodes? integer|(string|moonstage.LabNodeOptions)[] A count, or a list of nodes; 3 by default.
---@field seed? integer Seeds all randomness in a simulation; 1 by default.
---@field real? boolean Runs each node as a process instead of simulating it.
---@field setup? fun(name: string) Runs in a node's main script after each start, once the node is up.
---@field one_vm? boolean Runs all actors of a simulated node in one Lua VM, which starts faster.
---@field patience? number The failure timeout in seconds, as in `ms.cluster.join`.
---@field coordinator? table The coordinator, as in `ms.cluster.join`.
---@field join? table|false Additional options for `ms.cluster.join`. With false, nodes do not join.
---@field log_level? string The nodes' log level; "error" by default.
---@field configure? moonstage.Config Options for `ms.configure` on every node.
---@field timeout? number The timeout of one `lab:on` or `setup` call; 3600 virtual or 60 real seconds by default.
---@field on_event? fun(event: moonstage.LabEvent) Receives each new event while the lab waits.
---@field sample? number|false Seconds between samples, or false for none. By default the period grows over time.

---The options of `lab:link`.
---@class moonstage.LinkFault
---@field delay? number Seconds of added latency in each direction.
---@field jitter? number The maximum random extra delay, in seconds.
---@field loss? number The probability that a packet must be retransmitted; at least 0 and below 1.
---@field one_way? boolean Affects only the direction from the first node to the second.

local lab_options = {}

lab_options.MAX_NODES = 500
lab_options.DEFAULT_NODE_COUNT = 3

local MAX_NAME_BYTES, MAX_DELAY_SECONDS, MIN_PERIOD_SECONDS, LETTER_COUNT = 63, 3600, 0.001, 26

---Returns a new table with the fields of all the arguments. Later arguments take precedence.
---@type fun(...: table): table
lab_options.merge = schema.merge

---@param name string
---@param value any
function lab_options.check_node_name(name, value)
  if type(value) ~= "string" or #value > MAX_NAME_BYTES or not value:find("^[%w_.-]+$") then
    check.fail_mismatch(name, ("1 to %d letters, digits, '_', '.' and '-'"):format(MAX_NAME_BYTES), value)
  end
end

---@param name string
---@param value any
function lab_options.check_period(name, value)
  check.duration(name, value)
  if value < MIN_PERIOD_SECONDS then check.fail_mismatch(name, "at least a millisecond", value) end
end

---@param name string
---@param value any
local function check_delay(name, value)
  check.duration(name, value)
  if value > MAX_DELAY_SECONDS then check.fail_mismatch(name, ("at most %d s"):format(MAX_DELAY_SECONDS), value) end
end

---@param name string
---@param value any
local function check_loss(name, value)
  if type(value) ~= "number" or not (value >= 0 and value < 1) then
    check.fail_mismatch(name, "at least 0 and below 1 (use lab:cut to drop all packets)", value)
  end
end

---@type moonstage.OptionSchema
local NODE_OPTIONS = { roles = "table", join = schema.or_false("table") }
local START_OPTIONS = schema.merge(NODE_OPTIONS, { wait = "boolean" })
local parse_listed_node =
  schema.nested(schema.merge(NODE_OPTIONS, { name = { lab_options.check_node_name, required = true } }))

---@param name string
---@param value any A count, or a list of names and node options.
---@return moonstage.LabNodeOptions[]
local function parse_nodes(name, value)
  local nodes, is_name_used = {}, {}
  if type(value) == "number" then
    check.integer(name, value, 0, lab_options.MAX_NODES)
    for i = 1, value do
      nodes[i] = { name = value <= LETTER_COUNT and string.char(("a"):byte() + i - 1) or "n" .. i }
    end
    return nodes
  end
  if type(value) ~= "table" then check.fail_mismatch(name, "a count or a list", value) end
  for key in pairs(value) do
    if type(key) ~= "number" then
      check.fail('%s must be a list, as in { "a", { name = "b", roles = { "db" } } }', name)
    end
  end
  check.integer("lab.new: the number of nodes", #value, 0, lab_options.MAX_NODES)
  for i, entry in ipairs(value) do
    local node = parse_listed_node(("%s[%d]"):format(name, i), type(entry) == "table" and entry or { name = entry })
    if is_name_used[node.name] then check.fail("lab.new: two nodes are named '%s'", node.name) end
    nodes[i], is_name_used[node.name] = node, true
  end
  return nodes
end

-- `ms.cluster.join` validates `coordinator`, and the node configuration validates `log_level`.
---@type moonstage.OptionSchema
local LAB_OPTIONS = {
  nodes = parse_nodes,
  seed = { schema.integer(0, 2 ^ 53), default = 1 },
  real = { "boolean", default = false },
  one_vm = "boolean",
  setup = "function",
  patience = check.duration,
  coordinator = "any",
  join = schema.or_false("table"),
  log_level = "any",
  configure = "table",
  timeout = check.duration,
  on_event = "function",
  sample = schema.or_false(lab_options.check_period),
}

---@type moonstage.OptionSchema
local LINK_OPTIONS = {
  delay = { check_delay, default = 0 },
  jitter = { check_delay, default = 0 },
  loss = { check_loss, default = 0 },
  one_way = { "boolean", default = false },
}

---@param options? moonstage.LabOptions
---@return table settings With defaults. `nodes` is a list of node options.
---@return moonstage.Config node_config The options of `ms.configure` for every node.
function lab_options.parse_lab(options)
  local settings = schema.parse("lab.new", options, LAB_OPTIONS)
  if settings.real and settings.one_vm then check.fail("lab.new: one_vm cannot be combined with real") end
  settings.nodes = settings.nodes or parse_nodes("lab.new: nodes", lab_options.DEFAULT_NODE_COUNT)
  local node_config =
    lab_options.merge({ log_level = "error" }, settings.configure or {}, { log_level = settings.log_level })
  config.parse("lab.new", node_config)
  return settings, node_config
end

---@param call_name string
---@param options? moonstage.LabNodeOptions
---@return moonstage.LabNodeOptions
function lab_options.parse_start(call_name, options)
  return schema.parse(call_name, options, START_OPTIONS)
end

---@param fault moonstage.LinkFault
---@return moonstage.LinkFault fault With defaults.
function lab_options.parse_link(fault)
  check.type("lab:link: fault", fault, "table")
  return schema.parse("lab:link", fault, LINK_OPTIONS)
end

return lab_options
