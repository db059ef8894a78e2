-- `moonstage top`: shows the activity of a running cluster, and refreshes it periodically.
local arguments = require "moonstage.cli.arguments"
local cluster = require "moonstage.cluster"
local console = require "moonstage.cli.console"
local json = require "moonstage.util.json"
local ms = require "moonstage.actor.api"
local node_stats = require "moonstage.actor.node_stats"
local observer = require "moonstage.cli.observer"
local style = require "moonstage.cli.render.style"
local terminal = require "moonstage.terminal"
local text = require "moonstage.util.text"
local views = require "moonstage.cli.render.views"

local paint, printable, format_count = console.paint, text.printable, style.format_count

local MAX_ACTORS, MIN_LINK_ROWS, KEY_POLL_SECONDS = 40, 6, 0.05
local SORT_FIELDS_BY_KEY = { b = "rate", m = "mailbox", r = "restarts" }
local NODE_HEADINGS = { "NODE", "STATUS", ">ACTORS", ">MSG/S", ">MEMORY", ">FAILURES" }
local ACTOR_HEADINGS = { ">MSG/S", ">MAILBOX", ">RESTARTS", "STATE", "ACTOR" }
local LINK_HEADINGS = { "LINK", ">MSG/S", ">BYTES/S", ">ROUND TRIP", ">BACKLOG" }
-- Escape sequences that enter and leave the alternate screen, with the cursor hidden and line wrapping off.
local ENTER_SCREEN, LEAVE_SCREEN = "\27[?1049h\27[?25l\27[?7l", "\27[?7h\27[?25h\27[?1049l"

---Runs on each node, and measures rates over `seconds`.
---@async
---@param seconds number
---@return table
local function measure_activity(seconds)
  local initial_links, start_time = {}, ms.now()
  for _, link in ipairs(cluster.links()) do initial_links[link.name or ""] = link end
  local activity = node_stats.measure_activity(seconds, MAX_ACTORS)
  local stats, links, elapsed = ms.stats(), {}, ms.now() - start_time
  for i, link in ipairs(cluster.links()) do
    local initial = initial_links[link.name or ""] or link
    links[i] = {
      to = link.name, connected = link.connected, round_trip = link.round_trip, backlog = link.backlog,
      rate = math.max(0, link.sent - initial.sent) / elapsed,
      byte_rate = math.max(0, link.sent_bytes - initial.sent_bytes) / elapsed,
    }
  end
  return { activity = activity, links = links, actors = stats.actors, memory = stats.memory, failures = stats.failures }
end

