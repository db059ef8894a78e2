-- Formats a lab session as a Lua script that replays it. The script is a stored format: its header, its field names
-- and its call of `require("moonstage.cli.lab").replay` must stay readable by later versions.
local saved_session = {}

---An entry, or a `reload` command together with the topology source that it read.
---@alias moonstage.LabStep string|{ reload: string }

---Everything that is needed to start or replay a session.
---@class moonstage.LabConfig
---@field nodes? integer
---@field topology? string The source of the topology file.
---@field file? string The name of the topology file.
---@field seed? integer
---@field real? boolean
---@field patience? number The failure timeout.
---@field log_level? string
---@field steps? moonstage.LabStep[] Replaces the topology's steps.

---The first line, which distinguishes a saved session from a topology file.
saved_session.HEADER = "-- A session of `moonstage lab`."

---@param source string
---@return string literal A long string if that avoids escaping newlines or quotes, and a quoted string otherwise.
local function format_literal(source)
  if source:find("[%z\r]") or not source:find('[\n"\\]') then return ("%q"):format(source) end
  local level = ""
  while (source .. "]"):find("]" .. level .. "]", 1, true) do level = level .. "=" end
  return ("[%s[%s%s]%s]"):format(level, source:find("\n") and "\n" or "", source, level)
end

---@param config moonstage.LabConfig
---@return string script
function saved_session.format(config)
  local lines = {
    saved_session.HEADER, "-- `moonstage run` replays it. `moonstage lab` replays it and then opens the prompt.",
    'return require("moonstage.cli.lab").replay {',
  }
  for _, field in ipairs { "nodes", "seed", "real", "patience", "log_level", "file", "topology" } do
    local value = config[field]
    if value then
      local literal = type(value) == "number" and ("%.17g"):format(value) or value == true and "true"
        or format_literal(value)
      lines[#lines + 1] = ("  %s = %s,"):format(field, literal)
    end
  end
  lines[#lines + 1] = "  steps = {"
  for _, step in ipairs(config.steps) do
    lines[#lines + 1] = type(step) == "string" and ("    %s,"):format(format_literal(step))
      or ("    { reload = %s },"):format(format_literal(step.reload))
  end
  return table.concat(lines, "\n") .. "\n  },\n}\n"
end

return saved_session
