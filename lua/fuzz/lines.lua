-- Returns the check that lines.c runs: each line reader, given the input in chunks, must agree with `split_lines`.
-- An input is one byte for the line limit, one separator byte, and the chunks between separators.
local S = require "moonstage.stream"
local ms = require "moonstage"
local net = require "moonstage.io"

require("moonstage.testing").start()
local server = net.listen(0)

---Returns the lines, followed by how the input ends: "end" or "limit".
---@param text string
---@param limit integer
---@return string[]
local function split_lines(text, limit)
  local lines = {}
  for line in text:gsub("^\239\187\191", ""):gsub("\r\n", "\n"):gsub("[^\n]$", "%0\n"):gmatch("([^\n]*)\n") do
    if #line > limit then
      lines[#lines + 1] = "limit"
      return lines
    end
    lines[#lines + 1] = line
  end
  lines[#lines + 1] = "end"
  return lines
end

---Returns a connection on which each chunk arrives separately.
---@param chunks string[]
---@return moonstage.io.Connection
local function open_connection(chunks)
  ms.spawn(function(connection)
    for _, chunk in ipairs(chunks) do
      if not pcall(connection.write, connection, chunk) then return end
      ms.sleep(0.001)
    end
  end, net.connect(server.address))
  return server:accept()
end

---@type table<string, fun(pieces: string[], limit: integer): string[]>
local readers = {}

function readers.read_line(chunks, limit)
  local connection, lines = open_connection(chunks), {}
  repeat
    local ok, line = pcall(connection.read_line, connection, nil, limit)
    lines[#lines + 1] = ok and (line or "end") or line --[[@as any]].code
  until not (ok and line)
  connection:close()
  return lines
end

function readers.deliver(chunks, limit)
  local connection, lines = open_connection(chunks), {}
  connection:deliver { by = "line", limit = limit, window = #chunks % 4 + 1 }
  repeat
    local tag, value = ms.receive()
    lines[#lines + 1] = tag == "data" and value or value and value.code or "end"
  until tag ~= "data"
  connection:close()
  return lines
end

function readers.operator(chunks, limit)
  return S.from(chunks):lines { limit = limit }:concat(S.from { "end" })
    :recover(function(err) return err.code end):run(S.to_list()):await()
end

return function(input)
  local limit, chunks, position = input:byte(1) + 1, {}, 3
  while position <= #input + 1 do
    local separator_index = input:find(input:sub(2, 2), position, true) or #input + 1
    chunks[#chunks + 1], position = input:sub(position, separator_index - 1), separator_index + 1
  end
  local expected = table.concat(split_lines(table.concat(chunks), limit), "\n")
  for name, read in pairs(readers) do
    local actual = table.concat(read(chunks, limit), "\n")
    if actual ~= expected then error(("%s returned %q instead of %q"):format(name, actual, expected)) end
  end
end
