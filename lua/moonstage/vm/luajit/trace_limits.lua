-- Sets up LuaJIT's compiler in a VM that runs actors.
local core = require "moonstage.core"
local jit = require "jit"

local trace_limits = {}

-- Equal to LuaJIT's default limit on side traces.
local MAX_CHAIN_LENGTH = 100

---@type table<integer, integer>, table<integer, integer> By trace: its depth in a chain, and its root.
local depths, roots = {}, {}
---@type function? The function in which the trace that is being recorded exceeds MAX_CHAIN_LENGTH.
local function_to_disable

---@param f function
---@return boolean
local function is_dispatcher(f) return debug.getinfo(f, "S").source:find("luajit[/\\]fast_path%.lua$") ~= nil end

---A side trace that exits at its first guard gets its own side trace, and so on. The dispatch loop needs such a chain,
---with one trace for each handler. But LuaJIT 2.1.0-beta3 also compiles guards that always fail,
---as for `table.concat{...}`, and then every call walks a chain that grows to the limit.
---@param event string
---@param trace integer
---@param f function
---@param parent? integer
---@param exit? integer
local function end_long_chains(event, trace, f, _, parent, exit)
  if event == "start" then
    local is_side = parent and exit >= 0
    depths[trace] = is_side and exit == 0 and (depths[parent] or 0) + 1 or 0
    roots[trace] = is_side and roots[parent] or trace
    function_to_disable = depths[trace] >= MAX_CHAIN_LENGTH and not is_dispatcher(f) and f or nil
  elseif event == "stop" and function_to_disable then
    jit.off(function_to_disable)
    jit.flush(roots[trace])
  end
end

---Calling any Lua function completes a pending trace abort: see `finish_trace_abort` in preempt.c.
local function finish_trace_abort() end

function trace_limits.set_up()
  jit.off(finish_trace_abort)
  core.helpers.finish_trace_abort = finish_trace_abort
  local options = require "jit.opt"
  -- One loop dispatches every handler, so it needs far more side traces than a plain program.
  options.start("maxtrace=16000", "maxside=2000", "maxmcode=32768", "sizemcode=256")
  -- The table encoder is long and recursive, and is much faster as part of one trace.
  options.start("callunroll=8", "recunroll=8", "maxrecord=8000", "maxsnap=1000", "loopunroll=60")
  rawget(jit, "attach")(end_long_chains, "trace")
end

return trace_limits
