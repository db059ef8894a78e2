local actors = require "spec.support.actors"
local invalid_arguments = require "spec.support.invalid_arguments"
local ms = require "moonstage"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"
local targets = require "spec.support.targets"
local testing = require "moonstage.testing"
local web = require "spec.support.web"

local NEVER_RETURNS = "moonstage.vm.wait"

describe("wrong types, NaN, huge and negative numbers and dead refs", function()
  local list, missed = targets.list()
  local server = web()
  local scratch, fixture_count = nil, 0

  setup(function() scratch = shell.run("mktemp -d"):match("[^\n]+") end)
  teardown(function() shell.run("rm -r " .. shell.quote(scratch)) end)
  after_each(testing.stop)

  local function create_fixture(setting)
    testing.start { threads = 1, clock = setting.clock }
    if setting.prepare then setting.prepare() end
    local dead = ms.spawn(actors.echo)
    ms.watch(dead)
    dead:kill()
    ms.receive("terminated")
    fixture_count = fixture_count + 1
    local path, url = scratch .. "/" .. fixture_count, server.plain .. "/bytes?size=3"
    return { live = ms.spawn(actors.echo), dead = dead, path = path, url = url }
  end

  ---A call may legitimately wait forever. Its actor is then killed, and another one resumes the run.
  ---@return table<string, boolean> waiting The labels of those calls.
  local function check_in_actors(target, add_finding)
    local fixture, skip, waiting = create_fixture(target.setting), {}, {}
    while true do
      local checker_actor, last = ms.spawn(invalid_arguments.checker_actor, target, fixture, skip), nil
      for event, text, finding in function() return ms.receive("report", 10) end do
        if event == "done" then return waiting end
        if event == "start" then skip[text], last = true, text end
        if event == "again" then skip[text] = nil end
        if event == "finding" then add_finding("in an actor, " .. text, finding) end
      end
      ms.watch(checker_actor)
      checker_actor:kill()
      local _, reason = ms.receive("terminated", 60)
      assert(last and not waiting[last] and reason and not reason.code, tostring(reason))
      skip[last], waiting[last] = true, true
    end
  end

  ---@return string The unclear errors, one per line.
  local function check_calls(target)
    local findings, seen, phase = {}, {}, ""
    local function add_finding(label, finding)
      if not seen[finding] then findings[#findings + 1] = label .. ": " .. finding end
      seen[finding] = true
    end
    local function report(event, text, finding)
      if event == "finding" then add_finding(phase .. text, finding) end
    end
    local waiting = target.setting.in_script_only and {} or check_in_actors(target, add_finding)
    local fixture = create_fixture(target.setting)
    local checker = invalid_arguments.create_checker(target, fixture, waiting, report)
    checker:check_calls(3)

    ms.shutdown(1)
    phase, fixture.has_shut_down = "after shutdown, ", true
    checker:check_calls(2)
    return table.concat(findings, "\n")
  end

  it("are passed to every function and method that the reference lists, and to no internal one", function()
    local names = {}
    for _, target in ipairs(list) do names[target.name] = true end
    assert.same({}, missed)
    assert.is_true(names["moonstage.log.info"] and names["moonstage.etcd"] and names["Subscription:request"])
    assert.is_nil(names["moonstage.pool.fixed"])
  end)

  it("expose a function that does not check its arguments", function()
    local function unchecked(_, options) return options.size + 1 end
    suite.assert_contains("attempt to", check_calls { name = "unchecked", setting = {}, f = unchecked })
  end)

  for _, target in ipairs(list) do
    local name, tag = target.name .. (target.setting.suffix or ""), next(target.setting) and " #slow" or ""
    if target.name ~= NEVER_RETURNS then
      it(("get clear errors from %s, also after shutdown%s"):format(name, tag), function()
        local findings = check_calls(target)
        assert(findings == "", findings)
      end)
    end
  end
end)
