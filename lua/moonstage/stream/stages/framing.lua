-- The `lines` operator, which splits a stream of strings into lines.
local Connection = require "moonstage.stream.runtime.connection"
local errors = require "moonstage.util.errors"

local framing = {}

local byte, find, sub = string.byte, string.find, string.sub

local CARRIAGE_RETURN, BYTE_ORDER_MARK = 13, "\239\187\191"

---@param stage moonstage.stream.Stage
---@param limit integer The maximum line length in bytes.
---@return moonstage.stream.Turn
function framing.lines(stage, limit)
  local input, out = stage.inputs[1], stage.outputs[1]
  -- A line that spans chunks is kept in pieces, so that each byte is copied and searched once.
  local chunk, position, pieces, bytes, is_first = "", 1, {}, 0, true

  function stage.holds_elements() return position <= #chunk end

  local function raise_too_long()
    error(errors.new("limit", ("a line is longer than %d bytes"):format(limit)), 0)
  end
  local function join_pieces(last_piece)
    pieces[#pieces + 1] = last_piece
    local line = table.concat(pieces)
    if is_first and sub(line, 1, #BYTE_ORDER_MARK) == BYTE_ORDER_MARK then line = sub(line, #BYTE_ORDER_MARK + 1) end
    pieces, bytes, is_first = {}, 0, false
    return line
  end
  local function buffer_remainder()
    pieces[#pieces + 1], bytes, position = sub(chunk, position), bytes + #chunk - position + 1, #chunk + 1
    -- Neither the "\r" of a "\r\n" nor a byte order mark counts towards the limit.
    if bytes - 1 - (is_first and #BYTE_ORDER_MARK or 0) > limit then raise_too_long() end
  end
  local function take_chunk()
    chunk, position = input:take(), 1
    if type(chunk) ~= "string" then error(("lines: an element must be a string, got a %s"):format(type(chunk)), 0) end
  end

  return function()
    for _ = 1, stage.burst do
      local line_end = out.demand > 0 and find(chunk, "\n", position, true)
      if line_end then
        local line = sub(chunk, position, line_end - 1)
        position = line_end + 1
        if bytes > 0 or is_first then line = join_pieces(line) end
        if byte(line, -1) == CARRIAGE_RETURN then line = sub(line, 1, -2) end
        if #line > limit then raise_too_long() end
        out.push(line)
      elseif position <= #chunk and out.demand > 0 then
        buffer_remainder()
      elseif position <= #chunk then
        return
      elseif input:size() > 0 then
        take_chunk()
      elseif not input:is_exhausted() then
        return input:request_up_to(math.min(out.demand, Connection.SMALL_PREFETCH))
      elseif bytes == 0 then
        return stage:stop()
      elseif out.demand > 0 then
        local line = join_pieces("")
        if #line > limit then raise_too_long() end
        if line ~= "" then out.push(line) end
      else
        return
      end
    end
    return true
  end
end

return framing
