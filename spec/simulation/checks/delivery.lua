-- Messages are handled at most once and in order. Without faults, each is also handled and completed.
local delivery = { notes = {} }
local notes = delivery.notes

function delivery.initialize(state)
  state.streams, state.stream_list, state.failed_loads = {}, {}, {}
end

---The messages from one sender to one id.
local function get_stream(state, sender, id)
  local key = sender .. " " .. id
  if not state.streams[key] then
    state.streams[key] = {
      sender = sender, id = id, style = (state.options.styles or {})[tonumber(id)] or "plain",
      last_number = 0, handled = {}, completed = {}, rejected = {},
    }
    table.insert(state.stream_list, state.streams[key])
  end
  return state.streams[key]
end

function notes.act(state, _, id, _, _, sender, number)
  if not sender then return end
  local stream = get_stream(state, sender, id)
  if stream.handled[number] then
    state:report("duplicate_message", "%s handled message %d of %s twice", id, number, sender)
  elseif number < stream.last_number then
    state:report("reordered_message", "%s handled message %d of %s after %d", id, number, sender, stream.last_number)
  end
  stream.handled[number], stream.last_number = true, number
  state:count("messages")
end

function notes.completed(state, _, id, _, sender, number, error_message)
  local stream = get_stream(state, sender, id)
  if stream.completed[number] then
    state:report("duplicate_message", "%s completed message %d of %s twice", id, number, sender)
  elseif error_message and state.options.is_graceful then
    state:report("failed_work/" .. stream.style, "%s failed message %d of %s: %s", id, number, sender, error_message)
  end
  stream.completed[number] = true
end

function notes.load_failed(state, _, id)
  state.failed_loads[id] = true
end

---An ask may fail with the cause of a failed load, and a reply cannot reach a node that has left.
function notes.ask_failed(state, run, id, sender, number, error_message, is_load_failure)
  get_stream(state, sender, id).rejected[number] = is_load_failure
  if state.options.is_graceful and not (is_load_failure or run.is_leaving) then
    state:report("failed_ask", "ask %d of %s to %s failed: %s", number, sender, id, error_message)
  end
end

function notes.sent(state, _, sender, counts_by_id)
  for id, count in pairs(counts_by_id) do get_stream(state, sender, id).sent_count = count end
end

---A transfer that a fault interrupts records nothing, so this holds in every scenario.
function notes.transfer(state, run, name, accepted, handled)
  for key, numbers in pairs(accepted) do
    local expected, actual = table.concat(numbers, " "), table.concat(handled[key] or {}, " ")
    if actual ~= expected then
      state:report((#(handled[key] or {}) < #numbers and "lost_message/" or "reordered_message/") .. name,
        "%s sent %s to %s, and %s was handled", run.name, expected, key, actual == "" and "none" or actual)
    end
  end
end

local function check_stream(state, stream)
  local id, sender = stream.id, stream.sender
  for number = 1, stream.sent_count or 0 do
    if not (stream.handled[number] or stream.rejected[number]) then
      state:report("lost_message/" .. (state.failed_loads[id] and "load_failure" or stream.style),
        "message %d of %d from %s to %s was lost", number, stream.sent_count, sender, id)
    elseif stream.handled[number] and stream.style ~= "plain" and not stream.completed[number] then
      state:report("unfinished_work/" .. stream.style, "%s never completed message %d of %s", id, number, sender)
    end
  end
end

function delivery.finish(state)
  for _, stream in ipairs(state.options.is_graceful and state.stream_list or {}) do check_stream(state, stream) end
end

return delivery
