-- Stores a lab's events and samples, and delivers new events to the user's callback.

---An action of the lab, or an observation by a node.
---@class moonstage.LabEvent
---@field time number Seconds since the lab was created.
---@field kind string The type of event, such as "kill" or "member_up".
---@field text string A one-line description.
---@field node? string The node that was acted on, or that observed the event.
---@field member? string The member that a membership event is about.
---@field uid? string The uid of that member.
---@field role? string The role of a "role_leader_changed" event.
---@field code? integer The exit code of an "exit" event.
---@field groups? string[][] The sides of a "partition" event.
---@field from? string The sending node of a link event.
---@field to? string The receiving node of a link event.
---@field values? { n: integer, [integer]: any } The values of a "note" event.
---@field [string] any A "link" event also has the options of `lab:link`.

---@class moonstage.LabRecorder
---@field events moonstage.LabEvent[] Sorted by time.
---@field samples moonstage.LabSample[]
---@field samples_by_id table<integer, moonstage.LabSample> Has weak values, so dropped samples disappear.
---@field private last_sample_id integer
---@field callback? fun(event: moonstage.LabEvent)
---@field private pending_events moonstage.LabEvent[]
---@field private dispatched_count integer
local Recorder = {}
Recorder.__index = Recorder

local MAX_NOTE_VALUE_BYTES, MAX_NOTE_VALUES = 60, 12
-- A sample takes about 1 KB per pair of nodes, so the number of pairs in all samples is limited too.
local MAX_SAMPLES, MIN_SAMPLES, MAX_SAMPLED_PAIRS = 300, 3, 200000

---@param event moonstage.LabEvent
---@return string
local function format_note(event)
  local values, parts = assert(event.values), {}
  for i = 1, math.min(values.n, MAX_NOTE_VALUES) do
    local kind = type(values[i])
    local is_plain = kind == "string" or kind == "number" or kind == "boolean" or kind == "nil"
    parts[i] = is_plain and tostring(values[i]):sub(1, MAX_NOTE_VALUE_BYTES):gsub("%c", "?") or "<" .. kind .. ">"
  end
  return ("%s notes: %s"):format(event.node, table.concat(parts, " "))
end

---The description of each kind of event. In a string, `{field}` is replaced by that field of the event.
---@type table<string, string|fun(event: moonstage.LabEvent): string>
local TEMPLATES = {
  start = "{node} is started",
  kill = "{node} is killed",
  stop = "{node} is told to stop",
  leave = "{node} is told to leave",
  pause = "{node} is paused",
  resume = "{node} is resumed",
  exit = "{node} exits with code {code}",
  cut = "the link from {from} to {to} is cut",
  member_up = "{node} sees {member} up",
  member_leaving = "{node} sees {member} leaving",
  member_unreachable = "{node} sees {member} unreachable",
  member_reachable = "{node} sees {member} reachable",
  member_removed = "{node} sees {member} removed",
  leader_changed = "{node} sees {member} lead",
  role_leader_changed = "{node} sees {member} lead the role {role}",
  note = format_note,
  heal = function(event)
    return event.from and ("the link of %s and %s is healed"):format(event.from, event.to) or "all links are healed"
  end,
  link = function(event)
    return ("%s %s %s: delay %g s, jitter %g s, loss %g"):format(event.from, event.one_way and "->" or "<->",
      event.to, event.delay, event.jitter, event.loss)
  end,
  partition = function(event)
    local sides = {}
    for i, group in ipairs(event.groups) do sides[i] = table.concat(group, " ") end
    return "partition: " .. table.concat(sides, " | ")
  end,
}

---@param event moonstage.LabEvent
---@return string
local function format_event(event)
  local template = TEMPLATES[event.kind]
  if type(template) == "function" then return template(event) end
  return (template:gsub("{(%a+)}", function(field) return (tostring(event[field] or "no member"):gsub("%c", "?")) end))
end

---@param callback? fun(event: moonstage.LabEvent)
---@return moonstage.LabRecorder
function Recorder.new(callback)
  return setmetatable({
    events = {}, pending_events = {}, dispatched_count = 0, callback = callback,
    samples = {}, last_sample_id = 0, samples_by_id = setmetatable({}, { __mode = "v" }),
  }, Recorder)
end

---Adds a sample. Above the limit, drops the sample whose neighbours are closest in time, so that the remaining samples
---span the whole run.
---@param sample moonstage.LabSample
---@param node_count integer
---@return integer sample_id
function Recorder:add_sample(sample, node_count)
  local samples = self.samples
  self.last_sample_id = self.last_sample_id + 1
  samples[#samples + 1], self.samples_by_id[self.last_sample_id] = sample, sample
  while #samples > math.min(MAX_SAMPLES, math.max(MIN_SAMPLES, MAX_SAMPLED_PAIRS / node_count ^ 2)) do
    local function get_gap(i) return samples[i + 1].time - samples[i - 1].time end
    local dropped_index = 2
    for i = 3, #samples - 1 do dropped_index = get_gap(i) < get_gap(dropped_index) and i or dropped_index end
    table.remove(samples, dropped_index)
  end
  return self.last_sample_id
end

---Inserts an event in time order, and sets its `text`.
---@param event table
function Recorder:add_event(event)
  local events, index = self.events, #self.events + 1
  event.text = format_event(event)
  -- Reports from different processes can arrive slightly out of order.
  while index > 1 and events[index - 1].time > event.time do index = index - 1 end
  table.insert(events, index, event)
  if self.callback then self.pending_events[#self.pending_events + 1] = event end
end

---Passes the pending events to the callback. If it raises an error, the remaining events stay pending.
function Recorder:dispatch_events()
  while self.callback and self.dispatched_count < #self.pending_events do
    self.dispatched_count = self.dispatched_count + 1
    self.callback(self.pending_events[self.dispatched_count])
  end
  if self.dispatched_count > 0 or not self.callback then self.pending_events, self.dispatched_count = {}, 0 end
end

return Recorder
