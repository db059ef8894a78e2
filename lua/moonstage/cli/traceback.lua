-- Formats errors from user code, with a traceback that omits moonstage's own frames.
local values = require "moonstage.cli.render.values"

local traceback = {}

---The chunk name of a prompt's entries, whose frames are omitted too.
traceback.ENTRY_CHUNK_NAME = "=input"

local LIBRARY_SOURCE = debug.getinfo(1, "S").source:gsub("/cli/traceback%.lua$", "")
local MAX_SHOWN_FRAMES, MAX_STACK_LEVEL = 12, 200

---@param frame debuginfo
---@return boolean
local function is_user_frame(frame)
  return frame.currentline > 0 and frame.source ~= traceback.ENTRY_CHUNK_NAME
    and frame.source ~= LIBRARY_SOURCE .. ".lua" and frame.source:sub(1, #LIBRARY_SOURCE + 1) ~= LIBRARY_SOURCE .. "/"
end

---A message handler for `xpcall`. Returns the error as text, followed by the stack frames in the user's files.
---@param err any
---@return string
function traceback.format_error(err)
  local is_printable, message = pcall(tostring, err)
  if type(err) == "table" and not getmetatable(err) then message = values.format({ err, n = 1 }, {}) or message end
  local lines = { is_printable and message or "an error that cannot be printed" }
  for level = 2, MAX_STACK_LEVEL do
    local frame = debug.getinfo(level, "Sln")
    if not frame or #lines > MAX_SHOWN_FRAMES then break end
    if is_user_frame(frame) then
      local location = ("%s:%d"):format(frame.short_src, frame.currentline)
      lines[#lines + 1] = ("  at %s%s"):format(location, frame.name and " in " .. frame.name or "")
      if #lines == 2 and frame.what == "main" and lines[1]:find(location, 1, true) then lines[2] = nil end
    end
  end
  -- On LuaJIT a tail call removes the entry's frame, so the error is attributed to scope.lua, which called the entry.
  return (table.concat(lines, "\n"):gsub("^input:1: ", ""):gsub("^[^\n]-cli/repl/scope%.lua:%d+: ", ""))
end

return traceback
