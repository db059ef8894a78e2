-- Tab completion. It inspects tables and their `__index` tables, and never calls user code.
local KEYWORDS = require "moonstage.cli.keywords"
local ms = require "moonstage.actor.api"
local style = require "moonstage.cli.render.style"

local completion = {}

local MAX_INDEX_DEPTH, MAX_LISTED_MATCHES = 10, 120

---@param value any
---@return table<string, any> fields The own and inherited fields whose keys are identifiers.
local function get_fields(value)
  local fields = {}
  for _ = 1, MAX_INDEX_DEPTH do
    for key, field in next, type(value) == "table" and value or {} do
      if type(key) == "string" and fields[key] == nil and key:find("^[%a_][%w_]*$") then fields[key] = field end
    end
    local meta = value ~= nil and debug.getmetatable(value)
    value = meta and rawget(meta, "__index")
    if type(value) ~= "table" then break end
  end
  return fields
end

---Returns the identifiers that are valid at the end of `line`, without filtering by the partly typed one.
---@param variables moonstage.Scope
---@param line string
---@return string[]
function completion.get_candidates(variables, line)
  local path, separator = line:match("([%a_][%w_.]*)([.:])[%w_]*$")
  local fields = get_fields(variables.globals)
  for name, cell in pairs(variables.cells) do fields[name] = cell() end
  if line:find("[)}]:[%w_]*$") then
    fields = get_fields(ms.self()) -- The type of a call's result is unknown; assume a ref.
  elseif path and not path:find("%.$") then
    for segment in path:gmatch("[^.]+") do fields = get_fields(fields[segment]) end
  else
    for keyword in pairs(KEYWORDS) do fields[keyword] = true end
  end
  local names = {}
  for name, value in pairs(fields) do
    if not name:find("^__") and (separator ~= ":" or type(value) == "function") then names[#names + 1] = name end
  end
  return names
end

---Completes `prefix` as far as its matches among `names` agree.
---@param prefix string
---@param names string[] Already escaped for display. May contain duplicates.
---@param width integer
---@return string insertion
---@return string? listing The matches, if there are several and nothing can be inserted.
function completion.match_prefix(prefix, names, width)
  local matches, seen, max_length = {}, {}, 0
  for _, name in ipairs(names) do
    if name:sub(1, #prefix) == prefix and not seen[name] then
      matches[#matches + 1], seen[name], max_length = name, true, math.max(max_length, #name)
    end
  end
  if #matches == 0 then return "" end
  table.sort(matches)
  local first, last, common_length = matches[1], matches[#matches], #prefix
  while common_length < #first and first:byte(common_length + 1) == last:byte(common_length + 1) do
    common_length = common_length + 1
  end
  if common_length > #prefix or #matches == 1 then return first:sub(#prefix + 1, common_length) end
  local column_count, rows = math.max(1, math.floor(width / (max_length + 2))), {}
  for i = 1, math.min(#matches, MAX_LISTED_MATCHES) do
    if (i - 1) % column_count == 0 then rows[#rows + 1] = {} end
    table.insert(rows[#rows], matches[i])
  end
  local omitted_note = #matches > MAX_LISTED_MATCHES and ("... %d more\n"):format(#matches - MAX_LISTED_MATCHES) or ""
  return "", table.concat(style.align_columns(rows), "\n") .. "\n" .. omitted_note
end

return completion
