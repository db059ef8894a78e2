local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local process = require "spec.support.process"
local testing = require "moonstage.testing"

local capture_error, range, sleeper = actors.capture_error, actors.range, actors.sleeper
local KILOBYTE = ("x"):rep(1024)

local function create_bounded_spec(overflow)
  return { sleeper, 1, mailbox = { capacity = 3, overflow = overflow } }
end

for _, placement in ipairs(suite.PLACEMENTS) do
  describe("a bounded mailbox on " .. placement, function()
    suite.use_fresh_system("virtual")

    local function flood(overflow)
      return actors.run_with_peer(placement, create_bounded_spec(overflow), function(peer)
        local codes, start = {}, ms.now()
        for i = 1, 6 do
          local ok, err = pcall(peer.tell, peer, "put", i)
          if not ok then codes[#codes + 1] = err.code end
        end
        local elapsed = ms.now() - start
        ms.sleep(2)
        return peer:ask("list"), codes, elapsed
      end)
    end

    it("raises full with 'reject', the default", function()
      assert.same({ range(1, 3), { "full", "full", "full" }, 0 }, { flood("reject") })
      assert.same({ range(1, 3), { "full", "full", "full" }, 0 }, { flood(nil) })
    end)

    it("keeps the oldest with 'drop_new'", function()
      assert.same({ range(1, 3), {}, 0 }, { flood("drop_new") })
    end)

    it("keeps the newest with 'drop_old'", function()
      assert.same({ range(4, 6), {}, 0 }, { flood("drop_old") })
    end)

    it("suspends the sender with 'wait'", function()
      local list, codes, elapsed = flood("wait")
      assert.same({ range(1, 6), {} }, { list, codes })
      suite.assert_elapsed(1, elapsed)
    end)

    for _, overflow in ipairs({ "reject", "drop_new", "drop_old" }) do
      it("immediately fails the ask that it drops with '" .. overflow .. "'", function()
        local lost = actors.run_with_peer(placement, create_bounded_spec(overflow), function(peer)
          local futures = {}
          for i = 1, 4 do futures[i] = peer:ask_async("put", i) end
          local future = futures[overflow == "drop_old" and 1 or 4]
          return capture_error(future.await, future, 0.1)
        end)
        assert.equal("full", lost.code)
      end)
    end

    it("resumes a suspended sender when the receiver terminates", function()
      suite.assert_elapsed(0.5, actors.run_with_peer(placement, create_bounded_spec("wait"), function(peer)
        local start = ms.now()
        ms.spawn(function()
          ms.sleep(0.5)
          peer:kill()
        end)
        for i = 1, 10 do peer:tell("put", i) end
        return ms.now() - start
      end))
    end)
  end)

  describe("a fast producer on real threads on " .. placement, function()
    suite.use_fresh_system("real")

    it("loses nothing and keeps the mailbox short", function()
      local count, max_size = actors.run_with_peer(placement, { function()
        local count = 0
        return {
          put = function()
            count = count + 1
            if count % 500 == 0 then ms.sleep(0.001) end
          end,
          count = function() return count end,
        }
      end }, function(peer)
        local stats, max_size = require("moonstage.core").actor_stats, 0
        for i = 1, 30000 do
          peer:tell("put", KILOBYTE)
          if i % 100 == 0 then max_size = math.max(max_size, stats(peer).mailbox) end
        end
        return peer:ask_within(60, "count"), max_size
      end)
      assert.equal(30000, count)
      assert.is_true(max_size < 3000, max_size)
    end)

    it("loses nothing with a blocking mailbox of capacity 1", function()
      local spec = { sleeper, 0, mailbox = { capacity = 1, overflow = "wait" } }
      assert.same(range(1, 1000), actors.run_with_peer(placement, spec, function(peer)
        for i = 1, 1000 do peer:tell("put", i) end
        return peer:ask("list")
      end))
    end)
  end)
end

describe("a full mailbox", function()
  suite.use_fresh_system("virtual")

  for _, overflow in ipairs({ "reject", "drop_new", "drop_old" }) do
    it("accepts timers, a notification and a stop with '" .. overflow .. "'", function()
      local watched = ms.spawn(actors.test_actor)
      local ref = ms.spawn({
        function()
          local counts = {}
          ms.watch(watched)
          ms.on_stop(function(reason) ms.parent():tell("counts", counts, reason) end)
          for _ = 1, 20 do ms.after(1, "timer") end
          ms.sleep(3)
          return { ms.otherwise(function(tag) counts[tag] = (counts[tag] or 0) + 1 end) }
        end,
        mailbox = { capacity = 10, overflow = overflow },
      })
      for _ = 1, 10 do ref:tell("mail") end
      ms.sleep(1.5)
      watched:kill()
      ms.sleep(0.5)
      for _ = 1, 50 do pcall(ref.tell, ref, "mail") end
      ref:stop()
      assert.same({ { mail = 10, timer = 20, terminated = 1 }, "normal" }, { ms.receive("counts", 10) })
    end)
  end

  it("counts every rejection, in constant memory, while its handler waits for a slow peer", function()
    local ref = ms.spawn({ actors.test_actor, mailbox = { capacity = 10, overflow = "drop_new" } })
    ref:tell("call", function(peer) peer:ask("sleep", 4) end, ms.spawn(actors.test_actor))
    ms.sleep(1)
    for _ = 1, 1000 do ref:tell("echo", KILOBYTE:rep(10)) end
    ms.sleep(1)
    local stats = ms.stats(ref)
    assert.is_true(ms.stats().message_bytes < 2 ^ 20 and stats.mailbox_bytes > 10 * 10 * #KILOBYTE)
    assert.equal(990, stats.refused)
    assert.is_true(stats.mailbox == 10 or stats.mailbox == 11, stats.mailbox)
  end)

  it("with 'wait' does not block its owner's sends to itself", function()
    local ref = ms.spawn({ actors.test_actor, mailbox = { capacity = 2, overflow = "wait" } })
    assert.equal("done", ref:ask("call", function()
      for _ = 1, 5 do pcall(ref.tell, ms.self(), "echo") end
      return "done"
    end))
  end)
end)

describe("backpressure", function()
  suite.use_fresh_system("virtual")

  it("limits senders to the rate of a slow receiver", function()
    local ref, start = ms.spawn(actors.test_actor), ms.now()
    for _ = 1, 2000 do ref:tell("sleep", 0.01, KILOBYTE) end
    assert.is_true(ms.now() - start > 15, ms.now() - start)
  end)

  it("does not apply to sends to self", function()
    assert.equal(0, actors.run_in_actor(function()
      local start = ms.now()
      for _ = 1, 2000 do ms.self():tell("echo", KILOBYTE) end
      return ms.now() - start
    end))
  end)

  it("stops when the mailbox makes no progress", function()
    local ref, start = ms.spawn(sleeper, 100), ms.now()
    for _ = 1, 2000 do ref:tell("put", KILOBYTE) end
    assert.is_true(ms.now() - start < 3, ms.now() - start)
    assert.equal(2000, #ref:ask_within(200, "list"))
  end)

  it("does not prevent a tell where Lua cannot yield", function()
    assert.equal(2000, actors.run_in_actor(function()
      local peer = ms.spawn(sleeper, 0)
      string.gsub(("x"):rep(2000), ".", function() peer:tell("put", KILOBYTE) end)
      return #peer:ask("list")
    end))
  end)
end)

for _, clock in ipairs(suite.CLOCKS) do
  describe("overload, on the " .. clock .. " clock,", function()
    after_each(function() testing.stop() end)

    it("cannot deadlock a cycle", function()
      testing.start({ clock = clock })
      local function flooder()
        local count = 0
        return {
          flood = function(other)
            for _ = 1, 2000 do other:tell("put", KILOBYTE) end
          end,
          put = function()
            count = count + 1
            if count == 2000 then ms.parent():tell("done", true) end
          end,
        }
      end
      local ring = { ms.spawn(flooder), ms.spawn(flooder), ms.spawn(flooder) }
      for i, ref in ipairs(ring) do ref:tell("flood", ring[i % 3 + 1]) end
      for _ = 1, 3 do assert.is_true(ms.receive("done", 30)) end
    end)

    local function fill(ref)
      for sent = 0, 20000 do
        local ok, err = pcall(ref.tell, ref, "put", KILOBYTE)
        if not ok then return sent, err end
      end
      error("the mailbox never filled")
    end

    for _, limit in ipairs({ "max_mailbox_bytes", "max_node_bytes" }) do
      it("raises full above " .. limit .. ", loses nothing, and recovers", function()
        testing.start({ clock = clock, [limit] = 2 ^ 20 })
        local self = ms.self()
        local sent, err = fill(self)
        assert.equal("full", err.code)
        assert.is_true(sent > 300 and sent < 3000, sent)
        assert.equal(sent, #actors.drain())
        self:tell("put", 1)
        assert.equal(1, ms.receive("put", 1))
      end)
    end

    it("rejects one message that is larger than a mailbox", function()
      testing.start({ clock = clock, max_mailbox_bytes = 2 ^ 20 })
      local ref = ms.spawn(actors.test_actor)
      assert.equal("full", capture_error(ref.tell, ref, "echo", KILOBYTE:rep(2000)).code)
      assert.equal("failed", capture_error(ref.ask, ref, "call", string.rep, KILOBYTE, 2000).code)
    end)
  end)
end

describe("memory", function()
  local status = io.open("/proc/self/status")
  if status then status:close() end
  local it = (process.sanitized or not status) and pending or it

  local function measure_growth_megabytes(source)
    return tonumber(suite.run_script([[
      local function peak()
        local file = io.open("/proc/self/status")
        return tonumber(file:read("*a"):match("VmHWM:%s*(%d+)")) / 1024, file:close()
      end
      ms.configure { threads = 2, log_level = "off" }
      local before = peak()
    ]] .. source .. " print(peak() - before)").stdout)
  end

  it("stays constant while the script floods an actor", function()
    assert.near(0, measure_growth_megabytes([[
      local counter, payload = ms.spawn(actors.counter, 0), ("x"):rep(500)
      for _ = 1, 400000 do counter:tell("add", 1, payload) end
      assert(counter:ask("get") == 400000)
    ]]), 30)
  end)

  it("stays constant over many short-lived actors, dropped futures, timers and rejected sends", function()
    assert.near(0, measure_growth_megabytes([[
      actors.run_in_actor(function()
        local peer, payload, thread = ms.spawn(actors.test_actor), ("x"):rep(2000), coroutine.create(function() end)
        for i = 1, 40000 do
          ms.watch(ms.spawn { function() return i < 0 and payload or nil end, near = peer })
          peer:ask_async("echo", payload)
          ms.after(100, payload):cancel()
          pcall(peer.tell, peer, payload, thread)
          ms.receive("terminated")
        end
      end)
    ]]), 45)
  end)
end)
