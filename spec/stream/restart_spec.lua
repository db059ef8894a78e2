-- The restart operator: which elements and which state survive a failure.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local random = require "spec.support.random"
local streams = require "spec.support.streams"
local suite = require "spec.support.suite"

local F, identity, collect = S.flow(), streams.identity, streams.collect
local FAST = { backoff = { min = 0.01, max = 0.01 } }

local function fail_at_any(bad_values)
  return function(value)
    if bad_values[value] then error("bad " .. value, 0) end
    return value
  end
end

local function range_without(count, bad_values)
  local values = {}
  for value = 1, count do values[#values + 1] = not bad_values[value] and value or nil end
  return values
end

local function sorted(values)
  table.sort(values)
  return values
end

-- Each makes a flow that emits `f(element)` for each element, in order.
local ORDERED = {
  map = function(f) return F:map(f) end,
  filter = function(f) return F:filter(f) end,
  map_async = function(f) return F:map_async(8, f) end,
  flat_map = function(f) return F:flat_map(function(value) return { f(value) } end) end,
  ["flat_map of sources"] = function(f) return F:flat_map(function(value) return S.from { value }:map(f) end) end,
  ["a throttle's cost"] = function(f)
    return F:throttle(1e6, 1, { cost = function(value) return f(value) and 1 end })
  end,
  ["a buffer on each side"] = function(f) return F:buffer(100):map(f):buffer(100) end,
  ["an async segment"] = function(f) return F:map(f):async() end,
  ["a stage after an async segment"] = function(f) return F:map(identity):async():map(f) end,
  ["a stage between groups"] = function(f) return F:grouped(7):flat_map(identity):map(f):grouped(50)
    :flat_map(identity) end,
  ["a stage after lines"] = function(f)
    return F:grouped(40):map(function(group) return table.concat(group, "\n") .. "\n" end):lines():map(tonumber):map(f)
  end,
  ["a stage before grouped_within"] = function(f) return F:map(f):grouped_within(30, 1):flat_map(identity) end,
  ["a stage after also_to"] = function(f) return F:also_to(S.ignore()):map(f) end,
  ["a branch of a zip"] = function(f)
    local zip = S.zip { with = function(left, right) return left == right and left or -1 end }
    return S.graph { S.inlet, S.broadcast(), { F:map(f), F }, zip, S.outlet }
  end,
  ["a stage before merge"] = function(f) return F:map(f):merge(S.empty()) end,
}

local UNORDERED = {
  balance = function(f) return F:balance(F:map(f), 3) end,
  ["a flow of group_by"] = function(f) return F:group_by(streams.is_even, F:buffer(10):map(f)) end,
  ["the key of group_by"] = function(f) return F:group_by(function(value) return f(value) % 3 end, F) end,
  ["unordered map_async"] = function(f) return F:map_async(8, f, { ordered = false }) end,
}

describe("a restarting flow", function()
  suite.use_fresh_system("virtual")

  local COUNT, BAD_VALUES = 600, { [1] = true, [300] = true, [301] = true, [600] = true }

  for flows, normalize in pairs { [ORDERED] = identity, [UNORDERED] = sorted } do
    for name, make_flow in pairs(flows) do
      it("loses only the elements that fail in " .. name, function()
        local source = S.range(1, COUNT):via(make_flow(fail_at_any(BAD_VALUES)):restart(FAST))
        assert.same(range_without(COUNT, BAD_VALUES), normalize(collect(source)))
        assert.same(range_without(COUNT, BAD_VALUES), normalize(collect(source:throttle(100))))
      end)
    end
  end

  it("loses only the elements that fail in a random composition", function()
    local names = {}
    for name in pairs(ORDERED) do names[#names + 1] = name end
    table.sort(names)
    random.check(25, function(source)
      local flow, all_bad_values = F, {}
      for _ = 1, source:int(2, 4) do
        local bad_value = source:int(1, 200)
        all_bad_values[bad_value] = true
        flow = flow:via(ORDERED[source:pick(names)](fail_at_any { [bad_value] = true }))
        if source:chance(25) then flow = flow:async() end
      end
      local stream = S.range(1, 200):via(flow:restart(FAST))
      assert.same(range_without(200, all_bad_values), collect(source:chance(50) and stream:throttle(50) or stream))
    end)
  end)

  it("skips an element that cannot be sent to another actor", function()
    local unsendable = F:map(function(value) return value % 100 == 1 and coroutine.create(print) or value end)
    local expected = range_without(201, { [1] = true, [101] = true, [201] = true })
    assert.same(expected, collect(S.range(1, 201):via(unsendable:async():restart(FAST))))
    assert.same(expected, collect(S.range(1, 201):via(unsendable:map_async(4, identity):restart(FAST))))
  end)

  for placement, wrap_sink in pairs {
    ["in its actor"] = identity, ["in another actor"] = function(sink) return sink:async() end,
  } do
    it(("restarts a sink %s, which misses only the element that failed"):format(placement), function()
      local collector = ms.spawn(actors.sleeper, 0)
      local sink = wrap_sink(S.foreach(function(value) collector:tell("put", streams.fail_at(150)(value)) end))
      assert.same(actors.range(1, 300), collect(S.range(1, 300):via(F:also_to(sink):restart(FAST))))
      assert.same(range_without(300, { [150] = true }), collector:ask("list"))
    end)
  end

  it("resets the state of scan, also when another operator fails", function()
    local sums = F:scan(0, streams.add)
    assert.same({ 0, 1, 0, 3, 7 }, collect(S.range(1, 4):via(F:map(streams.fail_at(2)):via(sums):restart(FAST))))
    assert.same({ 0, 1, 0, 3, 7 },
      collect(S.range(1, 4):via(F:map_async(1, streams.fail_at(2)):via(sums):restart(FAST))))
  end)

  it("keeps the state of fold when another operator fails", function()
    assert.same({ 8 }, collect(S.range(1, 4):via(F:map(streams.fail_at(2)):fold(0, streams.add):restart(FAST))))
  end)

  it("lets recover inside it see a failure first", function()
    local flow = F:map(streams.fail_at(3)):buffer(5):recover(function(err) return err.error end)
    assert.same({ 1, 2, "bad 3" }, collect(S.range(1, 9):via(flow:restart(FAST))))
  end)

  for name, make_flow in pairs(ORDERED) do
    it("applies its policy once to each failure in " .. name, function()
      local counter, flow = streams.spawn_counter(), make_flow(streams.fail_at(2))
      local err = streams.get_failure(S.range(1, 9):via(flow:restart { backoff = FAST.backoff, retry_if = function()
        counter:tell("add", 1)
        return false
      end }))
      assert.same({ "bad 2", 1 }, { err.error, counter:ask("get") })
      assert.is_nil(err.restart_rejected)
    end)
  end

  it("counts the restarts of all its operators against max_restarts", function()
    local flow = F:map(streams.fail_at(2)):buffer(2):map(streams.fail_at(5)):buffer(2):map(streams.fail_at(90))
    assert.equal("bad 90", streams.get_failure(S.range(1, 99):via(flow:restart { max_restarts = 2 })).error)
    assert.equal(96, #collect(S.range(1, 99):via(flow:restart { max_restarts = 3 })))
  end)

  it("passes on a failure from upstream after the elements before it", function()
    local source = S.range(1, 3):concat(S.failed("broken")):via(F:map(identity):buffer(2):map(identity):restart())
    assert.same({ 1, 2, 3, "broken" }, collect(source:recover(function(err) return err.error end)))
  end)
end)

describe("a restarting source", function()
  suite.use_fresh_system("virtual")

  for name, flow in pairs {
    buffer = F:buffer(100), async = F:async(), throttle = F:throttle(500),
    map_async = F:map_async(8, streams.delay(0.5)),
  } do
    it("emits the elements that its " .. name .. " holds before it restarts", function()
      local source = S.range(1, 99):map(streams.fail_at(51)):via(flow):restart(FAST)
      local expected = actors.range(1, 50)
      expected[51], expected[52] = 1, 2
      assert.same(expected, collect(source:throttle(10):take(52)))
    end)
  end
end)

describe("the log of a restart", function()
  it("reports the number of elements lost", function()
    local result = suite.run_script [[
      local S, streams = require "moonstage.stream", require "spec.support.streams"
      require("moonstage.testing").start { log_level = "warn" }
      local function run(flow) streams.collect(S.range(1, 20):via(flow:restart())) end
      run(S.flow():buffer(9):map(streams.fail_at(5)))
      run(S.flow():map_async(4, function(value) return value > 3 and value or error("too small", 0) end))
      run(S.flow():fold(0, function(sum, value) return sum + streams.fail_at(7)(value) end))]]
    suite.assert_contains("will restart (1 element lost): failed: bad 5", result.stderr)
    suite.assert_contains("will restart (3 elements lost): failed: too small", result.stderr)
    suite.assert_contains("will restart (7 elements lost): failed: bad 7", result.stderr)
  end)
end)

describe("a restarting flow with a segment on another node", function()
  it("loses only the elements that fail there", function()
    local lab, bad_values = labs.new { nodes = 2 }, { [250] = true, [251] = true }
    local flow = F:map(fail_at_any(bad_values)):async { node = "b" }:restart(FAST)
    assert.same(range_without(500, bad_values), lab:on("a", collect, S.range(1, 500):via(flow)))
  end)

  it("starts the segment again after its actor is killed", function()
    local lab = labs.new { nodes = 2 }
    local flow = F:map(function(value)
      if value == 50 then ms.self():kill() end
      return value
    end):async { node = "b", buffer = 4 }:restart(FAST)
    local values = lab:on("a", collect, S.range(1, 100):via(flow))
    assert.equal(100, values[#values])
    assert.is_true(#values >= 100 - 2 * 4 and #values < 100)
  end)
end)
