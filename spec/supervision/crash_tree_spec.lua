-- A random tree of supervisors, pools and entities, whose leaves fail, stop and are killed. Every
-- message must end in exactly one way: handled, failed, or a dead letter. CRASH_TREE_SEED replays one tree.
local ms = require "moonstage"
local testing = require "moonstage.testing"

local MESSAGES, DEPTH = 400, 3
local STRATEGIES = { "resume", "restart", "stop", "escalate", { max_restarts = 2 } }

-- Park and Miller's generator, which is exact in a double, so that a seed is the same on both interpreters.
local function generator(seed)
  local state = seed * 7919 % 2147483646 + 1
  local function random(n)
    state = state * 16807 % 2147483647
    return math.floor(state / 16) % n + 1
  end
  return random, function(list) return list[random(#list)] end
end

local function act(ledger, id, action)
  if action == "crash" then error({ id = id }) end
  ledger:tell("handled", id)
  if action == "exit" then ms.stop() end
  if action == "quit" then ms.stop("quit") end
  if action == "sleep" then ms.sleep(0.002) end
  if action == "kill" then ms.self():kill() end
  return id
end

local function reactive(ledger)
  return { job = function(id, action) return act(ledger, id, action) end }
end

local function sequential(ledger)
  local handlers = reactive(ledger)
  while true do ms.receive(handlers) end
end

local function entity(_, ledger) return reactive(ledger) end

-- Returns a spec, and adds to `targets` the path of each actor in it that receives jobs.
local function generate_tree(random, pick, path, depth, targets)
  local name, ledger = path:match("[^/]+$"), ms.self()
  if depth == DEPTH or (depth > 0 and random(2) == 1) then
    local spec = { strategy = pick { "one_for_one", "one_for_all", "rest_for_one" }, name = name }
    spec.max_restarts = depth == DEPTH and 100000 or random(8)
    spec.supervise = depth == DEPTH and "restart" or nil
    spec.backoff = random(3) == 1 and { min = 0.001, max = 0.004 } or nil
    for i = 1, random(3) + 1 do
      spec[i] = generate_tree(random, pick, path .. "/" .. i, depth - 1, targets)
      spec[i].restart = i > 1 and pick { "permanent", "permanent", "transient", "temporary" } or nil
    end
    return ms.supervisor(spec)
  end
  local kind = pick { "plain", "plain", "plain", "pool", "elastic", "entities" }
  targets[#targets + 1] = { path = path, keyed = kind == "entities" }
  local leaf = { pick { reactive, reactive, sequential }, ledger }
  leaf.supervise = STRATEGIES[random(10)]
  if kind == "entities" then return ms.entities { entity, ledger, idle = 0.003, name = name } end
  if kind == "elastic" then return ms.pool { leaf, min = 0, max = 3, idle = 0.003, name = name } end
  if kind == "pool" then
    return ms.pool { leaf, size = 3, route = pick { "round_robin", "random", "smallest_mailbox" }, name = name }
  end
  leaf.name = name
  return leaf
end

local ACTIONS = { "crash", "crash", "crash", "exit", "quit", "kill", "sleep", "sleep" }

-- After the last failure, no actor may remain suspended and no message may remain queued.
local function assert_recovered(node)
  assert.is_true(node.mailbox == 0 and (node.state == "idle" or node.waiting == "mail"), tostring(node))
  for _, child in ipairs(node.children) do assert_recovered(child) end
end

local function run(seed, heals)
  local random, pick = generator(seed)
  local targets, futures, outcomes, totals = {}, {}, {}, { handled = 0, failed = 0, dead = 0 }
  ms.subscribe("dead_letter")
  ms.subscribe("failure")
  local root = ms.spawn(generate_tree(random, pick, "/user/root", DEPTH, targets))
  root:ask("children")
  for _, target in ipairs(targets) do target.ref = assert(ms.lookup(target.path), target.path) end

  for id = 1, MESSAGES do
    local target, action = pick(targets), ACTIONS[random(40)] or "work"
    target.ref = ms.lookup(target.path) or target.ref
    local to = target.keyed and target.ref:ref(random(3)) or target.ref
    if random(3) == 1 then futures[id] = to:ask_async("job", id, action) else to:tell("job", id, action) end
    if random(8) == 1 then ms.sleep(0.001) end
  end
  if heals then
    testing.advance(60)
    assert_recovered(ms.tree(root))
  end
  ms.watch(root)
  root:stop()
  assert.same({ root, "normal" }, { ms.receive("terminated", 60) })

  local counted = 0
  local function record(id, outcome)
    assert.is_nil(outcomes[id], ("message %d was %s and also %s"):format(id, tostring(outcomes[id]), outcome))
    outcomes[id], totals[outcome], counted = outcome, totals[outcome] + 1, counted + 1
  end
  local ledger = {
    handled = function(id) record(id, "handled") end,
    failure = function(ref, err)
      local id = type(err.error) == "table" and err.error.id
      -- An escalation reports the same error again, for the parent.
      if id and outcomes[id] ~= "failed" then record(id, "failed") end
      assert.is_truthy(id or err.message:find("gave up"), ref:path() .. " " .. err)
    end,
    dead_letter = function(_, _, ...)
      local first, second, third = ...
      if first == "job" then record(second, "dead") elseif second == "job" then record(third, "dead") end
    end,
  }
  repeat
    local _, ended = ms.receive(ledger, counted < MESSAGES and 5 or 0)
  until ended == "timeout"
  for id = 1, MESSAGES do assert.is_not_nil(outcomes[id], ("message %d was lost"):format(id)) end

  local results, errors = ms.await_all(futures, 5)
  for id in pairs(futures) do
    if results[id] then
      assert.same({ id, "handled" }, { results[id], outcomes[id] })
    else
      assert.not_equal("timeout", errors[id].code, ("ask %d was never answered"):format(id))
    end
  end
  assert.same({}, ms.children())
  return totals, outcomes
end

describe("a random tree of crashing actors", function()
  after_each(testing.stop)

  local only = tonumber(os.getenv("CRASH_TREE_SEED") or "")
  for clock, seeds in pairs { virtual = 20, real = 4 } do
    for seed = only or 1, only or seeds do
      it(("accounts for every message on the %s clock, with seed %d"):format(clock, seed), function()
        testing.start { clock = clock, seed = clock == "virtual" and seed or nil, threads = 4 }
        local totals = run(seed, clock == "virtual" and seed % 2 == 0)
        assert.is_true(totals.handled > 0 and totals.failed > 0)
      end)
    end
  end

  it("has the same outcome for the same seed", function()
    local function outcomes()
      testing.start { seed = 3, threads = 4 }
      return select(2, run(3))
    end
    assert.same(outcomes(), outcomes())
  end)
end)
