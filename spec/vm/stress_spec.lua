-- Generated multi-module programs must print the same in actors, with preemption and garbage collection forced at high
-- frequency, as in plain Lua. MOONSTAGE_SEED replays a failure; MOONSTAGE_STRESS_PROGRAMS sets the number of programs.
local generator = require "spec.stress.generator"
local process = require "spec.support.process"
local random = require "spec.support.random"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

local PROGRAM_COUNT = tonumber(os.getenv("MOONSTAGE_STRESS_PROGRAMS") or "") or (process.sanitized and 3 or 10)

local function force_preemption(instruction_count)
  return { environment = { MOONSTAGE_PREEMPT_INSTRUCTIONS = instruction_count }, seconds = 120 }
end

local function write_program(files)
  local directory = shell.run("mktemp -d"):match("[^\n]+")
  for name, text in pairs(files) do
    local file = assert(io.open(directory .. "/" .. name, "w"))
    file:write(text)
    file:close()
  end
  return directory
end

local function run_program(directory, prelude, options)
  local source = ("package.path = %q .. package.path\n%s\ndofile(%q)")
    :format(directory .. "/?.lua;", prelude, directory .. "/main.lua")
  local result = process.run(source, options)
  if result.code ~= 0 then error(("%s exited with %d: %s"):format(directory, result.code, result.stderr), 0) end
  local lines = {}
  for line in result.stdout:gmatch("[^\n]+") do lines[#lines + 1] = line end
  return lines
end

---Lines are long, so a failure shows only the text around the first difference.
local function assert_same_line(expected, actual, location)
  if expected == actual then return end
  local column = 1
  while expected:byte(column) == actual:byte(column) do column = column + 1 end
  local first, last = math.max(1, column - 40), column + 80
  assert.equal(expected:sub(first, last), actual:sub(first, last), ("output of %s, column %d"):format(location, column))
end

describe("under forced preemption", function()
  it("a short handler is interrupted for its neighbour", function()
    local result = suite.finish(suite.start([[
      local function behaviour(name)
        if actors.is_luajit then jit.off(true, true) end
        return { run = function() print(name) for _ = 1, 5000 do end print(name) end }
      end
      local first = ms.spawn(behaviour, "first")
      local second = ms.spawn { behaviour, "second", near = first }
      ms.spawn { function() first:tell("run") second:tell("run") end, near = first }]], force_preemption(200)))
    assert.is_true(result.stdout:find("^first\nsecond\n") ~= nil or result.stdout:find("^second\nfirst\n") ~= nil)
  end)

  for _, setting in ipairs(generator.COLLECTOR_SETTINGS) do
    it("the collector runs often after " .. setting, function()
      local result = suite.finish(suite.start(([[
        print(actors.run_in_actor(function()
          %s
          local cycle_count, garbage = 0, {}
          local function count_cycle()
            cycle_count = cycle_count + 1
            if newproxy then getmetatable(newproxy(true)).__gc = count_cycle
            else setmetatable({}, { __gc = count_cycle }) end
          end
          count_cycle()
          for index = 1, 20000 do garbage[1] = { index } end
          return cycle_count
        end))]]):format(setting), force_preemption(2000)))
      assert.is_true(tonumber(result.stdout) >= 10, result.stdout)
    end)
  end

  it("generated programs print what they print in plain Lua", function()
    random.check(PROGRAM_COUNT, function(source)
      local directory = write_program(generator.generate_program(source))
      local expected = run_program(directory, 'package.loaded.moonstage = require "spec.stress.sequential"')
      local actual = run_program(directory, "", force_preemption(source:int(300, 2000)))
      assert.is_true(#expected > 0)
      for index = 1, math.max(#expected, #actual) do
        assert_same_line(expected[index] or "", actual[index] or "", ("%s/main.lua, line %d"):format(directory, index))
      end
      shell.run("rm -r " .. shell.quote(directory))
    end)
  end)
end)
