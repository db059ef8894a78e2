-- Reads the event log of a soak test, and verifies the outcome of every sequence number of every flow.
local event_log = require "spec.soak.event_log"

local Audit = {}
Audit.__index = Audit

-- The flow kinds that return a result to the sender, with their permitted error codes.
local CALLS = {
  ask = { unreachable = true, dead = true },
  entity_ask = { unreachable = true, dead = true, timeout = true },
  stream = { unreachable = true, dead = true },
  spawn = { unreachable = true, dead = true },
}
local OUTCOMES = { "delivered", "answered", "cancelled", "dead letter", "failed", "in a process that ended" }

function Audit:report_violation(format, ...)
  self.violations[#self.violations + 1] = format:format(...)
end

local function describe_message(flow, number)
  return ("number %d of flow %s (%s)"):format(number, flow.id, flow.route)
end

local function add_count(counts, key, amount)
  counts[key] = (counts[key] or 0) + amount
end

---Replaces an earlier outcome: a message that was reported as lost may have been delivered.
function Audit:set_outcome(flow, number, outcome)
  local counts, previous = self.counts[flow.kind], flow.outcomes[number]
  if previous then add_count(counts, previous, -1) end
  add_count(counts, outcome, 1)
  flow.outcomes[number], flow.open[number] = outcome, nil
  if not next(flow.open) then self.active_flows[flow] = nil end
  if outcome == "delivered" or outcome == "answered" then self.delivered_routes[flow.route] = true end
end

local records = {}

function records.open(audit, fields)
  local id, kind, from, to = fields:match("^(%S+) (%S+) (%S+) (%S+)$")
  audit.counts[kind] = audit.counts[kind] or {}
  audit.flows[id] = {
    id = id, kind = kind, from = from, to = to, route = fields:sub(#id + 2),
    sent = 0, last = 0, token = 0, open = {}, outcomes = {}, received = {}, undelivered = {},
  }
end

function records.sent(audit, fields)
  local id, last = fields:match("^(%S+) (%d+)$")
  local flow = audit.flows[id]
  for number = flow.sent + 1, tonumber(last) do flow.open[number] = audit.round end
  add_count(audit.counts[flow.kind], "sent", tonumber(last) - flow.sent)
  flow.sent, audit.active_flows[flow] = tonumber(last), true
end

---Returns the handler of a record type that refers to one sequence number.
local function create_number_handler(handle)
  return function(audit, fields)
    local id, number, detail = fields:match("^(%S+) (%d+) ?(.*)$")
    local flow = audit.flows[id]
    number = tonumber(number)
    local err = number > flow.sent and "was never sent" or handle(audit, flow, number, detail)
    if err then audit:report_violation("%s %s", describe_message(flow, number), err) end
  end
end

records.received = create_number_handler(function(audit, flow, number, token)
  if flow.received[number] then return "was delivered twice" end
  if flow.undelivered[number] then return "was delivered, though " .. flow.undelivered[number] end
  flow.received[number] = true
  if not CALLS[flow.kind] then audit:set_outcome(flow, number, "delivered") end
  -- A previous owner that was paused during a handler finishes that handler late.
  if flow.kind == "timer" or tonumber(token) < flow.token then return end
  local last = flow.last
  flow.last, flow.token = number, tonumber(token)
  if number < last or flow.kind == "tell" and number ~= last + 1 then return "arrived after number " .. last end
end)

records.dead = create_number_handler(function(audit, flow, number, cause)
  -- Only a message that a removed node had not acknowledged may be both delivered and a dead letter.
  if cause ~= "unreachable" then flow.undelivered[number] = "it was a dead letter" end
  if not flow.received[number] then return audit:set_outcome(flow, number, "dead letter") end
  if cause ~= "unreachable" then return "was delivered, and is a dead letter: " .. cause end
end)

records.cancelled = create_number_handler(function(audit, flow, number)
  if flow.received[number] then return "was cancelled after it was delivered" end
  flow.undelivered[number] = "it was cancelled"
  audit:set_outcome(flow, number, "cancelled")
end)

records.answered = create_number_handler(function(audit, flow, number)
  audit:set_outcome(flow, number, "answered")
  if flow.kind:find("ask") and not flow.received[number] then return "was answered, but never delivered" end
end)

records.failed = create_number_handler(function(audit, flow, number, code)
  audit:set_outcome(flow, number, "failed")
  add_count(audit.codes, code, 1)
  if not CALLS[flow.kind][code] then return "failed with " .. code end
end)

---A node's exit accounts only for the messages in flight at that time. A surviving caller must still get a
---result, and a node that stops gracefully must hand over its entities' messages.
function records.ended(audit, fields)
  local node, cause = fields:match("^(%S+) (%S+)$")
  for flow in pairs(audit.active_flows) do
    local may_be_target = flow.to == node or flow.to == "any" and cause == "killed"
    if flow.from == node or may_be_target and not CALLS[flow.kind] then
      for number in pairs(flow.open) do audit:set_outcome(flow, number, "in a process that ended") end
    end
  end
end

function records.restart(audit) audit.restarts = audit.restarts + 1 end

function records.violation(audit, text) audit:report_violation("%s", text) end

---Lab events are logged only for debugging.
function records.event() end

---@param routes string[] Each must deliver a message in every round.
function Audit.new(routes)
  local audit = setmetatable({
    routes = routes, flows = {}, active_flows = {}, delivered_routes = {}, counts = {}, codes = {}, violations = {},
    round = 0, restarts = 0,
  }, Audit)
  audit.read_new_records = event_log.create_reader(function(kind, fields) records[kind](audit, fields) end)
  return audit
end

---After this call, `find_outstanding` covers all messages sent so far.
function Audit:close_round()
  self.read_new_records()
  self.round, self.delivered_routes = self.round + 1, {}
end

---Describes a message of a closed round that has no outcome, or a route that has delivered nothing since.
---@return string?
function Audit:find_outstanding()
  self.read_new_records()
  for flow in pairs(self.active_flows) do
    for number, round in pairs(flow.open) do
      if round < self.round then return describe_message(flow, number) .. " is not accounted for" end
    end
  end
  for _, route in ipairs(self.routes) do
    if not self.delivered_routes[route] then return "no message was delivered on the route " .. route end
  end
end

local function get_sorted_keys(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end

function Audit:print()
  for _, kind in ipairs(get_sorted_keys(self.counts)) do
    local counts, parts = self.counts[kind], {}
    for _, outcome in ipairs(OUTCOMES) do
      if (counts[outcome] or 0) > 0 then parts[#parts + 1] = ("%d %s"):format(counts[outcome], outcome) end
    end
    print(("%-12s %8d: %s"):format(kind, counts.sent or 0, table.concat(parts, ", ")))
  end
  local codes = get_sorted_keys(self.codes)
  for i, code in ipairs(codes) do codes[i] = ("%d %s"):format(self.codes[code], code) end
  print(("failures: %s; %d restarts of actors"):format(codes[1] and table.concat(codes, ", ") or "none", self.restarts))
end

return Audit
