-- The "smallest_mailbox" strategy across nodes. A routee's load is the size that its node last reported, plus the
-- messages that the router has sent it since. Only nodes that may have load are polled, and only while the router
-- receives messages.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"

local mailbox_sizes = {}

local MEASURED, POLL_INTERVAL_SECONDS = "$router.measured", 0.05

---Returns the number of unfinished messages of each routee. It runs on the routees' node.
---@package
---@param refs moonstage.Ref[]
---@return table<moonstage.Ref, integer>
function mailbox_sizes.measure_loads(refs)
  local pending = {}
  for _, ref in ipairs(refs) do
    local stats = core.actor_stats(ref)
    pending[ref] = stats and stats.mailbox + ((stats.state == "idle" or stats.waiting == "mail") and 0 or 1)
  end
  return pending
end

---The behaviour of a child that takes one measurement.
---@package
---@async
---@param node string
---@param refs moonstage.Ref[]
function mailbox_sizes.poll_behaviour(node, refs)
  local ok, pending = pcall(require("moonstage.cluster.remote").call, node, mailbox_sizes.measure_loads, refs)
  core.tell_direct(ms.parent(), MEASURED, node, ok and pending or {})
end

---@class (private) moonstage.MailboxRoute
---@field set fun(candidates: moonstage.Candidate[])
---@field add fun(candidate: moonstage.Candidate)
---@field remove fun(ref: moonstage.Ref)
---@field select_smallest fun(): moonstage.Ref

---@param handlers table The router's handlers, to which it adds one.
---@return moonstage.MailboxRoute
function mailbox_sizes.new(handlers)
  local routees, by_ref, active_polls, start_index, next_poll_time = {}, {}, {}, 0, 0
  local function start_poll(node)
    local refs, sent = {}, {}
    for _, routee in ipairs(routees) do
      if routee.node == node then refs[#refs + 1], sent[routee.ref] = routee.ref, routee.sent end
    end
    active_polls[node] = sent
    ms.spawn { mailbox_sizes.poll_behaviour, node, refs, near = ms.self() }
  end
  local function append_routee(candidate, existing)
    local routee = existing or { ref = candidate.ref, node = candidate.node, pending = 0, sent = 0 }
    routee.index = #routees + 1
    routees[routee.index], by_ref[routee.ref] = routee, routee
  end
  handlers[MEASURED] = function(node, measured)
    local sent_before = active_polls[node]
    active_polls[node] = nil
    for ref, pending in pairs(measured) do
      local routee = by_ref[ref]
      if routee then routee.pending = pending + math.max(0, routee.sent - sent_before[ref]) end
    end
  end
  local self = { add = append_routee }
  function self.set(candidates)
    local old = by_ref
    routees, by_ref = {}, {}
    for _, candidate in ipairs(candidates) do append_routee(candidate, old[candidate.ref]) end
  end
  function self.remove(ref)
    local index, last = by_ref[ref].index, routees[#routees]
    routees[index], last.index = last, index
    routees[#routees], by_ref[ref] = nil, nil
  end
  function self.select_smallest()
    if ms.now() >= next_poll_time then
      next_poll_time = ms.now() + POLL_INTERVAL_SECONDS
      for _, routee in ipairs(routees) do
        if routee.pending > 0 and not active_polls[routee.node] then start_poll(routee.node) end
      end
    end
    start_index = start_index % #routees + 1 -- Ties are broken in round-robin order.
    local best = routees[start_index]
    for step = 1, #routees - 1 do
      if best.pending == 0 then break end
      local routee = routees[(start_index + step - 1) % #routees + 1]
      if routee.pending < best.pending then best = routee end
    end
    best.pending, best.sent = best.pending + 1, best.sent + 1
    return best.ref
  end
  return self
end

return mailbox_sizes
