-- The 38 distinct required scenarios of the Reactive Streams TCK 1.0.4, with the numbers of their
-- rules.
local ms = require "moonstage.actor.api"
local probes = require "moonstage.stream.tck.probes"

local raise_violation = probes.raise_violation

-- The maximum demand. LuaJIT has no 64-bit integers, so there it is the nearest float.
local MAX_DEMAND = rawget(math, "maxinteger") or (2 ^ 63)
local HALF_MAX_DEMAND = rawget(math, "maxinteger") and 0x3fffffffffffffff or 2 ^ 62
local HUGE_STREAM_LENGTH = 2 ^ 31 - 1
local INJECTED_ERROR = "a failure injected by the TCK"

---@class moonstage.tck.Definition
---@field rule? string
---@field title string
---@field check function
---@field elements? integer The stream length that it needs.
---@field needs? string The option without which it does not apply.

---@type table<"publisher"|"subscriber"|"processor", moonstage.tck.Definition[]>
local scenarios = { publisher = {}, subscriber = {}, processor = {} }

---@param call_name string
---@param f function
---@param ... any
local function assert_raises(call_name, f, ...)
  if pcall(f, ...) then raise_violation("%s did not raise", call_name) end
end

-- Publishers

---@async
---@param options table
---@param publisher moonstage.Publisher
---@param hooks? table
---@return moonstage.tck.Downstream
local function subscribe(options, publisher, hooks)
  local downstream, subscriber = probes.new_subscriber(options, hooks)
  publisher:subscribe(subscriber)
  downstream:expect_subscription()
  return downstream
end

---@param rule? string
---@param title string
---@param elements integer
---@param check fun(downstream: moonstage.tck.Downstream, options: table)
---@param hooks? table
local function define_publisher_scenario(rule, title, elements, check, hooks)
  local function run(options)
    check(subscribe(options, options.create(math.floor(math.min(elements, options.max_elements))), hooks), options)
  end
  table.insert(scenarios.publisher, { rule = rule, title = title, elements = math.min(elements, 20), check = run })
end

