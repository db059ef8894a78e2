-- Runs a script in a child process. MOONSTAGE_LUA is the interpreter's command line.
local quote = require("spec.support.shell").quote

local process = {}

---Whether the module is built with a sanitizer, which makes memory figures meaningless.
process.sanitized = os.getenv("MOONSTAGE_SANITIZED") == "1"

---faketime preloads a library, which conflicts with a sanitizer's runtime.
process.can_fake_time = not process.sanitized

---ThreadSanitizer defers a signal until its thread calls the C library, so it cannot interrupt a pure Lua loop.
process.can_interrupt = os.getenv("MOONSTAGE_SANITIZER") ~= "tsan"

local function get_interpreter()
  local first = -1
  while arg[first - 1] do first = first - 1 end
  return os.getenv("MOONSTAGE_LUA") or quote(arg[first])
end

process.get_interpreter = get_interpreter

local function create_temporary_file(content)
  local path = os.tmpname()
  local file = assert(io.open(path, "wb"))
  file:write(content)
  file:close()
  return path
end

local function read_and_remove(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  os.remove(path)
  return content
end

local Child = {}
Child.__index = Child

---Reads the child's output up to the line `expected`, which the child must flush.
function Child:await(expected)
  for line in self.pipe:lines() do
    self.seen[#self.seen + 1] = line .. "\n"
    if line == expected then return end
  end
  error(("the child ended without printing %q: %s"):format(expected, self:finish().stderr), 2)
end

---@param name string Such as "INT".
function Child:signal(name)
  os.execute(("kill -s %s %d"):format(name, self.pid))
end

---Waits for the child to exit. The code is 128 + n after signal n, so it is 137 after a timeout.
---@return { stdout: string, stderr: string, code: integer }
function Child:finish()
  local stdout = table.concat(self.seen) .. self.pipe:read("*a")
  self.pipe:close()
  os.remove(self.script)
  os.remove(self.input)
  return { stdout = stdout, stderr = read_and_remove(self.errors), code = tonumber(read_and_remove(self.status)) }
end

---With `prompt`, the source is typed at the interactive prompt instead of run as a file.
---@param source string
---@param options? { seconds?: number, prompt?: boolean, home?: string, environment?: table<string, any> }
function process.start(source, options)
  options = options or {}
  local child = setmetatable({
    script = create_temporary_file(source), input = create_temporary_file(options.prompt and source or ""),
    errors = create_temporary_file(""), status = create_temporary_file(""), seen = {},
  }, Child)
  local path, cpath = quote(package.path), quote(package.cpath)
  local run = ("echo $$; exec env --default-signal=PIPE %s %s"):format(get_interpreter(),
    options.prompt and "-i" or quote(child.script))
  local exports = ""
  for name, value in pairs(options.environment or {}) do
    exports = exports .. ("export %s=%s;"):format(name, quote(tostring(value)))
  end
  child.pipe = assert(io.popen(table.concat({
    ("export LUA_PATH=%s LUA_PATH_5_4=%s LUA_CPATH=%s LUA_CPATH_5_4=%s;"):format(path, path, cpath, cpath),
    options.home and ("export HOME=%s;"):format(quote(options.home)) or "",
    exports,
    ("timeout -s KILL %g sh -c %s"):format(options.seconds or (process.sanitized and 90 or 20), quote(run)),
    ("<%s 2>%s; echo $? >%s"):format(quote(child.input), quote(child.errors), quote(child.status)),
  }, " ")))
  child.pid = assert(tonumber(child.pipe:read("*l")))
  return child
end

function process.run(source, options)
  return process.start(source, options):finish()
end

return process
