-- Each node watches an echo actor on every other node, and checks the sequence numbers of its replies.
local ms = require "moonstage"
local note = require("moonstage.lab").note

local watches = {}

function watches.echo()
  local sessions = {}
  return {
    open = function(watcher, watch_id) sessions[watcher] = { watch_id = watch_id, sent_count = 0 } end,
    ping = function(watcher)
      local session = sessions[watcher]
      if not session then return end
      session.sent_count = session.sent_count + 1
      watcher:tell("pong", session.watch_id, session.sent_count)
    end,
  }
end

local function find_echo(watcher, node_name)
  local ok, echo = pcall(ms.lookup, node_name .. ":/user/echo", 3)
  if ok and echo then watcher:tell("echo_found", echo, node_name) end
end

---Starts a lookup whose result goes to the calling actor.
function watches.watch_node(node_name)
  ms.spawn(find_echo, ms.self(), node_name)
end

---Adds the watcher's handlers to `handlers`.
---@return fun() ping_next Pings the watched actors in round-robin order.
function watches.add_handlers(handlers, watcher_name)
  local by_id, by_ref, active, index = {}, {}, {}, 0

  function handlers.echo_found(echo, node_name)
    if by_ref[echo] then return end
    local watch = { id = #by_id + 1, echo = echo, last_number = 0 }
    by_id[watch.id], by_ref[echo], active[#active + 1] = watch, watch, watch
    note("watch", watcher_name, watch.id, node_name)
    ms.watch(echo)
    echo:tell("open", ms.self(), watch.id)
  end

  function handlers.pong(watch_id, number)
    local watch = by_id[watch_id]
    if watch.is_terminated or number ~= watch.last_number + 1 then
      note("unexpected_pong", watcher_name, watch_id, number, watch.last_number, watch.is_terminated)
    end
    watch.last_number = number
  end

  function handlers.terminated(echo, reason)
    by_ref[echo].is_terminated = true
    note("terminated", watcher_name, by_ref[echo].id, tostring(reason))
  end

  return function()
    if not active[1] then return end
    index = index % #active + 1
    local watch = active[index]
    if watch.is_terminated then return table.remove(active, index) end
    for _ = 1, 2 do watch.echo:tell("ping", ms.self()) end
  end
end

return watches
