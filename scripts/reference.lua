-- Generates docs/reference.md from the annotations in lua/. With --check it only tests whether that page is up to date.
-- Usage, from the project's root: lua5.4 scripts/reference.lua [--check]
local annotations = dofile("scripts/annotations.lua")

local OUTPUT_PATH = "docs/reference.md"

-- Each public module: its name, its variable name in the docs, its guide, and the files and variables that hold its
-- functions. `only` selects the public functions of a table that also has internal ones. A type is listed under the
-- first module that refers to it.
local MODULES = {
  { "moonstage", "ms", "actors", { "moonstage/actor/api", "ms" }, { "moonstage", "ms" } },
  { "moonstage.pool", "pool", "routing", { "moonstage/pool", "pool" } },
  { "moonstage.breaker", "breaker", "resilience", { "moonstage/breaker", "breaker" } },
  { "moonstage.cluster", "ms.cluster", "cluster", { "moonstage/cluster", "cluster" } },
  { "moonstage.stream", "S", "streams", { "moonstage/stream", "S" } },
  { "moonstage.stream.tck", "tck", "streams", { "moonstage/stream/tck", "tck" } },
  {
    "moonstage.io", "net", "io",
    { "moonstage/io/tcp", "tcp" }, { "moonstage/io/files", "files" }, { "moonstage/io/process", "process" },
  },
  { "moonstage.http", "http", "http", { "moonstage/http", "http" } },
  { "moonstage.etcd", "etcd", "etcd", { "moonstage/etcd", "local", only = "etcd" } },
  { "moonstage.cluster.store", "store", "etcd", { "moonstage/cluster/store", "store", only = "coordinator" } },
  { "moonstage.testing", "testing", "testing", { "moonstage/testing", "testing" } },
  { "moonstage.lab", "Lab", "lab", { "moonstage/lab", "lab" } },
}

-- Fields that only the library uses. Several files use them, so the annotations cannot mark them private.
local INTERNAL_FIELDS = {
  ["moonstage.Spec"] = "internal", ["moonstage.Case"] = "tag patterns handler", ["moonstage.Pattern"] = "op [integer]",
  ["moonstage.Blueprint"] = "parts name", ["moonstage.io.Handle"] = "id shared",
  ["moonstage.Lab"] = "session list by_name join joins setup timeout closed_at",
}

