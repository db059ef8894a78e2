-- Parses the subset of LuaCATS annotations that scripts/reference.lua needs. Type expressions are kept as strings.
local annotations = {}

---A function or a field.
---@class Entry
---@field name string
---@field text string[]
---@field type? string A field's type.
---@field parameters? string[]
---@field results? string
---@field method? boolean
---@field is_async? boolean
---@field overload? Entry An alternative signature.
---@field self_type? string The type of its `self`, where that is generic.

---Splits `text` into the type and the description that follows it.
local function split_type(text)
  local depth = 0
  for index, char in text:gmatch("()(.)") do
    if char:find("[(<{[]") then depth = depth + 1 end
    if char:find("[)>}%]]") then depth = depth - 1 end
    local before = text:sub(1, index - 1)
    if char == " " and depth == 0 and not (before:find("[:|,]$") or before:find("async$")) then
      return before, text:sub(index + 1)
    end
  end
  return text, ""
end

local function add_text(entry, text, subject)
  if text ~= "" then entry.text[#entry.text + 1] = subject and ("`%s`: %s"):format(subject, text) or text end
end

---Sets an entry's type. A function type is parsed into parameters and results.
local function set_type(entry, type)
  local parameters, results = type:gsub("^async ", ""):match("^fun(%b())(.*)")
  if not parameters then
    entry.type = type
    return
  end
  parameters = parameters:sub(2, -2)
  entry.is_async, entry.method = type:find("^async") ~= nil, parameters:find("^self:") ~= nil
  entry.parameters, entry.results = { (parameters:gsub("^self: [%w.]+,? ?", "")) }, results:match("^: (.*)")
end

-- The handler of each annotation tag.
local TAGS = {}

function TAGS.type(entry, rest) set_type(entry, rest:match("^(%w+), %w+$") or rest) end
function TAGS.overload(entry, rest)
  entry.overload = {}
  set_type(entry.overload, rest)
end
function TAGS.async(entry) entry.is_async = true end
function TAGS.package(entry) entry.is_hidden = true end
TAGS.private, TAGS.protected = TAGS.package, TAGS.package

function TAGS.param(entry, rest)
  local name, tail = rest:match("^(%S+) (.*)")
  local type, text = split_type(tail)
  entry.parameters = entry.parameters or {}
  if name == "self" then entry.self_type = type else table.insert(entry.parameters, name .. ": " .. type) end
  add_text(entry, text, (name:gsub("%?$", "")))
end

TAGS["return"] = function(entry, rest)
  local type, text = split_type(rest)
  local name, tail = text:match("^([%l.][%w_.]*) ?(.*)")
  if type == entry.self_type then type = "self" end
  entry.results = (entry.results and entry.results .. ", " or "") .. (name == "..." and type .. "..." or type)
  text = tail or text:gsub("^# ?", "")
  if text ~= "" then add_text(entry, "Result: " .. text) end
end

function TAGS.class(entry, rest, types)
  local name, tail = rest:gsub("^%(%a+%) ", ""):match("^([%w._]+)(.*)")
  local class = types[name] or { name = name, text = {}, fields = {}, members = {} }
  class.parents = class.parents or tail:match("^: (.*)")
  if not class.text[1] then class.text = entry.text end
  types[name], entry.class = class, class
end

function TAGS.field(entry, rest)
  if rest:find("^private ") or rest:find("^package ") or rest:find("^protected ") then return end
  local name, tail = rest:match("^(%S+) (.*)")
  local type, text = split_type(tail)
  table.insert(entry.class.fields, { name = name, type = type, text = { text } })
end

function TAGS.alias(entry, rest, types)
  local name, type = rest:match("^(%S+) ?(.*)")
  entry.alias = { name = name, type = type ~= "" and type or nil, text = entry.text, choices = {} }
  types[name] = entry.alias
end

local function parse_comment_line(entry, line, types)
  local tag, rest = line:match("^@(%a+) ?(.*)")
  if tag then
    if TAGS[tag] then TAGS[tag](entry, rest, types) end
  elseif line:find("^|") and entry.alias then
    local type, text = split_type((line:gsub("^| *", "")))
    table.insert(entry.alias.choices, { type = type, text = (text:gsub("^# *", "")) })
  else
    add_text(entry, line)
  end
end

---Returns the table variable to which `line` adds members, and the names of those members.
local function parse_definition(line, entry)
  local owner, separator, name = line:match("^function ([%w_]+)([.:])([%w_]+)")
  if owner then
    entry.method = separator == ":" or line:find("%(self[,)]") ~= nil
    entry.parameters = entry.parameters or {}
    return owner, { name }
  end
  name = entry.parameters and line:match("^local function ([%w_]+)")
  if name then return "local", { name } end
  local targets, names = line:match("^([%w_., ]+) = ") or "", {}
  for each_owner, each in targets:gmatch("([%w_]+)%.([%w_]+)") do owner, names[#names + 1] = each_owner, each end
  return (entry.type or entry.parameters) and owner, names
end

---@param path string
---@param types table<string, table> Receives the file's classes and aliases.
---@return table<string, Entry[]> members The members of each table, by variable name. "local" has the local functions.
function annotations.parse_file(path, types)
  local members, entry = {}, { text = {} }
  for line in io.lines(path) do
    if line:find("^%-%-%-") then
      parse_comment_line(entry, line:sub(4), types)
    else
      local variable = entry.class and line:match("^local ([%w_]+)")
      if variable then members[variable] = entry.class.members end
      local owner, names = parse_definition(line, entry)
      for _, name in ipairs(owner and not entry.is_hidden and names or {}) do
        members[owner] = members[owner] or {}
        if not name:find("^_") then table.insert(members[owner], setmetatable({ name = name }, { __index = entry })) end
      end
      entry = { text = {} }
    end
  end
  return members
end

return annotations