---@async
---@param options table
---@return { nodes: table[], actors: table[], links: table[] }
local function collect_snapshot(options)
  local members, snapshot, is_member = cluster.members(), { nodes = {}, actors = {}, links = {} }, {}
  local reachable = {}
  for _, member in ipairs(members) do
    is_member[member.name], reachable[#reachable + 1] = true, member.reachable and member or nil
  end
  local results, error_messages = observer.call_on_members(reachable, options.interval + options.timeout,
    measure_activity, options.interval)
  if not next(results) then ms.sleep(options.interval) end
  for i, member in ipairs(members) do
    local result = results[member.name] or { activity = { actors = {} }, links = {} }
    snapshot.nodes[i] = {
      name = member.name, status = member.status, reachable = member.reachable, problem = error_messages[member.name],
      actors = result.actors, memory = result.memory, failures = result.failures,
      rate = result.activity.rate,
    }
    for _, actor in ipairs(result.activity.actors) do
      snapshot.actors[#snapshot.actors + 1], actor.node = actor, member.name
    end
    for _, link in ipairs(result.links) do
      if is_member[link.to] then snapshot.links[#snapshot.links + 1], link.from = link, member.name end
    end
  end
  return snapshot
end

---@param snapshot table
---@param sort_field string
local function sort_snapshot(snapshot, sort_field)
  table.sort(snapshot.actors, function(a, b)
    if a[sort_field] ~= b[sort_field] then return a[sort_field] > b[sort_field] end
    return a.node .. a.path < b.node .. b.path
  end)
  table.sort(snapshot.links, function(a, b)
    if a.connected ~= b.connected then return b.connected end
    if a.rate ~= b.rate then return a.rate > b.rate end
    return a.from .. " " .. a.to < b.from .. " " .. b.to
  end)
end

---Formats a count in `colour` if it is not zero.
---@param colour string
---@param number number
---@return string
local function format_highlighted(colour, number)
  return paint(number > 0 and colour or "dim", format_count(number))
end

---@param headings string[]
---@param items table[]
---@param max_rows integer
---@param format_row fun(item: table): string[]
---@return string
local function format_section(headings, items, max_rows, format_row)
  local rows = {}
  for i = 1, math.min(#items, max_rows) do rows[i] = format_row(items[i]) end
  return style.format_table(paint, headings, rows)
    .. (#items > max_rows and paint("dim", ("\n... %d more"):format(#items - max_rows)) or "")
end

---@param node table
---@return string[]
local function format_node_row(node)
  local name, status = paint("bold", printable(node.name)), views.format_status(node)
  if not node.actors then return { name, node.problem and paint("red", "no reply") or status } end
  return {
    name, status, format_count(node.actors), format_count(node.rate), style.format_bytes(node.memory),
    format_highlighted("red", node.failures),
  }
end

---@param actor table
---@return string[]
local function format_actor_row(actor)
  return {
    format_count(actor.rate), format_highlighted("yellow", actor.mailbox), format_highlighted("red", actor.restarts),
    actor.state, printable(actor.node .. ":" .. actor.path),
  }
end

---@param link table
---@return string[]
local function format_link_row(link)
  return {
    printable(link.from .. " → " .. link.to), format_count(link.rate), style.format_bytes(link.byte_rate),
    link.connected and ("%.1f ms"):format((link.round_trip or 0) * 1000) or paint("red", "down"),
    style.format_bytes(link.backlog),
  }
end

---@param snapshot table
---@param height integer The number of lines available.
---@return string
local function format_snapshot(snapshot, height)
  local node_row_count = math.min(#snapshot.nodes, math.max(3, math.floor(height / 3)))
  local link_row_count = math.min(#snapshot.links, math.max(MIN_LINK_ROWS, math.floor(height / 5)))
  local actor_row_count = math.max(3, height - node_row_count - link_row_count - 10)
  local sections = {
    format_section(NODE_HEADINGS, snapshot.nodes, node_row_count, format_node_row),
    format_section(ACTOR_HEADINGS, snapshot.actors, actor_row_count, format_actor_row),
    link_row_count > 0 and format_section(LINK_HEADINGS, snapshot.links, link_row_count, format_link_row) or nil,
  }
  return table.concat(sections, "\n\n")
end

---Redraws the screen and handles keys until the user quits.
---@async
---@param options table
local function run_screen(options)
  local owner, snapshot, sort_field = ms.self(), nil, options.sort
  local collector = ms.spawn(function()
    while true do owner:tell("snapshot", collect_snapshot(options)) end
  end)
  local previous_screen
  while true do
    snapshot = ms.receive("snapshot", 0) or snapshot
    local body, rows = "Measuring...", select(2, console.get_size())
    if snapshot then
      sort_snapshot(snapshot, sort_field)
      body = snapshot.nodes[1] and format_snapshot(snapshot, rows)
        or paint("red", "No member is responding. Retrying...")
    end
    local screen = ("%s  %s\n\n%s"):format(paint("bold", "moonstage top"),
      paint("dim", ("by %s; sort by (b)usiest, (m)ailbox or (r)estarts; (q)uit"):format(sort_field)), body)
    if screen ~= previous_screen then console.write("\27[H" .. screen:gsub("\n", "\27[K\n") .. "\27[J") end
    previous_screen = screen
    local key = terminal.read_key(KEY_POLL_SECONDS)
    if key == "q" or key == "\3" or key == "\4" then return collector:kill() end
    sort_field = SORT_FIELDS_BY_KEY[key] or sort_field
  end
end

---@type moonstage.Subcommand
local command = {
  description = [[
Shows a running cluster's nodes, its busiest actors, longest mailboxes and restarts, and its links.
It refreshes on a terminal, and otherwise prints once.]],
  flags = arguments.concat_flags({
    { "sort", "by rate (the default), mailbox or restarts", value = "FIELD",
      parse = arguments.create_choice_parser("rate", "mailbox", "restarts") },
    { "interval", "how long each measurement takes; 1 s by default", value = "TIME",
      parse = arguments.parse_positive_duration },
    { "once", "print one measurement" },
  }, observer.FLAGS, arguments.JSON_FLAGS),
  ---@async
  run = function(options)
    observer.connect(options)
    options.sort, options.interval = options.sort or "rate", options.interval or 1
    if options.once or options.json or not console.is_interactive then
      local snapshot = collect_snapshot(options)
      sort_snapshot(snapshot, options.sort)
      return console.print_line(options.json and json.encode(snapshot)
        or format_snapshot(snapshot, 3 * #snapshot.nodes + MAX_ACTORS))
    end
    terminal.catch_interrupts(true)
    local restore_sequence = LEAVE_SCREEN
    local function restore_screen()
      console.write(restore_sequence)
      restore_sequence = ""
    end
    ms.on_stop(restore_screen) -- In case a signal ends the process.
    console.write(ENTER_SCREEN)
    local ok, err = pcall(run_screen, options)
    restore_screen()
    if not ok then error(err, 0) end
  end,
}

return command
