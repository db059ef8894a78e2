-- Passivation, idleness, load failures and shutdown on one node.
local ms = require "moonstage"
local support = require "spec.support.policy"
local testing = require "moonstage.testing"

local probe

local function use_virtual_clock(options)
  before_each(function()
    testing.start(options)
    probe = testing.probe()
  end)
  after_each(testing.stop)
end

local function database()
  return { save = function(seconds) ms.sleep(seconds or 0.01) return "saved" end }
end

---Spawns entities that report their start and stop to the probe, and have the handlers of `get_handlers`.
local function spawn_entities(get_handlers, options)
  local spec = { function(id, output, db)
    output:tell("start", id)
    ms.on_stop(function() output:tell("stop", id) end)
    local handlers = get_handlers(output, db, id)
    handlers.passivate = ms.passivate
    handlers.report = handlers.report or function(...) output:tell("report", ...) end
    return handlers
  end, probe.ref, ms.spawn(database), mailbox = options and options.mailbox }
  return ms.spawn(ms.entities { spec, idle = options and options.idle })
end

---The next `count` messages of the probe, each as its values joined by spaces.
local function get_reports(count)
  local reports = {}
  for i = 1, count do reports[i] = table.concat({ probe:expect_within(600) }, " ") end
  return reports
end

local PENDING_WORK = {
  ["a piped future"] = function(output, db)
    return {
      work = function() db:ask_async("save", 3):pipe("saved") end,
      saved = function() output:tell("finished") end,
    }
  end,
  ["messages to itself"] = function(output)
    return { work = function(step)
      step = step or 1
      if step == 30 then return output:tell("finished") end
      ms.sleep(0.1)
      ms.self():tell("work", step + 1)
    end }
  end,
  ["a child"] = function(output)
    return { work = function() ms.spawn(function() ms.sleep(3) output:tell("finished") end) end }
  end,
  ["a grandchild's piped future"] = function(output, db)
    local function grandchild()
      db:ask_async("save", 3):pipe("saved")
      return { saved = function() output:tell("finished") end }
    end
    return { work = function() ms.spawn(function() ms.spawn(grandchild) return {} end) end }
  end,
  ["a deferred reply"] = function(output)
    local asker
    return {
      work = function()
        asker = ms.defer()
        ms.after(3, "answer")
      end,
      answer = function()
        asker:reply()
        output:tell("finished")
      end,
    }
  end,
  ["a stream"] = function(output)
    return {
      work = function()
        local stream = require "moonstage.stream"
        stream.range(1, 3):map(function(n) ms.sleep(1) return n end):run(stream.fold(0, math.max)):pipe("ended")
      end,
      ended = function(ok) output:tell(ok and "finished" or "failed") end,
    }
  end,
}

describe("passivation", function()
  use_virtual_clock()

  for name, get_handlers in pairs(PENDING_WORK) do
    it("waits for " .. name, function()
      local entity = spawn_entities(get_handlers):ref("a")
      local future = entity:ask_async("work")
      entity:tell("passivate")
      assert.same({ "start a", "finished", "stop a" }, get_reports(3))
      future:await()
    end)
  end

  it("passes the stash to the successor, ahead of the messages buffered meanwhile", function()
    local entity = spawn_entities(function(output)
      local is_locked = false
      return {
        lock = function() is_locked = true end,
        report = function(n)
          if is_locked then return ms.stash() end
          output:tell("report", n)
          return n
        end,
      }
    end, { mailbox = { capacity = 4 } }):ref("a")
    entity:ask("lock")
    entity:tell("report", 1)
    local future = entity:ask_async("report", 2)
    entity:tell("report", 3)
    entity:ask("passivate")
    for n = 4, 6 do entity:tell("report", n) end
    assert.same({ "start a", "stop a", "start a" }, get_reports(3))
    for n = 1, 6 do probe:expect("report", n) end
    assert.equal(2, future:await())
  end)

  it("passes on what a thread-style entity has passed over", function()
    local entity = ms.spawn(ms.entities { function(_, output)
      if ms.receive() == "select" then
        ms.passivate()
        ms.receive("never")
      end
      output:tell(ms.receive())
    end, probe.ref }):ref("a")
    for _, tag in ipairs { "select", "first", "second" } do entity:tell(tag) end
    probe:expect("second")
  end)

  it("is not delayed by a periodic timer whose handler is slower than its period", function()
    local entity = spawn_entities(function()
      ms.every(0.01, "poll")
      return { poll = function() ms.sleep(0.05) end }
    end):ref("a")
    testing.advance(1)
    entity:ask("passivate")
    probe:expect("start", "a")
    probe:expect_within(0.2, "stop", "a")
  end)

  it("lets two entities' children ask the other entity", function()
    local router = spawn_entities(function(output)
      return {
        credit = function() return "credited" end,
        transfer = function(target)
          ms.spawn(function() ms.sleep(0.05) output:tell(target:ask_within(0.5, "credit")) end)
          ms.passivate()
        end,
      }
    end)
    router:tell("a", "transfer", router:ref("b"))
    router:tell("b", "transfer", router:ref("a"))
    local credit_count = 0
    for _, report in ipairs(get_reports(6)) do credit_count = credit_count + (report == "credited" and 1 or 0) end
    assert.equal(2, credit_count)
  end)

  it("fails at once the ask that closes a cycle of stop hooks", function()
    local router = spawn_entities(function(output)
      return {
        ping = function() end,
        close = function(target)
          ms.on_stop(function()
            ms.sleep(0.01)
            local ok, failure = pcall(target.ask, target, "ping")
            output:tell(ok and "answered" or failure.code)
          end)
          ms.passivate()
        end,
      }
    end)
    router:tell("a", "close", router:ref("b"))
    router:tell("b", "close", router:ref("a"))
    local reports = get_reports(7)
    table.sort(reports)
    assert.same({ "answered", "deadlock" }, { reports[1], reports[2] })
    assert.is_true(ms.now() < 1)
  end)

  it("delivers the message on which a deferred reply depends", function()
    local entity = spawn_entities(function()
      local asker
      return {
        wait = function() asker = ms.defer() ms.passivate() end,
        publish = function(value) asker:reply(value) end,
      }
    end):ref("a")
    local future = entity:ask_async("wait")
    testing.settle()
    entity:tell("publish", 7)
    assert.equal(7, future:await())
  end)
end)

