-- Summarises a lab's events as a short timeline. Every node reports each membership change, so reports that are close
-- in time are merged into one line, such as "b,c,d removed a". Moves of singletons and shards are detected by comparing
-- samples.
local timeline = {}

---Reports within this many seconds of each other are treated as one change.
timeline.MERGE_WINDOW_SECONDS = 1.5

local VERBS = {
  member_unreachable = "lost contact with", member_reachable = "regained contact with", member_removed = "removed",
}
local SEVERITIES = {
  member_unreachable = "warning", member_reachable = "good", member_removed = "bad", note = "note", exit = "bad",
}
local IS_REACHABLE = { member_up = true, member_reachable = true, member_unreachable = false }
local MAX_LISTED_NAMES = 6

---@class moonstage.TimelineLine
---@field time number
---@field last? number The time of the last report that was merged into it.
---@field text string Not escaped for display.
---@field severity "action"|"good"|"warning"|"bad"|"move"|"note"
---@field nodes string[] The nodes that it is about.

---@class moonstage.Timeline
---@field private pending table[] Lines that may still receive more reports, sorted by time.
---@field private reported_changes table<string, boolean> Changes that already have a line, and so are not repeated.
---@field private owners table<string, string> The last reported owners of each service.
---@field private states table<string, "leaving"|"out"> For each node that is not a normal member.
---@field private views table<string, table<string, boolean>> For each node, whether it reaches each member.
---@field private leader string?
local Timeline = {}
Timeline.__index = Timeline

---@return moonstage.Timeline
function timeline.new()
  return setmetatable({ pending = {}, reported_changes = {}, owners = {}, states = {}, views = {} }, Timeline)
end

---Orders by length first, so that "n2" precedes "n10".
---@param a string
---@param b string
---@return boolean
local function compare_names(a, b)
  return #a < #b or #a == #b and a < b
end

