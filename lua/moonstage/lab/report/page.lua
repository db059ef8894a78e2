-- Implements `lab:report`: writes one HTML page with embedded data, styles and scripts. report.js draws the page from
-- the data that `collect_data` returns, in which nodes are referred to by their zero-based index in `nodes`.
local check = require "moonstage.util.check"
local json = require "moonstage.util.json"
local text = require "moonstage.util.text"
local timeline = require "moonstage.lab.report.timeline"

local printable = text.printable

local report = {}

local MAX_TIMELINE_LINES, MAX_TREE_ACTORS = 2000, 100000
local ASSET_PATH_PREFIX = debug.getinfo(1, "S").source:sub(2):gsub("page%.lua$", "report")
---The events that the page replays to reconstruct process states and link faults.
local CHANGE_KINDS = {
  start = true, kill = true, exit = true, pause = true, resume = true,
  partition = true, cut = true, link = true, heal = true,
}
---One-character codes for membership events. These events are numerous, so each is packed as a list.
local OBSERVATION_CODES = {
  member_up = "u", member_reachable = "r", member_leaving = "l", member_unreachable = "x", member_removed = "d",
  leader_changed = "*",
}

---@generic T
---@param list T[]?
---@param f fun(item: T): any
---@return any[]
local function map(list, f)
  local mapped = {}
  for _, item in ipairs(list or {}) do mapped[#mapped + 1] = f(item) end
  return mapped
end

---@generic T
---@param list T[]
---@param max_count integer
---@return T[] list An evenly spaced subset that includes the last item.
local function downsample(list, max_count)
  if #list <= max_count then return list end
  local kept = {}
  for i = 1, max_count do kept[i] = list[math.ceil(i * #list / max_count)] end
  return kept
end

---@param branch moonstage.Branch An actor and its descendants; `folded` counts those that are omitted.
---@return table
local function pack_branch(branch)
  return {
    printable(branch.name), branch.state, branch.handled, branch.mailbox, branch.restarts, branch.folded,
    map(branch.children, pack_branch),
  }
end

---@param branches moonstage.Branch[]?
---@return integer
local function count_actors(branches)
  local count = 0
  for _, branch in ipairs(branches or {}) do count = count + 1 + count_actors(branch.children) end
  return count
end

---@param node table An entry of a sample's `nodes`.
---@param indexes table<string, integer>
---@param with_tree boolean
---@return table
local function pack_node(node, indexes, with_tree)
  local sent = map(node.links, function(link)
    return indexes[link.name] and link.sent > 0 and { indexes[link.name], link.sent } or nil
  end)
  local entities, stats = 0, node.stats or {}
  for _, service in ipairs(node.services or {}) do
    entities = entities + (service.kind == "sharded" and service.entities or 0)
  end
  return {
    outside = node.status.state == "off", sent = sent,
    actors = stats.actors, memory = stats.memory, failures = stats.failures, entities = entities,
    tree = with_tree and node.tree and map(node.tree, pack_branch) or nil,
  }
end

---Packs each sample as a frame. If the trees have more than MAX_TREE_ACTORS in total, only some frames include them.
---@param samples table[]
---@param names string[]
---@param indexes table<string, integer>
---@return table[]
local function pack_frames(samples, names, indexes)
  local actors, frames = 0, {}
  for _, sample in ipairs(samples) do
    for _, node in pairs(sample.nodes) do actors = actors + count_actors(node.tree) end
  end
  local stride = math.max(1, math.ceil(actors / MAX_TREE_ACTORS))
  for i, sample in ipairs(samples) do
    frames[i] = {
      time = sample.time,
      nodes = map(names, function(name)
        local node = sample.nodes[name]
        return node and node.status and pack_node(node, indexes, (#samples - i) % stride == 0) or false
      end),
      services = map(timeline.get_services(sample), function(service)
        local owners = map(names, function(name) return (service.owners or {})[name] or 0 end)
        return { name = printable(service.name), kind = service.kind, settled = service.settled, owners = owners }
      end),
    }
  end
  return frames
end

---@param lab table
---@return table
local function collect_data(lab)
  if not lab.closed_at then lab:sample() end
  local nodes, events, samples, indexes = lab:nodes(), lab:events(), lab:samples(), {}
  for i, node in ipairs(nodes) do indexes[node.name] = i - 1 end
  local function get_index(name) return indexes[name] end

  local summary = timeline.new()
  for _, event in ipairs(events) do summary:add_event(event) end
  for _, sample in ipairs(samples) do summary:add_sample(sample) end
  local lines = summary:take_lines(math.huge)
  return {
    seed = not lab.real and ("%.0f"):format(lab.seed) or nil,
    duration = lab:now(),
    nodes = map(nodes, function(node)
      return { name = printable(node.name), address = printable(node.address), roles = map(node.roles, printable) }
    end),
    changes = map(events, function(event)
      return CHANGE_KINDS[event.kind] and {
        time = event.time, kind = event.kind, node = get_index(event.node), from = get_index(event.from),
        to = get_index(event.to),
        groups = event.groups and map(event.groups, function(group) return map(group, get_index) end),
        delay = event.delay, jitter = event.jitter, loss = event.loss, one_way = event.one_way,
      } or nil
    end),
    observations = map(events, function(event)
      local code, member = OBSERVATION_CODES[event.kind], indexes[event.member] or -1
      return code and { event.time, get_index(event.node), member, code }
    end),
    omitted_count = math.max(0, #lines - MAX_TIMELINE_LINES),
    timeline = map(downsample(lines, MAX_TIMELINE_LINES), function(line)
      return {
        time = line.time, last = line.last or line.time, text = printable(line.text), severity = line.severity,
        nodes = map(line.nodes, get_index),
      }
    end),
    frames = pack_frames(samples, map(nodes, function(node) return node.name end), indexes),
  }
end

---@param suffix string
---@return string
local function read_asset(suffix)
  local file = assert(io.open(ASSET_PATH_PREFIX .. suffix, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

---@param lab table
---@param path string
function report.write(lab, path)
  if not lab.list[1] then check.fail("lab:report: this lab has never had a node") end
  local data = json.encode(collect_data(lab))
  local page = read_asset(".html"):gsub("{{(.-)}}",
    function(name) return name == "data" and data or read_asset(name) end)
  local file, err = io.open(path, "wb")
  if file then
    err = select(2, file:write(page))
    err = select(2, file:close()) or err
  end
  if err then check.fail("lab:report: cannot write %s: %s", path, err:match("[^: ][^:]*$")) end
end

return report
