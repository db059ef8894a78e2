-- The file to which every process of a soak test appends, with one write per record, so that it survives a kill and
-- is in causal order. A kill can truncate a write, so a record starts with a newline and ends with a dot.
local event_log = {}

local PATH = assert(os.getenv("MOONSTAGE_SOAK_LOG"), "run this through scripts/soak")
event_log.PATH = PATH

local output = assert(io.open(PATH, "ab"))
output:setvbuf("no")

---@param ... string|integer The record's fields. Only the last one may contain spaces.
function event_log.write(...)
  assert(output:write("\n" .. table.concat({ ... }, " ") .. " ."))
end

function event_log.report_violation(format, ...)
  event_log.write("violation", (format:format(...):gsub("%c", " ")))
end

---Returns a function that calls `handle(kind, fields)` for each record that is new since its last call.
function event_log.create_reader(handle)
  local input, tail = assert(io.open(PATH, "rb")), ""
  return function()
    local text = tail .. input:read("*a")
    tail = ""
    for line, after in text:gmatch("\n([^\n]*)()") do
      local kind, fields = line:match("^(%a+) (.*) %.$")
      if kind then handle(kind, fields) elseif after > #text then tail = "\n" .. line end
    end
  end
end

return event_log
