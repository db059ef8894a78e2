-- Finds code that keeps a value in another module between calls, as in `buffer.reset()`,
-- `buffer.add(x)`, `buffer.get()`. Each call is atomic by itself, but the sequence must be too.
-- The nodes are those of effects.lua.
local call_sequences = {}

local next = next

---What a function accesses directly. The keys of `reads` and `writes` are objects and ids of upvalues.
---@class moonstage.AccessNode
---@field owner function
---@field reads table<any, true>
---@field writes table<any, true>
---@field callees table<moonstage.AccessNode, true> Only foreign ones.
---@field has_skipped_call? boolean The analysis did not follow one of its calls.

---Returns what `entry` and the functions that it calls read and write.
---@param entry moonstage.AccessNode
---@return table<any, true> reads
---@return table<any, true> writes
---@return boolean has_skipped_call
local function collect_accesses(entry)
  local reads, writes, visited, pending = {}, {}, { [entry] = true }, { entry }
  local has_skipped_call = false
  for _, node in ipairs(pending) do
    has_skipped_call = has_skipped_call or node.has_skipped_call == true
    for object in next, node.reads do reads[object] = true end
    for object in next, node.writes do writes[object] = true end
    for callee in next, node.callees do
      if not visited[callee] then visited[callee], pending[#pending + 1] = true, callee end
    end
  end
  return reads, writes, has_skipped_call
end

---How the analysed code calls a foreign function. Both are set if its calls differ.
---@alias moonstage.CallUsage { uses_result: boolean?, discards_result: boolean? }

---Returns an entry that writes what the caller or another entry observes. Two entries that both write
---an object are independent if neither's result is used, as in a logger, or if both are, as with a cache.
---@param entries table<moonstage.AccessNode, moonstage.CallUsage>
---@param caller_reads table<any, true>
---@return moonstage.AccessNode? writer
function call_sequences.find_observed_writer(entries, caller_reads)
  -- `consumers` maps an object to the entry that updates it and returns a result, or to true for several.
  local writes_by_entry, has_pure_reader, consumers = {}, {}, {}
  for entry, usage in next, entries do
    local reads, writes, has_skipped_call = collect_accesses(entry)
    writes_by_entry[entry] = writes
    for object in next, reads do
      if not (writes[object] or has_skipped_call) then
        has_pure_reader[object] = true
      elseif usage.uses_result then
        consumers[object] = consumers[object] and true or entry
      end
    end
  end
  for entry, writes in next, writes_by_entry do
    for object in next, writes do
      local is_consumed = entries[entry].discards_result and (consumers[object] or entry) ~= entry
      if is_consumed or has_pure_reader[object] or caller_reads[object] then return entry end
    end
  end
end

return call_sequences
