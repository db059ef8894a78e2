-- Loads and validates a topology file: a Lua script that returns a lab's options, link faults and deployments.
local check = require "moonstage.util.check"
local console = require "moonstage.cli.console"
local traceback = require "moonstage.cli.traceback"

local topology = {}

---@class moonstage.Deployment
---@field kind "actor"|"singleton"|"sharded"
---@field spec table With a name.
---@field on? string[] The target nodes and roles of an actor. Nil for all nodes.
---@field outcomes? table<string, string> The result of `node_agent.deploy` on each node.

---@class moonstage.Topology
---@field options table Options for `lab.new`.
---@field links table[]
---@field deployments moonstage.Deployment[]
---@field steps moonstage.LabStep[]

---Each topology field that lists deployments, with their kind.
local KINDS = { { "singletons", "singleton" }, { "sharded", "sharded" }, { "actors", "actor" } }
local TOPOLOGY_FIELDS = { links = true, steps = true, actors = true, singletons = true, sharded = true }
-- Passed to `Lab.new`, where `patience` is the failure timeout.
local LAB_FIELDS = {
  nodes = true, seed = true, real = true, setup = true, patience = true, coordinator = true, join = true,
  log_level = true, configure = true, timeout = true, sample = true,
}

---@param file string
---@param description table
---@param field string
---@param example string
---@return any[]
local function get_list(file, description, field, example)
  local list = description[field] or {}
  local is_valid = type(list) == "table"
  for key, item in pairs(is_valid and list or {}) do
    is_valid = is_valid and type(key) == "number" and type(item) == (field == "steps" and "string" or "table")
  end
  if not is_valid then console.fail("%s: %s must be a list, as in { %s }", file, field, example) end
  return list
end

---@param file string
---@param description table
---@return moonstage.Deployment[]
local function parse_deployments(file, description)
  local deployments, is_name_used = {}, {}
  for _, kind in ipairs(KINDS) do
    for i, entry in ipairs(get_list(file, description, kind[1], '{ counter, 0, name = "c" }')) do
      local label, spec = ("%s: %s[%d]"):format(file, kind[1], i), {}
      if type(entry[1]) ~= "function" then console.fail("%s must begin with a behaviour function", label) end
      if type(entry.name) ~= "string" then console.fail("%s needs a name", label) end
      if is_name_used[entry.name] then console.fail("%s: the name '%s' is used twice", label, entry.name) end
      local on = type(entry.on) == "string" and { entry.on } or entry.on
      if on ~= nil and (kind[2] ~= "actor" or type(on) ~= "table") then
        console.fail("%s: %s", label, kind[2] == "actor" and "on must be a node, a role or a list of them"
          or "a service is placed by role = \"...\", not by on")
      end
      for key, value in pairs(entry) do spec[key] = value end
      spec.on, is_name_used[entry.name] = nil, true
      deployments[#deployments + 1] = { kind = kind[2], spec = spec, on = on }
    end
  end
  return deployments
end

---Runs a topology's source, which shares its globals with the prompt.
---@param source string
---@param file string
---@return moonstage.Topology
function topology.load(source, file)
  local chunk, err = load((source:gsub("^#", "--")), "@" .. file, "t")
  if not chunk then console.fail("%s", err) end
  local ok, description = xpcall(chunk --[[@as function]], traceback.format_error)
  if not ok then console.fail("%s", description) end
  if type(description) ~= "table" then
    console.fail('%s must return a table, as in: return { nodes = { "a", "b", "c" } }', file)
  end
  local options, known_fields = {}, {}
  for _, fields in ipairs { TOPOLOGY_FIELDS, LAB_FIELDS } do
    for field in pairs(fields) do known_fields[field] = true end
  end
  for field, value in pairs(description) do
    if not known_fields[field] then
      console.fail("%s: unknown field '%s'; %s", file, field, check.suggest_name(field, known_fields))
    end
    if LAB_FIELDS[field] then options[field] = value end
  end
  return {
    options = options, deployments = parse_deployments(file, description),
    links = get_list(file, description, "links", '{ "a", "b", delay = 0.05 }'),
    steps = get_list(file, description, "steps", '"kill a", "run 10"'),
  }
end

return topology
