-- Collects the input of a stage into batches for another actor, within a limit of elements and of
-- bytes.
--
-- Sizes are estimates, and small elements are only sampled. A stage with a batcher must define
-- `flush`. The segment calls it before the actor waits, because a user's function may wait
-- indefinitely.
local batcher = {}

local ceil, min = math.ceil, math.min

local SLOT_BYTES, MAX_SAMPLED_FIELDS, MAX_DEPTH = 16, 12, 3
-- The stride is prime, so that sampling does not keep missing the large elements of a periodic
-- pattern.
local MAX_SAMPLED_BYTES, SAMPLE_STRIDE = 1024, 61
-- The assumed size before the first sample, which makes the first batch a single element.
local UNKNOWN_BYTES = 2 ^ 53

---@param value any
---@param depth integer
---@return number
local function estimate_bytes(value, depth)
  if type(value) == "string" then return SLOT_BYTES + #value end
  if type(value) ~= "table" or depth == MAX_DEPTH then return SLOT_BYTES end
  local bytes, field_count = 0, 0
  for _, field in next, value do
    bytes, field_count = bytes + estimate_bytes(field, depth + 1), field_count + 1
    if field_count == MAX_SAMPLED_FIELDS then return bytes * math.max(1, #value / field_count) end
  end
  return SLOT_BYTES + bytes
end

---@class moonstage.stream.Batcher
---@field allow fun(count: number, bytes: number) Sets the limits from now on. The last element may exceed `bytes`.
---@field take fun(): any[]?, number Returns the batch, if any, and its size. The next batch reuses the table.
---@field is_empty fun(): boolean

---@param stage moonstage.stream.Stage
---@return moonstage.stream.Batcher
function batcher.new(stage)
  local input, segment = stage.inputs[1], stage.segment
  -- Every batch uses the same table, because growing a new one would cost more than sending it.
  local batch, batch_count, previous_count = {}, 0, 0
  local capacity, byte_capacity = 0, 0
  local bytes, sampled_count, next_sample, element_bytes = 0, 0, 1, UNKNOWN_BYTES
  segment.has_batchers = true

  local function sample_size(element, count)
    if count == 1 then
      segment.pending_flushes[stage.id] = stage
      stage:wake_with_priority()
    end
    element_bytes = estimate_bytes(element, 0)
    bytes, sampled_count = bytes + element_bytes * (count - sampled_count), count
    next_sample = count + (element_bytes < MAX_SAMPLED_BYTES and SAMPLE_STRIDE or 1)
    capacity = min(capacity, count + ceil((byte_capacity - bytes) / element_bytes))
  end

  function input.consume(element)
    local count = batch_count + 1
    batch_count = count
    batch[count] = element
    if count == next_sample then sample_size(element, count) end
    input.demand = capacity - count
  end

  local function allow(count, max_bytes)
    capacity, byte_capacity = min(count, ceil(max_bytes / element_bytes)), max_bytes
    input:request_up_to(capacity - batch_count)
  end

  local function take()
    local count = batch_count
    if count == 0 then return nil, 0 end
    local total = bytes + element_bytes * (count - sampled_count)
    for i = count + 1, previous_count do batch[i] = nil end
    batch_count, previous_count, capacity, byte_capacity = 0, count, capacity - count, byte_capacity - total
    bytes, sampled_count, next_sample, segment.pending_flushes[stage.id] = 0, 0, 1, nil
    return batch, total
  end

  return { allow = allow, take = take, is_empty = function() return batch_count == 0 end }
end

return batcher
