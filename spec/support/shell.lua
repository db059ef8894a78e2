-- Runs shell commands for specs.
local shell = {}

function shell.quote(text)
  return "'" .. text:gsub("'", [['\'']]) .. "'"
end

---@return string output stdout and stderr.
---@return integer code
function shell.try_run(command)
  local pipe = assert(io.popen(("timeout -s KILL 900 sh -ec %s </dev/null 2>&1; echo \" $?\"")
    :format(shell.quote(command))))
  local output, code = pipe:read("*a"):match("^(.*) (%d+)\n$")
  pipe:close()
  return output, tonumber(code)
end

---Returns the output, or raises it if the command fails.
function shell.run(command)
  local output, code = shell.try_run(command)
  if code ~= 0 then error(("%s\nexited with %d:\n%s"):format(command, code, output), 2) end
  return output
end

return shell
