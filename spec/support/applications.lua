-- Runs the programs under examples/, and lets specs require their modules.
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local applications = {}

if not package.path:find("examples/?.lua", 1, true) then package.path = package.path .. ";examples/?.lua" end

---@param file string A path relative to examples/.
---@param arguments? string[]
---@param home? string
function applications.start(file, arguments, home)
  local fields = { ("[0] = %q"):format("examples/" .. file) }
  for i, word in ipairs(arguments or {}) do fields[i + 1] = ("%q"):format(tostring(word)) end
  local source = ("for i, word in pairs { %s } do arg[i] = word end dofile(arg[0])"):format(table.concat(fields, ", "))
  return process.start(source, { seconds = 90, home = home })
end

---Runs an application until it exits, and checks its exit code.
---@return string stdout
---@return string stderr
function applications.run(name, arguments, code)
  local result = suite.finish(applications.start(name .. "/main.lua", arguments), code)
  return result.stdout, result.stderr
end

---Checks that the patterns match, in order.
function applications.assert_output(output, patterns)
  local from = 1
  for _, pattern in ipairs(patterns) do
    local _, last = output:find(pattern, from)
    assert(last, ("expected\n  %s\nafter byte %d of\n%s"):format(pattern, from, output))
    from = last + 1
  end
end

local files = {}

---Removes the files that `applications.create_file` has created.
function applications.remove_files()
  while files[1] do os.remove(table.remove(files)) end
end

---@param content? string If nil, only a path is reserved.
---@param suffix? string
---@return string path
function applications.create_file(content, suffix)
  local reserved = os.tmpname()
  files[#files + 1], files[#files + 2] = reserved, reserved .. (suffix or ".txt")
  if not content then return files[#files] end
  local file = assert(io.open(files[#files], "wb"))
  file:write(content)
  file:close()
  return files[#files]
end

return applications
