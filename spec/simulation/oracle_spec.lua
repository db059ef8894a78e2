local compat = require "moonstage.util.compat"
local oracle = require "spec.simulation.oracle"

---Each step is a node's name, and then a note's values or an event's fields. Steps are one second apart.
local function find_violation_kinds(steps, is_graceful)
  local record = { { time = 0, kind = "start", node = "a" }, { time = 0, kind = "start", node = "b" } }
  for index, step in ipairs(steps) do
    record[#record + 1] = {
      time = index, node = step[1], kind = step.kind or "note", member = step.member, uid = step.uid,
      values = compat.pack(compat.unpack(step, 2)),
    }
  end
  record[#record + 1] = { time = #steps + 1, kind = "heal" }
  local kinds, options = {}, {
    is_graceful = is_graceful, is_finished = true, styles = { "plain", "stash" }, protected_nodes = { a = true },
  }
  for index, violation in ipairs((oracle.find_violations(record, options))) do kinds[index] = violation.kind end
  return kinds
end

local START, WATCH = { "a", "start", "1", "x", 2, "number" }, { "a", "watch", "s", 1, "b" }
local TERMINATED, START_STASHING = { "a", "terminated", "s", 1 }, { "a", "start", "2", "x", 2, "number" }

local function act(number, id) return { "a", "act", id or "1", "x", 2, "s", number } end

local ALWAYS_VIOLATED = {
  second_owner = { START, { "b", "start", "1", "y", 3, "number" } },
  ["second_owner/id_type"] = { START, { "b", "start", "1", "y", 3, "string" } },
  stale_owner = { START, { "a", kind = "pause" }, { "b", "start", "1", "y", 3 }, act(1) },
  invalid_token = { { "a", "start", "1", "x", 0 } },
  token_decreased = { START, { "a", "stop", "1", "x" }, { "a", "start", "1", "y", 1 } },
  token_reused = { START, { "a", kind = "kill" }, { "b", "start", "1", "y", 2 } },
  idle_with_timer = { { "a", "idle_with_timer", "1", "x" } },
  stale_ref = { { "a", "stale_ref", "dead" } },
  duplicate_message = { START, act(1), act(1) },
  reordered_message = { START, act(2), act(1) },
  ["lost_message/pool"] = { { "a", "transfer", "pool", { key = { 1, 2 } }, { key = { 1 } } } },
  ["reordered_message/pool"] = { { "a", "transfer", "pool", { key = { 1, 2 } }, { key = { 2, 1 } } } },
  duplicate_termination = { WATCH, TERMINATED, TERMINATED },
  missing_termination = { WATCH },
  message_after_termination = { WATCH, TERMINATED, { "a", "unexpected_pong", "s", 1, 1, 0, true } },
  ["reordered_message/link"] = { WATCH, { "a", "unexpected_pong", "s", 1, 1, 2 }, TERMINATED },
  second_cluster = { { "a", "lease", "A", "one" }, { "b", "lease", "B", "two" } },
  majority_down = { { "a", kind = "member_removed", member = "a", uid = "A" } },
  removed_with_lease = {
    { "a", kind = "member_up", member = "a", uid = "A" }, { "a", "lease", "A", "one" }, { "b", "lease", "B", "one" },
    { "a", kind = "member_removed", member = "b", uid = "B" },
  },
}

local VIOLATED_WITHOUT_FAULTS = {
  ["lost_message/plain"] = { START, act(1), { "a", "sent", "s", { ["1"] = 2 } } },
  ["lost_message/load_failure"] = { { "a", "load_failed", "1" }, { "a", "sent", "s", { ["1"] = 1 } } },
  ["lost_message/link"] = { WATCH, { "a", "unexpected_pong", "s", 1, 2, 0 }, TERMINATED },
  ["unfinished_work/stash"] = { START_STASHING, act(1, "2"), { "a", "sent", "s", { ["2"] = 1 } } },
  ["failed_work/stash"] = { START_STASHING, { "a", "completed", "2", "x", "s", 1, "timeout" } },
  failed_ask = { { "a", "ask_failed", "1", "s", 1, "timeout", false } },
  save_failed = { { "a", "save_failed", "1", "x", "dead" } },
  stop_hook_skipped = { START, { "a", kind = "exit" } },
  second_owner = { START, { "a", "stopping", "1", "x" }, { "b", "start", "1", "y", 3, "number" } },
  needless_removal = { { "a", kind = "member_removed", member = "b", uid = "B" } },
  needless_termination = { WATCH, { "a", "terminated", "s", 1, "unreachable" } },
}

describe("the simulation's oracle", function()
  for kind, steps in pairs(ALWAYS_VIOLATED) do
    it("reports " .. kind, function() assert.same({ kind }, find_violation_kinds(steps, false)) end)
  end

  for kind, steps in pairs(VIOLATED_WITHOUT_FAULTS) do
    it("reports " .. kind .. " only in a run without faults", function()
      assert.same({ kind }, find_violation_kinds(steps, true))
      assert.same({}, find_violation_kinds(steps, false))
    end)
  end
end)
