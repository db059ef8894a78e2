-- Formats plain data as canonical text, to compare the results of different processes.
local math_type = rawget(math, "type")

local function dump(value)
  if type(value) == "string" then return (("%q"):format(value):gsub("\n", "n")) end
  if type(value) == "number" then
    if math_type and math_type(value) == "integer" then return tostring(value) end
    return ("%.17g%s"):format(value, math_type and "f" or "")
  end
  if type(value) ~= "table" then return tostring(value) end
  local fields = {}
  for key, field in next, value do fields[#fields + 1] = dump(key) .. "=" .. dump(field) end
  table.sort(fields)
  return "{" .. table.concat(fields, ",") .. "}"
end

return dump
