-- Compares random pipelines, with random async boundaries and random demand, against the same
-- operations on lists.
local S = require "moonstage.stream"
local actors = require "spec.support.actors"
local ms = require "moonstage"
local random = require "spec.support.random"
local streams = require "spec.support.streams"
local testing = require "moonstage.testing"

local F, identity, add = S.flow(), streams.identity, streams.add

local function flat_map(list, f)
  local result = {}
  for i, x in ipairs(list) do
    for _, y in ipairs(f(x, i)) do result[#result + 1] = y end
  end
  return result
end

local function with_identity_model(make_flow)
  return function(n) return make_flow(n), identity end
end

-- Each function returns a flow and its model: the equivalent function on a list.
local OPERATORS = {
  function(n)
    return F:map(function(x) return x + n end),
      function(list) return flat_map(list, function(x) return { x + n } end) end
  end,
  function(n)
    local function predicate(x) return x % (n + 1) > 0 end
    return F:filter(predicate),
      function(list) return flat_map(list, function(x) return { predicate(x) and x or nil } end) end
  end,
  function(n)
    return F:take(n * n),
      function(list) return flat_map(list, function(x, i) return { i <= n * n and x or nil } end) end
  end,
  function(n)
    return F:drop(n), function(list) return flat_map(list, function(x, i) return { i > n and x or nil } end) end
  end,
  function(n)
    local function repeated(x) return actors.range(x, x + x % 3 - 1) end
    return F:flat_map(n % 2 == 0 and repeated or function(x) return S.from(repeated(x)) end),
      function(list) return flat_map(list, repeated) end
  end,
  function(n)
    return F:concat(S.range(1, n):async()), function(list) return flat_map({ list, actors.range(1, n) }, identity) end
  end,
  function()
    return F:zip(S.range(1, math.huge), add),
      function(list) return flat_map(list, function(x, i) return { x + i } end) end
  end,
  with_identity_model(function(n) return F:buffer(n) end),
  with_identity_model(function(n) return F:grouped(n):flat_map(identity) end),
  with_identity_model(function(n) return F:grouped_within(n, 0.01):flat_map(identity) end),
  with_identity_model(function(n) return F:throttle(n * 100) end),
  with_identity_model(function(n) return F:map_async(n, function(x) return streams.delay(x % 3 / 100)(x) end) end),
  with_identity_model(function(n) return F:map(function(x) return x % (n + 9) == 0 and streams.delay(0.1)(x)
    or x end) end),
  with_identity_model(function(n) return F:group_by(function() return 1 end, F:buffer(n):async()) end),
  with_identity_model(function(n) return F:buffer(n):restart { max_restarts = 0 } end),
  with_identity_model(function() return F:recover(error) end),
  with_identity_model(function() return F:merge(S.empty():async()) end),
  with_identity_model(function() return F:also_to(S.ignore():async()) end),
  with_identity_model(function() return F:map(function(x) return x .. "\n" end):lines():map(tonumber) end),
  with_identity_model(function(n)
    return S.graph { S.inlet, S.broadcast(), { F:async(), F:buffer(n) }, S.zip { with = identity }, S.outlet }
  end),
}

local function build_pipeline(generator, source, list)
  for _ = 1, generator:int(1, 7) do
    local flow, model = generator:pick(OPERATORS)(generator:int(1, 12))
    source, list = source:via(generator:chance(15) and flow:async() or flow), model(list)
    if generator:chance(20) then
      source = source:async { buffer = generator:chance(50) and generator:int(1, 9) or nil }
    end
  end
  return source, list
end

---Reads `source` with random demand. Raises if an element exceeds the demand, or if the stream
---stalls.
local function read_elements(generator, source)
  local actual, demand = {}, 0
  source:subscribe(ms.self())
  local subscription = ms.receive("on_subscribe")
  while true do
    if demand == 0 then
      ms.sleep(generator:pick { 0, 0, 0.5 })
      assert(not ms.receive("on_next", 0), "an element came unrequested")
      demand = generator:int(1, generator:pick { 2, 50, 5000 })
      subscription:request(demand)
    end
    local signal, value = ms.receive(nil, 1000)
    if signal ~= "on_next" then return actual, assert(signal, "the stream stalled"), value end
    actual[#actual + 1], demand = value, demand - 1
  end
end

describe("any pipeline", function()
  setup(function() testing.start { threads = 2 } end)
  teardown(testing.stop)

  local function assert_ended()
    testing.advance(1)
    assert.same({}, ms.children())
  end

  it("emits what its operators would return on a list, and then ends", function()
    random.check(100, function(generator)
      local count = generator:int(0, generator:pick { 3, 40, 400 })
      local source, expected = build_pipeline(generator, S.range(1, count), actors.range(1, count))
      assert.same({ expected, "on_complete" }, { read_elements(generator, source) })
      assert_ended()
    end)
  end)

  it("fails with its source, unless a take has cancelled the source first", function()
    random.check(100, function(generator)
      local count = generator:int(0, 60)
      local failing = S.range(1, math.huge):map(streams.fail_at(count + 1))
      local source, expected = build_pipeline(generator, failing, actors.range(1, count))
      local actual, signal, err = read_elements(generator, source)
      assert.same({ actors.unpack(expected, 1, #actual) }, actual)
      if signal == "on_complete" then
        assert.same(expected, actual)
        assert.is_truthy(source:mermaid():find("take"))
      else
        assert.equal("bad " .. count + 1, err.error)
      end
      assert_ended()
    end)
  end)
end)