local INTRODUCTION = [[
# API reference

The rocks ship these annotations, so an editor with lua-language-server completes and checks the same names. For a rock
installed as the README says, put this in your project's `.luarc.json`, with `5.1` for LuaJIT:

```json
{ "workspace.library": ["~/.luarocks/share/lua/5.4"] }
```

Times are seconds, `?` marks what may be omitted, and *waits* marks a call that [may wait](actors.md#waiting).
Types are shown without their prefix `moonstage.`.

`lua5.4 scripts/reference.lua` writes this page from `lua/`; edit the annotations there.
]]

local types, files = {}, {}
for path in assert(io.popen("find lua -name '*.lua' | LC_ALL=C sort")):lines() do
  files[path:match("^lua/(.*)%.lua$")] = annotations.parse_file(path, types)
end

local lines, queue, is_queued = {}, {}, {}
local function append_line(format, ...) lines[#lines + 1] = format:format(...) end

local function get_anchor(title) return "#" .. title:lower():gsub("[^%w_-]", "") end
local function strip_prefix(text) return (text:gsub("moonstage%.", "")) end
local function escape_cell(text) return (text:gsub("|", "\\|")) end

local function contains_name(names, name) return (" " .. names .. " "):find(" " .. name .. " ", 1, true) ~= nil end

local function is_module(name)
  for _, module in ipairs(MODULES) do
    if module[1] == name then return true end
  end
  return false
end

---Queues the types that `text` refers to for description, and returns links to them.
local function link_types(text)
  local links, seen = {}, {}
  for name in text:gmatch("moonstage%.[%w.]*%w") do
    assert(types[name], "no annotation defines " .. name)
    if not (is_queued[name] or is_module(name)) then is_queued[name], queue[#queue + 1] = true, name end
    local title = is_module(name) and name or strip_prefix(name)
    if not seen[name] then seen[name], links[#links + 1] = true, ("[%s](%s)"):format(title, get_anchor(title)) end
  end
  return table.concat(links, ", ")
end

local function format_signature(entry)
  if entry.type then return ": " .. entry.type end
  return ("(%s)%s"):format(table.concat(entry.parameters, ", "), entry.results and ": " .. entry.results or "")
end

local function write_entry_table(entries, prefix)
  if not entries[1] then return end
  append_line("| Name | Meaning | Types |\n|---|---|---|")
  for _, entry in ipairs(entries) do
    local name, signatures = (entry.method and ":" or prefix) .. entry.name, {}
    for i, signature in ipairs { entry, entry.overload } do
      signatures[i] = ("`%s%s`"):format(name, format_signature(signature))
    end
    local usage = table.concat(signatures, " or ")
    append_line("| %s%s | %s | %s |", escape_cell(strip_prefix(usage)), entry.is_async and " *waits*" or "",
      escape_cell(table.concat(entry.text, " ")), link_types(usage))
  end
  append_line("")
end

local function write_choice_table(choices)
  if not choices[1] then return end
  append_line("| Value | Meaning |\n|---|---|")
  for _, choice in ipairs(choices) do
    local link = link_types(choice.type)
    append_line("| %s | %s |", link ~= "" and link or ("`%s`"):format(escape_cell(choice.type)),
      escape_cell(choice.text))
  end
  append_line("")
end

local function write_type(type)
  append_line("### %s\n", strip_prefix(type.name))
  local text = { table.concat(type.text, " ") }
  if type.parents then text[#text + 1] = ("It includes %s."):format(link_types(type.parents)) end
  if type.type then text[#text + 1] = ("`%s` %s"):format(strip_prefix(type.type), link_types(type.type)) end
  text = table.concat(text, " "):match("^ *(.-) *$")
  if text ~= "" then append_line("%s\n", text) end
  if type.choices then return write_choice_table(type.choices) end
  local entries = {}
  for _, field in ipairs(type.fields) do
    if not contains_name(INTERNAL_FIELDS[type.name] or "", field.name:gsub("%?$", "")) then
      entries[#entries + 1] = field
    end
  end
  for _, member in ipairs(type.members) do entries[#entries + 1] = member end
  write_entry_table(entries, "")
end

local function get_module_entries(module)
  local entries = {}
  for i = 4, #module do
    local source = module[i]
    for _, entry in ipairs(assert(files[source[1]][source[2]], source[1])) do
      if not source.only or contains_name(source.only, entry.name) then entries[#entries + 1] = entry end
    end
  end
  return entries
end

local contents = {}
for i, module in ipairs(MODULES) do contents[i] = ("[%s](%s)"):format(module[1], get_anchor(module[1])) end
append_line("%s\n%s\n", INTRODUCTION, table.concat(contents, " ·\n"))
for _, module in ipairs(MODULES) do
  append_line("## %s\n\n`%s` is `require \"%s\"`. Guide: [%s.md](%s.md).\n",
    module[1], module[2], module[1], module[3], module[3])
  write_entry_table(get_module_entries(module), module[4][2] == "local" and "" or module[2] .. ".")
  while queue[1] do write_type(types[table.remove(queue, 1)]) end
end
local page = table.concat(lines, "\n")

if arg[1] == nil then
  local file = assert(io.open(OUTPUT_PATH, "wb"))
  assert(file:write(page))
  assert(file:close())
elseif arg[1] ~= "--check" then
  io.stderr:write("usage: lua5.4 scripts/reference.lua [--check]\n")
  os.exit(2)
elseif assert(io.open(OUTPUT_PATH, "rb")):read("a") ~= page then
  io.stderr:write(OUTPUT_PATH, " is out of date: run lua5.4 scripts/reference.lua\n")
  os.exit(1)
end
