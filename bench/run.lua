-- Runs one workload: lua bench/run.lua WORKLOAD N
-- Prints "WORKLOAD VALUE UNIT", as the Erlang peer does, or exits with 1 if the workload's check fails.
local root = (arg[0]:match("^(.*)[/\\]") or ".") .. "/.."
local build = _VERSION == "Lua 5.1" and "bench-luajit" or "bench-lua5.4"
-- The build of scripts/bench comes last, so that LUA_PATH and LUA_CPATH can choose another.
package.path = ("%s/?.lua;%s;%s/lua/?.lua"):format(root, package.path, root)
package.cpath = ("%s;%s/build/%s/?.so"):format(package.cpath, root, build)

local catalog = require "bench.catalog"

---@param status integer
---@param message string
local function exit_with_error(status, message)
  io.stderr:write(message, "\n")
  os.exit(status)
end

local workload, n = catalog.find(arg[1]), tonumber((arg[2] or ""):match("^[1-9]%d*$") or "")
if not (workload and n) then
  return exit_with_error(2, "usage: lua bench/run.lua WORKLOAD N\nworkloads: " .. catalog.list_names())
elseif workload.topic == "native" then
  return exit_with_error(2, workload.name .. " is in bench/native.c; run it with scripts/bench " .. workload.name)
elseif workload.needs_preemption and _VERSION == "Lua 5.1" then
  return exit_with_error(2, workload.name .. " needs Lua 5.4: a compiled loop cannot be preempted")
end

local ms = require "moonstage"
ms.configure { log_level = "off" }
local run = require("bench.workloads." .. workload.topic)[workload.name]

---@param size integer
local function driver(size)
  ms.parent():tell("result", run(size))
end

---@param size integer
---@return number
local function run_in_actor(size)
  ms.watch(ms.spawn(driver, size))
  local _, reason = ms.receive("terminated")
  if reason ~= "normal" then error(reason, 0) end
  return (ms.receive("result"))
end

local ok, value = pcall(workload.on_script and run or run_in_actor, n)
if not ok then return exit_with_error(1, ("%s failed: %s"):format(workload.name, tostring(value))) end
print((value >= 100 and "%s %.0f %s" or "%s %.3f %s"):format(workload.name, value, workload.unit))
