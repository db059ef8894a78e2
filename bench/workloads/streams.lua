-- Streams: the cost of fusion and of a boundary, and the memory of an endless source before a slow sink.
local S = require "moonstage.stream"
local machine = require "bench.machine"
local measure = require "bench.measure"
local ms = require "moonstage"

---@type table<string, function>
local workloads = {}

local function double(x) return x * 2 end
local function is_kept(x) return x % 3 ~= 0 end
local function add(a, b) return a + b end

local function plain_loop(n)
  local sum = 0
  for i = 1, n do
    local x = double(i)
    if is_kept(x) then sum = add(sum, x) end
  end
  return sum
end

local function run_fused(n)
  return S.range(1, n):map(double):filter(is_kept):run(S.fold(0, add)):await()
end

---Loads the library in every VM that the measured run may get.
local function warm_up(run)
  for _ = 1, 2 * #ms.stats().vms do run(10) end
end

function workloads.stream_fused(n)
  local expected, actual
  warm_up(run_fused)
  local plain = measure.seconds(function() expected = plain_loop(n) end)
  local streamed = measure.seconds(function() actual = run_fused(n) end)
  measure.check("the sum", expected, actual)
  return streamed / plain
end

local function run_async(n)
  measure.check("the sum", measure.sum_to(n), S.range(1, n):async():run(S.fold(0, add)):await())
end

function workloads.stream_async(n)
  warm_up(run_async)
  return measure.rate(n, function() run_async(n) end)
end

local LINE = ("x"):rep(1000)

---@return moonstage.Source
function workloads.endless_lines()
  return S.range(1, math.huge):map(function(i) return i .. LINE .. "\n" end)
end

---Takes `n` lines at no more than 50,000 a second, and calls `sample` after a tenth of them and after the last.
---@param lines moonstage.Source
---@param n integer
---@param sample fun(): number Bytes.
---@return number megabytes The growth between the two.
function workloads.growth(lines, n, sample)
  local early, late = math.ceil(n / 10), n
  local state = lines:take(n):run(S.fold({ count = 0 }, function(state, line)
    state.count = state.count + 1
    measure.check("a line's number", state.count, tonumber(line:match("^%d+")))
    if state.count % 50 == 0 then ms.sleep(0.001) end
    if state.count == early then state.early = sample() end
    if state.count == late then state.late = sample() end
    return state
  end)):await()
  return (state.late - state.early) / 2 ^ 20
end

function workloads.stream_flat(n)
  return workloads.growth(workloads.endless_lines():async(), n, machine.get_resident_bytes)
end

function workloads.stream_flat_tcp(n)
  local server = require("moonstage.io").listen("127.0.0.1:0")
  workloads.endless_lines():run(S.to_tcp(server.address))
  return workloads.growth(S.tcp(server:accept()):lines(), n, machine.get_resident_bytes)
end

-- Both nodes are processes of their own. The figure is the sum of their growths.
function workloads.stream_flat_nodes(n)
  local lab = require("moonstage.lab").new { nodes = 2, real = true, timeout = 600, sample = false }
  local lines, gauge = lab:on("a", function()
    return workloads.endless_lines():to_ref(), ms.spawn(function() return { read = machine.get_resident_bytes } end)
  end)
  local growth = lab:on("b", workloads.growth, lines, n, function()
    return machine.get_resident_bytes() + gauge:ask("read")
  end)
  lab:close()
  return growth
end

function workloads.stream_nodes(n)
  local lab = require("moonstage.lab").new { nodes = 2, real = true, timeout = 600, sample = false }
  local numbers = lab:on("a", function() return (S.range(1, n):to_ref()) end)
  local rate = lab:on("b", measure.rate, n, function()
    measure.check("the sum", measure.sum_to(n), numbers:run(S.fold(0, add)):await())
  end)
  lab:close()
  return rate
end

return workloads