---@param set table<string, any>
---@return string[]
local function get_sorted_names(set)
  local names = {}
  for name in pairs(set) do names[#names + 1] = name end
  table.sort(names, compare_names)
  return names
end

---Joins names with commas, and abbreviates a long list.
---@param names string[]
---@return string
function timeline.format_names(names)
  if #names <= MAX_LISTED_NAMES then return table.concat(names, ",") end
  return ("%s and %d more"):format(table.concat(names, ",", 1, 3), #names - 3)
end

local format_names = timeline.format_names

---@param names string[]
---@return string
local function format_names_or_count(names)
  return #names <= MAX_LISTED_NAMES and format_names(names) or ("%d nodes"):format(#names)
end

---@param event table An item of `lab:events()`.
---@return string
function timeline.format_event(event)
  local parts = {}
  if event.kind == "partition" then
    for i, group in ipairs(event.groups) do parts[i] = format_names(group) end
    return "partition: " .. table.concat(parts, " | ")
  elseif event.kind ~= "link" then
    return event.text
  end
  for _, part in ipairs { { "delay", "%g ms", 1000 }, { "jitter", "±%g ms", 1000 }, { "loss", "%g%% loss", 100 } } do
    if event[part[1]] > 0 then parts[#parts + 1] = part[2]:format(event[part[1]] * part[3]) end
  end
  return ("link %s %s %s: %s"):format(event.from, event.one_way and "→" or "↔", event.to,
    parts[1] and table.concat(parts, ", ") or "no delay or loss")
end

---Returns each service as the largest number of working nodes see it, because the sides of a partition disagree.
---@param sample table An item of `lab:samples()`.
---@return { name: string, kind: string, settled: boolean, owners: table<string, integer> }[]
function timeline.get_services(sample)
  local best, votes = {}, {}
  for _, name in ipairs(get_sorted_names(sample.nodes)) do
    local node = sample.nodes[name]
    for _, service in ipairs(node.status and node.status.working and node.services or {}) do
      local view = service.name .. "\0" .. table.concat(get_sorted_names(service.owners or {}), "\0")
      votes[view] = (votes[view] or 0) + 1
      if not best[service.name] or votes[view] > best[service.name].votes then
        best[service.name] = { votes = votes[view], service = service }
      end
    end
  end
  local services = {}
  for i, name in ipairs(get_sorted_names(best)) do services[i] = best[name].service end
  return services
end

---@private
---@param line table
function Timeline:insert_line(line)
  local index = #self.pending
  while index > 0 and self.pending[index].time > line.time do index = index - 1 end
  table.insert(self.pending, index + 1, line)
end

---Returns the pending line with `key` within the merge window, and creates it if there is none.
---@private
---@param event table An item of `lab:events()`.
---@param key string
---@return table
function Timeline:get_pending_line(event, key)
  for i = #self.pending, 1, -1 do
    local line = self.pending[i]
    if line.time < event.time - timeline.MERGE_WINDOW_SECONDS then break end
    if line.key == key then
      line.last = math.max(line.last, event.time)
      return line
    end
  end
  local line = { time = event.time, last = event.time, kind = event.kind, key = key, names = {} }
  self:insert_line(line)
  return line
end

---Handles a node that sees itself removed. Such a node first reports the removal of every other member; those reports
---are discarded.
---@private
---@param event table An item of `lab:events()`.
function Timeline:add_self_removal(event)
  for _, line in ipairs(self.pending) do
    if line.kind == "member_removed" and line.time >= event.time - timeline.MERGE_WINDOW_SECONDS then
      line.names[event.node] = nil
    end
  end
  local kind = self.states[event.node] == "leaving" and "left" or "out"
  self:get_pending_line({ time = event.time, kind = kind }, kind).names[event.node] = true
  self.states[event.node] = "out"
end

---Whether the node reaches fewer than half of its members. The leader of a minority cannot make decisions, so it is not
---reported.
---@private
---@param name string
---@return boolean
function Timeline:is_in_minority(name)
  local reachable_margin = 0
  for _, is_reachable in pairs(self.views[name]) do reachable_margin = reachable_margin + (is_reachable and 1 or -1) end
  return reachable_margin < 0
end

---@param event table An item of `lab:events()`.
---@return boolean is_change False for a note, and for the repeated reports of a node that is trying to rejoin.
function Timeline:add_event(event)
  local kind, member = event.kind, event.member
  if kind == "start" then self.views[event.node] = {} end
  if kind:find("^member_") and kind ~= "member_leaving" then self.views[event.node][member] = IS_REACHABLE[kind] end
  if member == event.node and kind == "member_up" then self.states[member] = nil end
  if member and self.states[event.node] == "out" then return false end
  if member == event.node and kind == "member_leaving" then self.states[member] = "leaving" end
  if kind == "member_removed" and member == event.node then
    self:add_self_removal(event)
  elseif VERBS[kind] then
    local line = self:get_pending_line(event, kind .. member)
    line.names[event.node], line.member = true, member
  elseif kind == "member_up" or kind == "member_leaving" then
    local change = kind .. member .. tostring(event.uid)
    if not self.reported_changes[change] then self:get_pending_line(event, kind).names[member] = true end
    self.reported_changes[change] = true
  elseif kind == "leader_changed" then
    if member == event.node and member ~= self.leader and not self:is_in_minority(member) then
      self.leader = member
      self:insert_line { time = event.time, text = member .. " leads", severity = "move", nodes = { member } }
    end
  elseif kind == "note" and event.values[1] == "$trace" then
    self:insert_line {
      time = event.time, text = event.node .. ":" .. event.values[2], severity = "note", nodes = { event.node },
    }
  elseif kind == "start" then
    self:get_pending_line(event, kind).names[event.node], self.states[event.node] = true, "out"
  elseif kind ~= "role_leader_changed" then
    local nodes = { event.node or event.from, event.to }
    self:insert_line {
      time = event.time, text = timeline.format_event(event), severity = SEVERITIES[kind] or "action", nodes = nodes,
    }
  end
  return kind ~= "note" and (member ~= nil or not kind:find("leader_changed"))
end

---Adds a line for each service whose owners have changed.
---@param sample table An item of `lab:samples()`.
function Timeline:add_sample(sample)
  for _, service in ipairs(timeline.get_services(sample)) do
    local names, previous_owners = get_sorted_names(service.owners or {}), self.owners[service.name]
    local current_owners = table.concat(names, "\0")
    if #names > 0 and service.settled and current_owners ~= previous_owners then
      local text = ("shards of %s are on %s"):format(service.name, format_names_or_count(names))
      if service.kind == "singleton" then
        text = ("singleton %s %s %s"):format(service.name,
          previous_owners and "moved " .. previous_owners .. " →" or "runs on", current_owners)
      end
      self.owners[service.name] = current_owners
      self:insert_line { time = sample.time, text = text, severity = "move", nodes = names }
    end
  end
end

---@type table<string, { [1]: string, [2]: string, [3]: string }> Singular, plural and severity.
local STATE_TEMPLATES = {
  start = { "%s is started", "%s are started", "action" },
  left = { "%s has left", "%s have left", "warning" },
  member_up = { "%s is up", "%s are up", "good" },
  member_leaving = { "%s is leaving", "%s are leaving", "warning" },
  out = { "%s is out of the cluster", "%s are out of the cluster", "bad" },
}

---Removes and returns the lines whose time is at most `until_time`.
---@param until_time number
---@return moonstage.TimelineLine[]
function Timeline:take_lines(until_time)
  local lines, kept, by_reporters = {}, {}, {}
  for _, line in ipairs(self.pending) do
    local names = line.names and get_sorted_names(line.names)
    if line.time > until_time then
      kept[#kept + 1] = line
    elseif not names then
      lines[#lines + 1] = line
    elseif STATE_TEMPLATES[line.kind] then
      local templates = STATE_TEMPLATES[line.kind]
      local text = templates[math.min(#names, 2)]:format(format_names_or_count(names))
      lines[#lines + 1] = { time = line.time, last = line.last, text = text, severity = templates[3], nodes = names }
    elseif #names > 0 then
      local key = line.kind .. table.concat(names, "\0")
      local merged = by_reporters[key]
      if not merged or merged.time < line.time - timeline.MERGE_WINDOW_SECONDS then
        merged = { time = line.time, severity = SEVERITIES[line.kind], nodes = {} }
        lines[#lines + 1], by_reporters[key] = merged, merged
      end
      table.insert(merged.nodes, line.member)
      table.sort(merged.nodes, compare_names)
      merged.last = math.max(merged.last or 0, line.last)
      merged.text = ("%s %s %s"):format(format_names_or_count(names), VERBS[line.kind], format_names(merged.nodes))
    end
  end
  self.pending = kept
  return lines
end

return timeline
