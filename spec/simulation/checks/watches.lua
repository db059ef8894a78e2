-- A watch delivers exactly one "terminated", after the watched actor's last message.
local watches = { notes = {}, events = {} }
local notes = watches.notes

function watches.events.start(_, run)
  run.watches = {}
end

function notes.watch(state, run, _, watch_id, target)
  run.watches[watch_id] = { target = target }
  state:count("watches")
end

function notes.terminated(state, run, watcher, watch_id, reason)
  local watch = run.watches[watch_id]
  if watch.is_terminated then
    state:report("duplicate_termination", "%s was notified twice for %s", watcher, watch.target)
  end
  if reason == "unreachable" and state.options.is_graceful and not (run.is_leaving or state.has_left[watch.target]) then
    state:report("needless_termination", "%s found %s unreachable without a fault", watcher, watch.target)
  end
  watch.is_terminated = true
end

function notes.unexpected_pong(state, run, watcher, watch_id, number, last_number, is_terminated)
  local target = run.watches[watch_id].target
  if is_terminated then
    state:report("message_after_termination", "%s received a message from %s after its termination", watcher, target)
  elseif number <= last_number then
    state:report("reordered_message/link", "%s received %d after %d from %s", watcher, number, last_number, target)
  elseif state.options.is_graceful then
    state:report("lost_message/link", "%s did not receive %d from %s", watcher, last_number + 1, target)
  end
end

function watches.finish(state)
  for name, run in pairs(state.options.is_finished and state.runs or {}) do
    for _, watch in ipairs(run.has_ended and {} or run.watches) do
      if not watch.is_terminated then
        state:report("missing_termination", "%s was never notified for %s", name, watch.target)
      end
    end
  end
end

return watches
