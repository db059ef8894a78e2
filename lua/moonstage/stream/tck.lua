-- Checks publishers, subscribers and processors against the rules of Reactive Streams.
local check = require "moonstage.util.check"
local dsl = require "moonstage.stream.dsl.parts"
local failure = require "moonstage.stream.runtime.failure"
local ms = require "moonstage.actor.api"
local probes = require "moonstage.stream.tck.probes"
local scenarios = require "moonstage.stream.tck.scenarios"
local schema = require "moonstage.util.options"

local tck = {}

---The options of `tck.publisher`, `tck.subscriber` and `tck.processor`.
---@class moonstage.tck.Options
---@field create function Returns the object under test. It runs in the scenario's own actor.
---@field failed? fun(): moonstage.Publisher Returns a publisher that has already failed.
---@field max_elements? number The length of the longest stream that `create` can return.
---@field depth? integer The maximum nesting depth of on_next within request; 1 by default.
---@field element? fun(index: integer): any Returns the elements to send to a subscriber; the index by default.
---@field observed? boolean `create(observer)` returns a subscriber that forwards every signal to `observer`.
---@field identity? boolean False if the object emits one element for each that it receives, but a different one.
---@field multicast? boolean The processor accepts several subscribers.
---@field timeout? number The time to wait for an expected signal; 3 s by default.
---@field quiet? number The time to check that no signal arrives; 0.1 s by default.

---One test of the TCK.
---@class moonstage.tck.Scenario
---@field name string The role, the rule and a description.
---@field rule? string The number of the Reactive Streams rule.
---@field skipped? string The reason why the scenario does not apply. It then has no `run`.
---@field run? async fun() Runs the scenario, and raises if the rule is violated.

local OPTIONS = {
  create = { "function", required = true }, failed = "function", observed = "boolean", multicast = "boolean",
  max_elements = { "number", default = math.huge }, depth = { "number", default = 1 },
  element = { "function", default = function(index) return index end }, identity = { "boolean", default = true },
  timeout = { check.positive_number, default = 3 }, quiet = { check.positive_number, default = 0.1 },
}
local OPTION_NAMES = {
  publisher = "create failed max_elements depth timeout quiet",
  subscriber = "create element observed identity timeout quiet",
  processor = "create element identity multicast max_elements depth timeout quiet",
}

---Returns the settings for `kind`, including the defaults of the options that `kind` does not
---accept.
---@param kind string
---@param options moonstage.tck.Options
---@return table
local function parse_options(kind, options)
  local call_name, rules = "tck." .. kind, {}
  for name in OPTION_NAMES[kind]:gmatch("%S+") do rules[name] = OPTIONS[name] end
  return schema.parse(call_name, schema.parse(call_name, options, rules), OPTIONS)
end

---The behaviour of a scenario's actor. Stopping it also stops everything that the scenario started.
---@package
---@param kind string
---@param index integer
---@param options table
---@return table handlers
function tck.runner_behaviour(kind, index, options)
  return { run = function() failure.reply_with(scenarios[kind][index].check, options) end }
end

---@param list moonstage.tck.Scenario[]
---@param kind string
---@param options table
---@return moonstage.tck.Scenario[]
local function add_scenarios(list, kind, options)
  for index, definition in ipairs(scenarios[kind]) do
    local rule = definition.rule
    local scenario = { rule = rule, name = ("%s%s: %s"):format(kind, rule and " " .. rule or "", definition.title) }
    if definition.needs and not options[definition.needs] then
      scenario.skipped = ("it needs the option '%s'"):format(definition.needs)
    elseif definition.elements and definition.elements > options.max_elements then
      scenario.skipped = ("it needs a stream of %d elements"):format(definition.elements)
    else
      function scenario.run()
        local runner = ms.spawn(tck.runner_behaviour, kind, index, options)
        local ok, err = pcall(runner.ask_within, runner, 30 * (options.timeout + options.quiet), "run")
        runner:kill()
        if not ok then error(("%s: %s"):format(scenario.name, err.message or err), 0) end
      end
    end
    list[#list + 1] = scenario
  end
  return list
end

---Returns the 22 scenarios for a publisher. `create(n)` returns a publisher of `n` elements.
---@param options moonstage.tck.Options
---@return moonstage.tck.Scenario[]
function tck.publisher(options)
  return add_scenarios({}, "publisher", parse_options("publisher", options))
end

---Returns the 14 scenarios for a subscriber. `create()` returns a subscriber, and optionally a
---future that must succeed or fail as the stream does.
---@param options moonstage.tck.Options
---@return moonstage.tck.Scenario[]
function tck.subscriber(options)
  return add_scenarios({}, "subscriber", parse_options("subscriber", options))
end

---Returns all 38 scenarios for a processor. `create()` returns a processor that emits one element
---for each that it receives.
---@param options moonstage.tck.Options
---@return moonstage.tck.Scenario[]
function tck.processor(options)
  local as_publisher, as_subscriber = parse_options("processor", options), parse_options("processor", options)
  local create, element = as_publisher.create, as_publisher.element
  local function create_with_input(count, err)
    local processor = create()
    probes.publish(processor, count, element, err)
    return processor
  end
  as_publisher.create = create_with_input
  function as_publisher.failed() return create_with_input(0, "a failure injected by the TCK") end
  as_subscriber.observed = true
  function as_subscriber.create(observer)
    local processor = create()
    processor:subscribe(observer)
    return processor
  end
  local list = add_scenarios({}, "publisher", as_publisher)
  return add_scenarios(add_scenarios(list, "subscriber", as_subscriber), "processor", as_subscriber)
end

---Runs the scenarios that apply. Returns the numbers of passed and skipped scenarios, or raises an
---error that lists every failure.
---@async
---@param list moonstage.tck.Scenario[]
---@return integer passed
---@return integer skipped
function tck.verify(list)
  dsl.check_list("tck.verify: the scenarios", list)
  local failures, skipped = {}, 0
  for _, scenario in ipairs(list) do
    if type(scenario) ~= "table" or not (scenario.run or scenario.skipped) then
      check.fail_mismatch("tck.verify: each item", "a scenario", scenario)
    end
    local ok, err = true, nil
    if scenario.run then ok, err = pcall(scenario.run) else skipped = skipped + 1 end
    if not ok then failures[#failures + 1] = tostring(err) end
  end
  if #failures > 0 then
    check.fail("%d of %d scenarios failed:\n  %s", #failures, #list - skipped, table.concat(failures, "\n  "))
  end
  return #list - skipped, skipped
end

return tck