---@param list moonstage.tck.Definition[]
---@param rule? string
---@param title string
---@param check function
---@param needs? string
local function define_scenario(list, rule, title, check, needs)
  list[#list + 1] = { rule = rule, title = title, check = check, needs = needs }
end

define_scenario(scenarios.publisher, nil, "max_elements is 0 or more", function(options)
  if options.max_elements < 0 then raise_violation("max_elements is %g", options.max_elements) end
end)

define_scenario(scenarios.publisher, nil, "depth is 1 or more", function(options)
  if options.depth < 1 then raise_violation("depth is %g", options.depth) end
end)

for _, count in ipairs { 1, 3 } do
  define_publisher_scenario(nil, ("a stream of %d has exactly that many"):format(count), count, function(downstream)
    for _ = 1, count do
      downstream:request(1)
      downstream:expect("on_next")
    end
    downstream:request(1)
    downstream:expect("on_complete")
  end)
end

define_publisher_scenario("1.1", "it emits no more than was requested", 5, function(downstream)
  downstream:expect_silence()
  downstream:request(1)
  downstream:expect("on_next")
  downstream:expect_silence()
  downstream:request(1)
  downstream:request(2)
  downstream:expect_elements(3)
  downstream:expect_silence()
end)

define_publisher_scenario("1.2", "it may end with demand unmet", 3, function(downstream)
  downstream:request(10)
  downstream:expect_elements(3)
  downstream:expect("on_complete")
end)

define_publisher_scenario("1.5", "it signals a successful end", 3, function(downstream)
  for _ = 1, 3 do
    downstream:request(1)
    downstream:expect("on_next")
  end
  downstream:request(1)
  downstream:expect("on_complete")
  downstream:expect_silence()
end)

define_publisher_scenario("1.7", "nothing follows completion", 1, function(downstream)
  downstream:request(10)
  downstream:expect("on_next")
  downstream:expect("on_complete")
  downstream:request(10)
  downstream:expect_silence()
end)

define_scenario(scenarios.publisher, "1.9", "subscribing nil raises", function(options)
  local publisher = options.create(0)
  assert_raises("subscribe(nil)", publisher.subscribe, publisher, nil)
end)

define_publisher_scenario("1.9", "on_subscribe comes first, and once", 0, function(downstream, options)
  local signal = downstream:take(options.quiet)
  if signal and signal ~= "on_complete" then raise_violation("an empty stream signalled %s", signal) end
  downstream:expect_silence()
end)

define_scenario(scenarios.publisher, "1.9", "a failed publisher signals on_subscribe and then the error",
  function(options)
  local downstream = subscribe(options, options.failed())
  downstream:expect("on_error")
  downstream:expect_silence()
end, "failed")

define_publisher_scenario("3.2", "request may be called within on_subscribe and on_next", 6, function(downstream)
  downstream:expect_elements(6)
  downstream:expect("on_complete")
end, {
  on_subscribe = function(subscription)
    for _ = 1, 3 do subscription:request(1) end
  end,
  on_next = function(subscription) subscription:request(1) end,
})

define_publisher_scenario("3.3", "request and on_next do not recurse without bound", 20, function(downstream)
  downstream:request(1)
  downstream:expect_elements(20)
  downstream:expect("on_complete")
end, { on_next = function(subscription) subscription:request(1) end })

define_publisher_scenario("3.6", "request after cancel does nothing", 3, function(downstream)
  downstream:cancel()
  for _ = 1, 3 do downstream:request(1) end
  downstream:expect_silence()
end)

define_publisher_scenario("3.7", "cancel after cancel does nothing", 1, function(downstream)
  for _ = 1, 3 do downstream:cancel() end
  downstream:expect_silence()
end)

define_publisher_scenario("3.9", "requesting 0 signals an error", 10, function(downstream)
  downstream:request(0)
  downstream:expect("on_error")
end)

define_publisher_scenario("3.9", "requesting a negative number signals an error", 10, function(downstream)
  downstream:request(-math.random(2 ^ 30))
  downstream:expect("on_error")
end)

define_publisher_scenario("3.12", "signals cease after cancel", 20, function(downstream)
  downstream:request(10)
  downstream:request(5)
  downstream:expect("on_next")
  downstream:cancel()
  downstream:expect_to_cease(14)
end)

define_publisher_scenario("3.13", "it releases the subscriber after cancel", 3, function(downstream, options)
  local inspector = ms.spawn { probes.inspector_behaviour, downstream.tag, near = downstream.host }
  downstream:request(1)
  downstream:expect("on_next")
  downstream:cancel()
  downstream.subscription = nil
  local deadline = ms.now() + options.timeout
  repeat
    ms.sleep(options.quiet)
    if not inspector:ask("is_held") then return end
  until ms.now() > deadline
  raise_violation("the subscriber is still referenced")
end)

define_publisher_scenario("3.17", "the maximum demand can be requested", 3, function(downstream)
  downstream:request(MAX_DEMAND)
  downstream:expect_elements(3)
  downstream:expect("on_complete")
end)

define_publisher_scenario("3.17", "requests can add up to the maximum demand", 3, function(downstream)
  for _, count in ipairs { HALF_MAX_DEMAND, HALF_MAX_DEMAND, 1 } do downstream:request(count) end
  downstream:expect_elements(3)
  downstream:expect("on_complete")
end)

define_publisher_scenario("3.17", "demand above the maximum does not overflow", HUGE_STREAM_LENGTH, function(downstream)
  downstream:request(1)
  downstream:expect_elements(11)
  downstream:expect_to_cease(HUGE_STREAM_LENGTH)
end, {
  on_next = function(subscription, count)
    if count <= 10 then subscription:request(MAX_DEMAND - 1) else subscription:cancel() end
  end,
})

-- Subscribers

---A subscriber under test. With `observed`, `downstream` sees the signals that it receives, and
---requests and cancels for it.
---@class moonstage.tck.Subject
---@field subscriber moonstage.Subscriber
---@field upstream moonstage.tck.Upstream
---@field downstream? moonstage.tck.Downstream
---@field future? moonstage.Future
---@field options table
local Subject = {}
Subject.__index = Subject

---@async
---@param options table
---@return moonstage.tck.Subject
local function start_subject(options)
  local subject, observer = setmetatable({ options = options }, Subject), nil
  if options.observed then subject.downstream, observer = probes.new_subscriber(options) end
  subject.subscriber, subject.future = options.create(observer)
  subject.upstream = probes.new_publisher(options, subject.subscriber)
  if subject.downstream then subject.downstream:expect_subscription() end
  return subject
end

---@async
---@param count integer
function Subject:cause_demand(count)
  if self.downstream then self.downstream:request(count) end
  self.upstream:expect_demand()
end

---@async
---@param downstream? moonstage.tck.Downstream
---@param sent any
function Subject:expect_element(downstream, sent)
  local actual = downstream and downstream:expect("on_next")
  if downstream and self.options.identity and type(sent) ~= "table" and actual ~= sent then
    raise_violation("the subscriber received %s, but forwarded %s", tostring(sent), tostring(actual))
  end
end

---@async
function Subject:send_and_expect()
  self:expect_element(self.downstream, self.upstream:send())
end

---@async
---@param err? string
function Subject:finish(err)
  self.upstream:finish(err)
  if self.downstream then self.downstream:expect(err and "on_error" or "on_complete") end
  if not self.future then return end
  local ok, outcome = pcall(self.future.await, self.future, self.options.timeout)
  if err and (ok or not tostring(outcome):find(err, 1, true)) or not err and not ok then
    raise_violation("the subscriber's future ended with %s", ok and "a result" or tostring(outcome))
  end
end

---@param rule? string
---@param title string
---@param check fun(subject: moonstage.tck.Subject, options: table)
---@param needs? string
local function define_subscriber_scenario(rule, title, check, needs)
  define_scenario(scenarios.subscriber, rule, title, function(options) check(start_subject(options), options) end,
    needs)
end

define_subscriber_scenario(nil, "it requests, takes elements and cancels", function(subject)
  subject:cause_demand(2)
  subject:send_and_expect()
  subject:send_and_expect()
  subject.downstream:cancel()
  subject.upstream:expect_cancel()
end, "observed")

define_subscriber_scenario("2.1", "it requests, and then takes elements", function(subject)
  subject:cause_demand(1)
  subject:send_and_expect()
end)

for _, signal in ipairs { "on_complete", "on_error" } do
  define_subscriber_scenario("2.3", signal .. " does not call the subscription", function(subject)
    subject:finish(signal == "on_error" and INJECTED_ERROR or nil)
    subject.upstream:expect_to_cease(0)
  end)
end

define_subscriber_scenario("2.5", "it cancels a second subscription", function(subject, options)
  local second = probes.new_publisher(options, subject.subscriber)
  second:expect("cancel")
  second:expect_silence()
end)

define_subscriber_scenario("2.8", "it tolerates requested elements after cancel", function(subject)
  subject:cause_demand(1)
  subject.downstream:cancel()
  subject.upstream:send()
  subject.downstream:expect_to_cease(1)
end, "observed")

for _, case in ipairs { { "2.9", "completion" }, { "2.10", "an error", INJECTED_ERROR } } do
  define_subscriber_scenario(case[1], ("it accepts %s after a request"):format(case[2]), function(subject)
    subject:cause_demand(1)
    subject:finish(case[3])
  end)
  define_subscriber_scenario(case[1], ("it accepts %s before any request"):format(case[2]), function(subject)
    subject:finish(case[3])
  end)
end

for _, method in ipairs { "on_subscribe", "on_next", "on_error" } do
  define_subscriber_scenario("2.13", method .. "(nil) raises", function(subject)
    assert_raises(method .. "(nil)", subject.subscriber[method], subject.subscriber, nil)
  end)
end

define_subscriber_scenario("3.8", "its requests add up", function(subject)
  subject.downstream:request(1)
  subject:cause_demand(1)
  subject:send_and_expect()
  subject:send_and_expect()
  subject.downstream:expect_silence()
  subject.downstream:request(1)
  subject.downstream:expect_silence()
end, "observed")

-- Processors with several subscribers

---@async
---@param subject moonstage.tck.Subject
---@return moonstage.tck.Downstream
local function add_second_subscriber(subject)
  local downstream = subscribe(subject.options, subject.subscriber --[[@as moonstage.Processor]])
  downstream:request(1)
  downstream:expect_silence()
  return downstream
end

define_scenario(scenarios.processor, "1.4", "every subscriber gets the error", function(options)
  local subject = start_subject(options)
  local second = add_second_subscriber(subject)
  subject:cause_demand(1)
  local element = subject.upstream:send()
  subject:expect_element(subject.downstream, element)
  subject:expect_element(second, element)
  subject:finish(INJECTED_ERROR)
  local err = second:expect("on_error")
  if not tostring(err):find(INJECTED_ERROR, 1, true) then
    raise_violation("the processor forwarded a different error: %s", tostring(err))
  end
end, "multicast")

define_scenario(scenarios.processor, nil, "earlier demand reaches upstream", function(options)
  local subject = start_subject(options)
  subject:cause_demand(20)
  subject:send_and_expect()
  subject:send_and_expect()
  local second = add_second_subscriber(subject)
  local element = subject.upstream:send()
  subject:expect_element(subject.downstream, element)
  subject:expect_element(second, element)
  second:request(1)
  subject.upstream:expect_demand()
  subject:finish()
  second:expect("on_complete")
end, "multicast")

return scenarios
