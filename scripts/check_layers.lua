-- Checks that each source directory depends only on itself and on the layers below it, and that each C module has
-- its own header. Usage: lua5.4 scripts/check_layers.lua [ROOT...]

---The layers of each source tree, lowest first. A layer lists the path prefixes that belong to it.
local LAYERS = {
  ["core/src"] = {
    { "base/" }, { "message/" }, { "platform/" }, { "runtime/" }, { "routing/" }, { "net/" }, { "io/" }, { "cluster/" },
    { "backend/" },
  },
  ["lua/src"] = {
    { "interpreter/" }, { "vm/" }, { "codec/" }, { "actor/" }, { "io/" }, { "cluster/" }, { "lab/" }, { "" },
  },
  ["lua/moonstage"] = {
    { "util/" }, { "vm/" }, { "actor/" }, { "supervision/" }, { "routing/", "pool.lua" },
    { "resilience/", "breaker.lua" }, { "io/", "io.lua" }, { "http/", "http.lua" }, { "cluster/", "cluster.lua" },
    { "etcd/", "etcd.lua" }, { "stream/", "stream.lua" }, { "testing.lua" }, { "lab/", "lab.lua" }, { "cli/" },
  },
}

---The modules that may require the facade, because they provide the whole public API to user code: as the `ms` variable
---of a prompt, or in a lab node's script. The facade never loads them, so they form no cycle with it.
local FACADE_USERS = {
  ["lab/node.lua"] = true, ["cli/commands/shell.lua"] = true, ["cli/lab/session.lua"] = true,
  ["cli/repl/remote_evaluator.lua"] = true,
}

local violations = {}

local function report(format, ...)
  violations[#violations + 1] = format:format(...)
end

local function read_file(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("a")
  file:close()
  return text
end

---Returns the source files under `root`, each with its code without comments and the index of its layer.
local function load_files(root)
  local files = {}
  local listing = assert(io.popen(("find %s -name '*.[ch]' -o -name '*.lua' | sort"):format(root)))
  for path in listing:lines() do
    local file = { path = path, name = path:sub(#root + 2) }
    file.code = read_file(path):gsub(path:find("%.lua$") and "%f[-]%-%-[^\n]*" or "/%*.-%*/", "")
    -- interpreter/NAME/LAYER/x.c is one interpreter's implementation of LAYER/x.h, and belongs to that layer.
    file.module_name = file.name:match("^interpreter/%w+/(.*/.*)") or file.name
    for index, prefixes in ipairs(LAYERS[root]) do
      for _, prefix in ipairs(prefixes) do
        if not file.layer and file.module_name:sub(1, #prefix) == prefix then file.layer = index end
      end
    end
    if file.layer then files[#files + 1], files[file.name] = file, file else report("%s is in no layer", path) end
  end
  assert(listing:close() and files[1], "no source files in " .. root)
  return files
end

local function check_dependency(file, dependency, description)
  if dependency and dependency.layer > file.layer then
    report("%s uses %s, which is in a higher layer", file.path, description or dependency.path)
  end
end

local function check_lua(files)
  for _, file in ipairs(files) do
    for name in file.code:gmatch('require%s*%(?%s*"(moonstage[%w_.]*)"') do
      if name == "moonstage" and not FACADE_USERS[file.name] then report("%s requires the facade", file.path) end
      check_dependency(file, files[name:sub(#"moonstage." + 1):gsub("%.", "/") .. ".lua"])
    end
  end
end

---Returns the files that define each function with external linkage.
local function index_definitions(files)
  local definitions = {}
  for _, file in ipairs(files) do
    for declaration, name in file.code:gmatch("\n([%a%[][^(;{}=]-)%f[%w_](msl?_[%w_]+)%b()%s*{") do
      if file.name:find("%.c$") and not declaration:find("%f[%w]static%f[%W]") then definitions[name] = file end
    end
  end
  return definitions
end

local function check_c(files)
  local definitions = index_definitions(files)
  for _, file in ipairs(files) do
    for header in file.code:gmatch('#include "(.-)"') do check_dependency(file, files[header]) end
    local seen = {}
    for name in file.code:gmatch("%f[%w_]msl?_[%w_]+") do
      local definition = not seen[name] and definitions[name]
      seen[name] = true
      if definition then check_dependency(file, definition, ("%s of %s"):format(name, definition.path)) end
    end
  end
  -- Public functions are declared in core/include. Each interpreter implements the headers of interpreter/.
  for name, file in pairs(definitions) do
    local own_header = file.name:gsub("%.c$", ".h")
    local header = files[own_header]
      or files[file.module_name:gsub("%.c$", ".h"):gsub("^interpreter/%w+/", "interpreter/")]
    if not name:find("^ms_%a") and not (header and header.code:find("%f[%w_]" .. name .. "%(")) then
      report("%s defines %s, which %s does not declare", file.path, name, own_header)
    end
  end
end

for _, root in ipairs(arg[1] and arg or { "core/src", "lua/src", "lua/moonstage" }) do
  (root == "lua/moonstage" and check_lua or check_c)(load_files(root))
end
table.sort(violations)
for _, violation in ipairs(violations) do io.stderr:write(violation, "\n") end
os.exit(#violations == 0)
