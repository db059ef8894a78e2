-- Running other programs.
local shell = {}

---@param arguments string[]
---@return string command With each word quoted.
function shell.quote_command(arguments)
  local quoted = {}
  for i, word in ipairs(arguments) do quoted[i] = "'" .. word:gsub("'", [['\'']]) .. "'" end
  return table.concat(quoted, " ")
end

---@param arguments string[]
---@return string? output Trimmed; nil if the program failed, which only Lua 5.4 can tell.
function shell.read_output(arguments)
  local pipe = assert(io.popen(shell.quote_command(arguments)))
  local output = pipe:read("*a")
  if pipe:close() then return output:match("^%s*(.-)%s*$") end
end

return shell
