-- An id has one live instance, its fencing token never decreases, and a graceful stop runs its stop hook.
local ownership = { notes = {}, events = {} }
local notes, events = ownership.notes, ownership.events

function ownership.initialize(state)
  state.owners, state.tokens = {}, {}
end

local function check_token(state, id, owner, token)
  if type(token) ~= "number" or token <= 0 then
    return state:report("invalid_token", "%s has the token %s", owner.instance, tostring(token))
  end
  local last = state.tokens[id]
  if last and token < last.token then
    return state:report("token_decreased", "the token of %s decreased from %.0f to %.0f in %s",
      id, last.token, token, owner.instance)
  elseif last and token == last.token and last.run ~= owner.run then
    state:report("token_reused", "%s moved to %s with the same token, %.0f", id, owner.instance, token)
  end
  state.tokens[id] = { token = token, run = owner.run }
end

---A paused node cannot stop its instances. They must not act after it resumes, which `notes.act` checks.
local function can_act(state, run)
  return not (run.has_ended or run.is_paused or state.time - run.resumed_at <= state.time_tolerance)
end

function notes.start(state, run, id, instance, token, id_type)
  local previous, owner = state.owners[id], { instance = instance, run = run, id_type = id_type }
  if previous and can_act(state, previous.run) then
    state:report(previous.id_type == id_type and "second_owner" or "second_owner/id_type",
      "%s started as %s while %s was live", id, instance, previous.instance)
  end
  check_token(state, id, owner, token)
  state.owners[id] = owner
  state:count("starts")
end

function notes.stop(state, _, id, instance)
  if state.owners[id] and state.owners[id].instance == instance then state.owners[id] = nil end
end

---After a lost lease a stop hook may overlap the successor. A graceful move waits for the hook.
function notes.stopping(state, ...)
  if not state.options.is_graceful then notes.stop(state, ...) end
end

local function get_owner(state, id, instance)
  local owner = state.owners[id]
  if owner and owner.instance == instance then return owner end
  state:report("stale_owner", "%s acted as %s, whose owner is %s", instance, id, owner and owner.instance or "none")
end

function notes.act(state, _, id, instance, token)
  local owner = get_owner(state, id, instance)
  if owner then check_token(state, id, owner, token) end
end

---The children of a killed instance may outlive it, but a graceful stop waits for them.
function notes.completed(state, _, id, instance)
  if state.options.is_graceful then get_owner(state, id, instance) end
end

function notes.save_failed(state, _, id, instance, error_message)
  if not state.options.is_graceful then return end
  state:report("save_failed", "the stop hook of %s (%s) could not save: %s", id, instance, error_message)
end

function notes.idle_with_timer(state, _, id, instance)
  state:report("idle_with_timer", "%s (%s) was passivated as idle with a pending timer", id, instance)
end

function notes.stale_ref(state, run, error_message)
  state:report("stale_ref", "on %s, a retained ref does not work: %s", run.name, error_message)
end

function events.exit(state, run)
  for id, owner in pairs(state.options.is_graceful and state.owners or {}) do
    if owner.run == run then
      state:report("stop_hook_skipped", "%s exited before the stop hook of %s finished", run.name, id)
    end
  end
end

return ownership