describe("an entity's idle timeout", function()
  use_virtual_clock()

  for name, get_handlers in pairs(PENDING_WORK) do
    it("does not end it while it has " .. name, function()
      local future = spawn_entities(get_handlers, { idle = 0.5 }):ask_async("a", "work")
      assert.same({ "start a", "finished", "stop a" }, get_reports(3))
      future:await()
    end)
  end

  it("waits for its one-shot timers and those of its children, but not for periodic ones", function()
    spawn_entities(function(output)
      ms.every(1000, "report", "periodic")
      ms.after(100, "report", "own")
      ms.after(5000, "report", "cancelled"):cancel()
      ms.spawn(function()
        ms.after(200, "expire")
        return { expire = function() output:tell("child") end }
      end)
      return {}
    end, { idle = 1 }):tell("a", "report", "first")
    assert.same({ "start a", "report first", "report own", "child", "stop a" }, get_reports(5))
  end)

  it("does not wait for a future whose await timed out", function()
    spawn_entities(function(_, db)
      local future
      return { work = function()
        future = db:ask_async("save", 500)
        pcall(future.await, future, 1)
      end }
    end, { idle = 1 }):tell("a", "work")
    probe:expect("start", "a")
    probe:expect_within(10, "stop", "a")
  end)
end)

describe("an entity that fails while it loads", function()
  use_virtual_clock()

  local function spawn_loaders(recovers_at)
    return ms.spawn(ms.entities { function(_, output)
      if ms.now() < recovers_at then error("the database is down", 0) end
      return { report = function(n) output:tell("report", n) return n end }
    end, probe.ref })
  end

  it("is retried, and then handles its tells and asks in order", function()
    local router = spawn_loaders(ms.now() + 0.05)
    router:tell("a", "report", 1)
    assert.equal(2, router:ask("a", "report", 2))
    assert.same({ "report 1", "report 2" }, get_reports(2))
  end)

  it("gives askers the cause throughout an outage, and keeps its tells", function()
    local router = spawn_loaders(ms.now() + 300)
    for n = 1, 3 do
      router:tell("a", "report", n)
      local failure = support.capture_ask_error(router, "a", "report", 0)
      assert.same({ "failed", "the database is down" }, { failure.code, failure.error })
      testing.advance(60)
    end
    assert.same({ "report 1", "report 2", "report 3" }, get_reports(3))
  end)

  it("is not retried once it has no message", function()
    local router = spawn_loaders(math.huge)
    assert.equal("failed", support.capture_ask_error(router, "a", "report").code)
    testing.advance(1)
    assert.same({}, ms.children(router))
  end)
end)

describe("a full bounded mailbox", function()
  use_virtual_clock()

  local behaviours = {
    stashed = function(output)
      return {
        job = ms.stash,
        open = function()
          ms.become { job = function(n) output:tell(n) end }
          ms.unstash()
        end,
      }
    end,
    ["passed over"] = function(output)
      ms.receive("open")
      return { job = function(n) output:tell(n) end }
    end,
  }
  for name, behaviour in pairs(behaviours) do
    for _, overflow in ipairs { "reject", "drop_new", "drop_old", "wait" } do
      it(("whose messages are %s admits the next with overflow = %q"):format(name, overflow), function()
        local actor = ms.spawn { behaviour, probe.ref, mailbox = { capacity = 3, overflow = overflow } }
        for n = 1, 3 do actor:tell("job", n) end
        testing.settle()
        actor:tell("open")
        assert.same({ "1", "2", "3" }, get_reports(3))
      end)
    end
  end
end)

describe("the deadline of a graceful stop", function()
  use_virtual_clock { log_level = "warn" }

  local function get_log(seconds)
    local lines = {}
    ms.subscribe("log")
    testing.advance(seconds)
    for _, path, text in function() return ms.receive("log", 0) end do lines[#lines + 1] = path .. ": " .. text end
    return table.concat(lines, "\n")
  end

  it("names the work that an entity abandons", function()
    spawn_entities(function(_, db)
      db:ask_async("save", 100):pipe("saved", 200)
      return {}
    end):tell("cart", "passivate")
    assert.matches('/cart: is not quiescent[^\n]*piped result "saved"', get_log(200))
  end)

  it("names every message of an actor that it kills", function()
    local actor = ms.spawn { function() return { job = function() ms.sleep(100) end } end, name = "slow" }
    for n = 1, 50 do actor:tell("job", n) end
    actor:stop(1)
    local log = get_log(2)
    assert.matches('/user/slow: was killed while handling:\n"job", 1\n', log)
    for n = 2, 50 do assert.matches(('\n"job", %d\n'):format(n), log) end
  end)
end)
