-- `moonstage metrics`: prints the metrics of a running cluster in the Prometheus text format.
local arguments = require "moonstage.cli.arguments"
local cluster = require "moonstage.cluster"
local console = require "moonstage.cli.console"
local json = require "moonstage.util.json"
local ms = require "moonstage.actor.api"
local node_stats = require "moonstage.actor.node_stats"
local observer = require "moonstage.cli.observer"
local text = require "moonstage.util.text"

---Runs on each node.
---@return table
local function collect_metrics()
  local metrics = ms.stats() --[[@as table]]
  metrics.vms, metrics.totals, metrics.working = nil, node_stats.get_totals(), cluster.status().working
  metrics.links, metrics.services, metrics.members, metrics.unreachable = cluster.links(), cluster.services(), 0, 0
  for _, member in ipairs(cluster.members()) do
    metrics.members, metrics.unreachable = metrics.members + 1, metrics.unreachable + (member.reachable and 0 or 1)
  end
  return metrics
end

---The metric families, as { name, source table, field, help text }. A name that ends in "_total" is a counter.
local FAMILIES = {
  { "up", "node", "up", "Whether the member answered." },
  { "working", "node", "working", "Whether it may run its singletons and shards." },
  { "members", "node", "members", "Members in its view." },
  { "unreachable_members", "node", "unreachable", "Members that it cannot reach." },
  { "actors", "node", "actors", "Live actors." },
  { "threads", "node", "threads", "Worker threads." },
  { "heap_bytes", "node", "memory", "Lua heap of all its VMs." },
  { "message_bytes", "node", "message_bytes", "Messages in transit." },
  { "failures_total", "node", "failures", "Errors that actors raised." },
  { "dead_letters_total", "node", "dead_letters", "Messages that could not be delivered." },
  { "mailbox_messages", "totals", "mailbox", "Messages in all mailboxes." },
  { "longest_mailbox_messages", "totals", "longest_mailbox", "Messages in the longest mailbox." },
  { "actor_restarts", "totals", "restarts", "Restarts of the actors that are alive." },
  { "link_connected", "links", "connected", "Whether the link to a peer is open." },
  { "link_round_trip_seconds", "links", "round_trip", "Round-trip time to a peer." },
  { "link_backlog_bytes", "links", "backlog", "Bytes queued for a peer." },
  { "link_sent_messages_total", "links", "sent", "Messages sent to a peer." },
  { "link_received_messages_total", "links", "received", "Messages received from a peer." },
  { "link_sent_bytes_total", "links", "sent_bytes", "Bytes sent to a peer." },
  { "link_received_bytes_total", "links", "received_bytes", "Bytes received from a peer." },
  { "service_shards", "services", "shards", "Shards that it owns; 1 for a singleton." },
  { "service_entities", "services", "entities", "Live entities." },
}
---The extra labels for each source, as { label name, field }. A singleton and a sharded service may share a name.
local LABELS = { links = { { "peer", "name" } }, services = { { "service", "name" }, { "kind", "kind" } } }
local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"' }

---@param name string
---@param value string
---@return string
local function format_label(name, value)
  return ('%s="%s"'):format(name, (text.printable(value):gsub('[\\"]', ESCAPES)))
end

---@param nodes table[]
---@return string
local function format_exposition(nodes)
  local lines = {}
  for _, family in ipairs(FAMILIES) do
    local name, source, field = "moonstage_" .. family[1], family[2], family[3]
    lines[#lines + 1] = ("# HELP %s %s\n# TYPE %s %s"):format(name, family[4], name,
      name:find("_total$") and "counter" or "gauge")
    for _, node in ipairs(nodes) do
      for _, item in ipairs(LABELS[source] and (node[source] or {}) or { source == "node" and node or node[source] }) do
        local value = item[field]
        if value ~= nil then
          local labels = format_label("node", node.node)
          for _, pair in ipairs(LABELS[source] or {}) do
            labels = labels .. "," .. format_label(pair[1], item[pair[2]])
          end
          lines[#lines + 1] = ("%s{%s} %.15g"):format(name, labels, value == true and 1 or value or 0)
        end
      end
    end
  end
  return table.concat(lines, "\n")
end

---@type moonstage.Subcommand
local command = {
  operands = "[NODE]",
  max_operands = 1,
  description = [[
Prints the metrics of every member, or of one, in the Prometheus text format. A member that does not
reply is reported as moonstage_up 0, and does not make the command fail.]],
  flags = arguments.concat_flags(observer.FLAGS, arguments.JSON_FLAGS),
  ---@async
  run = function(options, operands)
    local members, nodes, is_member = observer.connect(options), {}, {}
    for _, member in ipairs(members) do is_member[member.name] = true end
    if operands[1] then members = { console.find_by_name("member", members, operands[1]) } end
    local results = observer.call_on_members(members, options.timeout, collect_metrics)
    for i, member in ipairs(members) do
      local node = results[member.name] or {}
      nodes[i], node.node, node.up = node, member.name, results[member.name] ~= nil
      for _, service in ipairs(node.services or {}) do
        service.shards, service.owners = service.owners[node.node] or 0, nil
      end
      -- Omit links to observers. Each run of this command has a new name, and would create a new time series.
      for index = #(node.links or {}), 1, -1 do
        if not is_member[node.links[index].name] then table.remove(node.links, index) end
      end
    end
    console.print_line(options.json and json.encode(nodes) or format_exposition(nodes))
  end,
}

return command
