local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local pool = require "moonstage.pool"

local worker, capture_ask_error = support.worker, support.capture_ask_error

-- Returns the number of "add" messages of each actor, in ascending order.
local function counts(refs)
  local list = {}
  for i, ref in ipairs(refs) do list[i] = ref:ask("get") end
  table.sort(list)
  return list
end

local function owners(router, keys)
  local list = {}
  for key = 1, keys do list[key] = router:ask("who", "key " .. key) end
  return list
end

local function start(options)
  local ref = ms.spawn(ms.pool(options))
  testing.settle()
  return ref, ms.children(ref)
end

describe("routing", function()
  before_each(function() testing.start { threads = 2 } end)
  after_each(testing.stop)

  describe("a pool", function()
    it("routes round-robin by default, bypassing its own actor", function()
      local ref, workers = start { worker, size = 3 }
      for _ = 1, 30 do ref:tell("add") end
      assert.same({ 10, 10, 10 }, counts(workers))
      assert.equal(0, ms.stats(ref).handled)
    end)

    it("buffers messages until it has started, and passes arguments to its workers", function()
      local function scaler(_, factor) return { scale = function(n) return n * factor end } end
      assert.equal(6, ms.spawn(ms.pool { { scaler, nil, 2 }, size = 2 }):ask("scale", 3))
      assert.equal(9, ms.spawn(ms.pool { scaler, nil, 3, size = 2 }):ask("scale", 3))
    end)

    it("names its workers, and gives each a VM of its own while there are enough", function()
      local _, workers = start { { worker, name = "w" }, size = 4, name = "pool" }
      local vms = {}
      for i, ref in ipairs(workers) do
        assert.equal("/user/pool/w-" .. i, ref:path())
        assert.is_nil(vms[ms.stats(ref).vm])
        vms[ms.stats(ref).vm] = true
      end
    end)

    it("routes at random", function()
      local ref, workers = start { worker, size = 4, route = "random" }
      for _ = 1, 2000 do ref:tell("add") end
      local spread = counts(workers)
      assert.equal(2000, spread[1] + spread[2] + spread[3] + spread[4])
      assert.is_true(spread[1] > 400 and spread[1] < 500)
    end)

    it("broadcasts", function()
      local ref, workers = start { worker, size = 3, route = "broadcast" }
      ref:tell("add")
      assert.same({ 1, 1, 1 }, counts(workers))
    end)

    it("avoids a busy worker with smallest_mailbox", function()
      local ref, workers = start { worker, size = 3, route = "smallest_mailbox" }
      workers[2]:tell("slow", 4)
      for _ = 1, 20 do assert.not_equal(workers[2], ref:ask("who")) end
    end)

    for kind, key in pairs { position = 2, ["function"] = function(_, name) return name end } do
      it("hashes by a key " .. kind .. ", and moves about 1/n of the keys to a new worker", function()
        local ref = start { worker, size = 4, route = "consistent_hash", key = key }
        local before = owners(ref, 1000)
        assert.same(before, owners(ref, 1000))
        pool.resize(ref, 5)
        local moved = 0
        for i, owner in ipairs(owners(ref, 1000)) do
          if owner ~= before[i] then
            moved = moved + 1
            assert.equal(ms.children(ref)[5], owner)
          end
        end
        assert.near(200, moved, 50)
      end)
    end

    it("routes by a function that returns a number or a ref", function()
      local ref, workers = start { worker, size = 3, route = function(routees, _, n) return n or routees[#routees] end }
      assert.equal(workers[2], ref:ask("who", 2))
      assert.equal(workers[3], ref:ask("who"))
    end)

    it("fails only the message on which its route function fails", function()
      local ref, workers = start { worker, size = 2, route = function(_, _, n) return n + 0 end }
      assert.matches("arithmetic", capture_ask_error(ref, "who").message)
      assert.matches("from 1 to 2, got 9", capture_ask_error(ref, "who", 9).message)
      assert.equal(workers[1], ref:ask("who", 1))
    end)

    it("routes a user's message that is tagged like one of its own", function()
      for _, route in ipairs { "round_robin", function() return 1 end } do
        local ref = start { function() return { terminated = function(n) return n end } end, size = 1, route = route }
        assert.equal(7, ref:ask("terminated", 7))
      end
    end)

    it("replaces a dead worker at the same index", function()
      local ref = start { worker, size = 3, route = "consistent_hash", key = 2 }
      local before = owners(ref, 50)
      before[1]:kill()
      testing.settle()
      local after = owners(ref, 50)
      assert.not_equal(before[1], after[1])
      for i, owner in ipairs(before) do assert.equal(owner == before[1] and after[1] or owner, after[i]) end
    end)

    it("backs off the replacement of workers that always fail at start", function()
      local ref = start { error, size = 2 }
      testing.advance(60.5)
      assert.near(120, ms.stats().failures, 20)
      assert.equal("dead", capture_ask_error(ref, "get").code)
    end)

    it("lets surplus workers finish their messages", function()
      local ref = start { worker, size = 4 }
      local futures = {}
      for i = 1, 12 do futures[i] = ref:ask_async("slow", 10, i) end
      pool.resize(ref, 1)
      assert.equal(12, #ms.await_all(futures, 60))
      testing.settle()
      assert.equal(1, #ms.children(ref))
    end)

    it("keeps its ref and its messages when a supervisor restarts it", function()
      local top = ms.spawn(ms.supervisor { worker, ms.pool { worker, size = 2 }, strategy = "one_for_all",
        backoff = { min = 1 } })
      local children = top:ask("children")
      children[1].ref:tell("crash")
      testing.settle()
      assert.same({}, ms.children(children[2].ref))
      assert.equal("kept", children[2].ref:ask("echo", "kept"))
    end)

    it("nests", function()
      local ref = start { ms.pool { worker, size = 2 }, size = 2 }
      local seen = {}
      for _ = 1, 4 do
        local owner = ref:ask("who")
        assert.is_nil(seen[owner])
        seen[owner] = true
      end
    end)

    it("checks its options at the caller's line", function()
      local assert_usage_error = support.assert_usage_error
      assert_usage_error("needs 'size', or 'max'", function() ms.pool { worker } end)
      assert_usage_error("did you mean 'round_robin'",
        function() ms.pool { worker, size = 1, route = "roundrobin" } end)
      assert_usage_error("key must be", function() ms.pool { worker, size = 1, route = "consistent_hash" } end)
      assert_usage_error("'key' goes with", function() ms.pool { worker, size = 1, key = 1 } end)
      assert_usage_error("takes one spec", function() ms.pool { { worker }, 1, size = 1 } end)
      assert_usage_error("has no 'size'", function() ms.pool { worker, size = 1, max = 2 } end)
      assert_usage_error("max must be a whole number from 3", function() ms.pool { worker, min = 3, max = 2 } end)
      assert_usage_error("a router has no mailbox",
        function() ms.pool { worker, size = 1, mailbox = { capacity = 1 } } end)
      assert_usage_error("member 2 must be a ref", function() ms.group { ms.self(), "b" } end)
      assert_usage_error("is not a group", function() pool.add(start { worker, size = 1 }, ms.self()) end)
    end)
  end)

  describe("a group", function()
    local function replier(seconds, answer)
      return { quote = function()
        ms.sleep(seconds)
        return answer or error("no quote", 0)
      end }
    end

    it("returns the first reply with first_reply, and ignores failures", function()
      local ref = ms.spawn(ms.group {
        ms.spawn(replier, 3, "slow"), ms.spawn(replier, 1), ms.spawn(replier, 2, "fast"), route = "first_reply",
      })
      assert.equal("fast", ref:ask("quote"))
    end)

    it("fails with first_reply as soon as all members have failed", function()
      local ref = ms.spawn(ms.group { ms.spawn(replier, 1), ms.spawn(replier, 2), route = "first_reply" })
      assert.equal("no quote", capture_ask_error(ref, "quote").error)
      assert.near(2, ms.now(), 0.1)
    end)

    for kind, route in pairs { ["built-in"] = "round_robin", ["function"] = function() return 1 end } do
      it("drops dead members and accepts new ones, with a " .. kind .. " route", function()
        local a, b = ms.spawn(worker), ms.spawn(worker)
        local ref = ms.spawn(ms.group { { a, b }, route = route })
        testing.settle()
        a:kill()
        testing.settle()
        for _ = 1, 3 do assert.equal(b, ref:ask("who")) end
        pool.remove(ref, b)
        assert.equal("dead", capture_ask_error(ref, "who").code)
        pool.add(ref, b)
        assert.equal(b, ref:ask("who"))
      end)
    end

    it("drops many members that stop at once", function()
      local members = {}
      for i = 1, 500 do members[i] = ms.spawn(worker) end
      local ref = ms.spawn(ms.group { members })
      testing.settle()
      for i = 2, #members do members[i]:kill() end
      testing.settle()
      for _ = 1, 3 do assert.equal(members[1], ref:ask("who")) end
    end)

    for kind, key in pairs { position = 2, ["function"] = function(_, name) return name end } do
      it("hashes by a key " .. kind .. " in any order, and moves only the keys of a removed member", function()
        local members, reversed, shares = {}, {}, {}
        for i = 1, 10 do members[i] = ms.spawn(worker) end
        for i = 1, 10 do reversed[i] = members[11 - i] end
        local ref = ms.spawn(ms.group { members, route = "consistent_hash", key = key })
        local before = owners(ref, 2000)
        assert.same(before, owners(ms.spawn(ms.group { reversed, route = "consistent_hash", key = key }), 2000))
        for _, owner in ipairs(before) do shares[owner] = (shares[owner] or 0) + 1 end
        for _, member in ipairs(members) do assert.near(200, shares[member], 50) end
        pool.remove(ref, members[2])
        for i, owner in ipairs(owners(ref, 2000)) do assert.equal(before[i] ~= members[2], owner == before[i]) end
        pool.add(ref, members[2])
        assert.same(before, owners(ref, 2000))
      end)
    end

    it("leaves its members running when it stops", function()
      local member = ms.spawn(worker)
      ms.spawn(ms.group { member }):stop()
      testing.settle()
      assert.equal(0, member:ask("get"))
    end)
  end)

  describe("an elastic pool", function()
    local function load(ref, jobs, seconds)
      local futures = {}
      for i = 1, jobs do futures[i] = ref:ask_async("slow", seconds, i) end
      return futures
    end

    it("stays at min while one worker keeps up", function()
      local ref = start { worker, max = 8 }
      for _ = 1, 20 do ref:ask("get") end
      assert.equal(1, #ms.children(ref))
    end)

    it("grows to max under load, and shrinks back to min", function()
      local ref = start { worker, min = 2, max = 5, idle = 30 }
      local futures = load(ref, 20, 1)
      assert.equal(20, #ms.await_all(futures, 4.1))
      testing.advance(25)
      assert.equal(5, #ms.children(ref))
      testing.advance(15)
      assert.equal(2, #ms.children(ref))
      assert.equal(5, #ms.await_all(load(ref, 5, 1), 1.1))
    end)

    it("never queues work behind a busy worker", function()
      local ref = start { worker, min = 2, max = 2 }
      ref:tell("slow", 4)
      assert.equal(10, #ms.await_all(load(ref, 10, 0.1), 1.1))
    end)

    it("starts one worker for one message from none, however slow its start", function()
      local ref = start { function()
        ms.sleep(2)
        return worker()
      end, min = 0, max = 8, idle = 10 }
      assert.equal(0, ref:ask("get"))
      assert.equal(1, #ms.children(ref))
      testing.advance(15)
      assert.same({}, ms.children(ref))
    end)

    it("dispatches to workers in thread style, and replaces those that fail", function()
      local ref = start { function()
        while true do ms.receive(worker()) end
      end, max = 2 }
      for _ = 1, 6 do ref:tell("crash") end
      assert.equal(4, #ms.await_all(load(ref, 4, 1), 10))
    end)

    it("backs off when its workers always fail at start", function()
      start({ error, max = 4 }):tell("job")
      testing.advance(60)
      assert.near(60, ms.stats().failures, 15)
    end)

    it("delays a shutdown, and keeps its throughput, when each worker stops after one job", function()
      local ref = start { function(out) out:tell("done", (ms.receive("job"))) end, ms.self(), max = 2 }
      for n = 1, 50 do ref:tell("job", n) end
      assert.is_true(ms.shutdown(1))
      for _ = 1, 50 do assert.is_number((ms.receive("done", 0))) end
    end)

    it("does not delay a shutdown forever when its workers never start", function()
      start({ error, max = 4 }):tell("job")
      ms.shutdown(3600)
      assert.is_true(ms.now() < 60)
    end)

    it("finishes its queued work before it stops", function()
      local ref = ms.spawn(ms.pool { worker, min = 0, max = 2 })
      local futures = load(ref, 8, 0.5)
      ref:stop()
      assert.equal(8, #ms.await_all(futures, 5))
    end)
  end)
end)

describe("routing on real threads", function()
  before_each(function() testing.start { clock = "real", threads = 4 } end)
  after_each(testing.stop)

  local function reporter(out)
    return { job = function(n) out:tell("done", n) end }
  end

  local function assert_each_done_once(jobs)
    local seen = {}
    for _ = 1, jobs do
      local n = ms.receive("done", 10)
      assert.is_true(n ~= nil and not seen[n])
      seen[n] = true
    end
    assert.equal(0, ms.stats().dead_letters)
  end

  it("loses no message while an elastic pool grows and shrinks", function()
    local ref = ms.spawn(ms.pool { { reporter, ms.self() }, min = 0, max = 6, idle = 0 })
    for n = 1, 3000 do
      ref:tell("job", n)
      if n % 100 == 0 then ms.sleep(n % 1100 / 70000) end
    end
    assert_each_done_once(3000)
  end)

  it("loses no message while a pool is resized", function()
    local ref = ms.spawn(ms.pool { { reporter, ms.self() }, size = 4 })
    for sender = 0, 2 do
      ms.spawn(function()
        for n = 1, 1000 do
          ref:tell("job", sender * 1000 + n)
          if n % 50 == 0 then ms.sleep(0.001) end
        end
      end)
    end
    for round = 1, 100 do pool.resize(ref, round % 5 + 1) end
    assert_each_done_once(3000)
  end)
end)
