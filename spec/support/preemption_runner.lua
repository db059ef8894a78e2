-- Runs the programs of preemption_cases.lua, each on a VM of its own, and prints for each its
-- group, its name and whether its two actors interleaved. Preemption must be forced.
local cases = require "spec.support.preemption_cases"
local ms = require "moonstage"

-- The marks are in the registry, where they do not count as module-level state.
local SPIN = [[
  return function()
    local marks, actor = debug.getregistry(), ms.self()
    marks.last_actor = actor
    for _ = 1, 3000 do end
    if marks.last_actor ~= actor then marks.interleaved = true end
  end]]
local PRELUDE = "if jit then jit.off(true, true) end; local ms = require 'moonstage'; "
local IMPORTS = PRELUDE .. "local spin, lib = require 'spin', package.loaded.LIB; "

local function run_case(case)
  local function define_module(name, source)
    package.preload[name] = assert(load(source, "=" .. name, "t", _G))
    return require(name)
  end
  local function expand(source) return (source:gsub("LIB", case.prefix .. "lib")) end
  define_module("spin", PRELUDE .. SPIN)
  for _, name in ipairs { "lib", "main" } do
    local source = case[name] and IMPORTS .. "local M = {}\n" .. case[name] .. "\nreturn M"
    if source then define_module(case.prefix .. name, expand(source)) end
  end
  local handler = expand(("%s local main = require '%smain'; return function() %s end")
    :format(IMPORTS, case.prefix, case.handler or "main.run()"))
  local futures = {}
  local function behaviour() return { run = assert(load(handler, "=script", "t", _G))() } end
  local first, second = ms.spawn { behaviour, near = ms.self() }, ms.spawn { behaviour, near = ms.self() }
  futures[1], futures[2] = first:ask_async("run"), second:ask_async("run")
  ms.await_all(futures, 120)
  return debug.getregistry().interleaved or false
end

local count = 0
for group, programs in pairs(cases) do
  for name, case in pairs(programs) do
    count = count + 1
    case.prefix = ("case%d_"):format(count)
    local runner = ms.spawn { function() return { run = run_case } end, isolated = true }
    local ok, interleaved = pcall(runner.ask_within, runner, 120, "run", case)
    print(group, name, ok and interleaved or not ok and tostring(interleaved):gsub("%s", " "))
    runner:stop()
  end
end
