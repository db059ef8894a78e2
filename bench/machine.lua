-- Information about this machine and process, from Linux's /proc.
local shell = require "bench.shell"

local machine = {}

---@param path string
---@param name string
---@return string?
local function read_field(path, name)
  local file = assert(io.open(path))
  local text = file:read("*a")
  file:close()
  return ("\n" .. text):match("\n" .. name .. "%s*:%s*([^\n]*)")
end

---@param path string
---@param name string
---@return number
local function read_bytes(path, name)
  return 1024 * tonumber(assert(read_field(path, name), name):match("%d+"))
end

---@return number
function machine.get_resident_bytes()
  return read_bytes("/proc/self/status", "VmRSS")
end

---@return number
function machine.get_available_bytes()
  return read_bytes("/proc/meminfo", "MemAvailable")
end

---@return string
function machine.describe()
  return ("%s, %s cores, %.0f GB, %s"):format(
    read_field("/proc/cpuinfo", "model name") or "unknown processor",
    shell.read_output { "nproc" },
    read_bytes("/proc/meminfo", "MemTotal") / 2 ^ 30,
    shell.read_output { "uname", "-sm" }
  )
end

return machine
