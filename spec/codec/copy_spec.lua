local actors = require "spec.support.actors"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local shapes = require "spec.fixtures.shapes"

local pack, capture_error = actors.pack, actors.capture_error
local number_type = rawget(math, "type") or type

local function nested(depth)
  local value = {}
  for _ = 2, depth do value = { value } end
  return value
end

for _, placement in ipairs(suite.PLACEMENTS) do
  local function with_peer(f, ...) return actors.run_with_peer(placement, { actors.test_actor }, f, ...) end

  local function round_trip(...)
    return with_peer(function(peer, ...) return peer:ask("echo", ...) end, ...)
  end

  describe("a message on " .. placement, function()
    suite.use_fresh_system("virtual")

    it("is a deep copy, made when it is sent", function()
      assert.same({ 1, 2 }, with_peer(function(peer)
        local value = { inner = { n = 1 } }
        local seen = peer:ask_async("call", function(copy)
          local n = copy.inner.n
          copy.inner.n = 3
          return n
        end, value)
        value.inner.n = 2
        return { seen:await(), value.inner.n }
      end))
    end)

    it("keeps nil holes, and keys of every type", function()
      local value = { 1, nil, 3, nil, nil, 6, [0] = 0, [-1] = -1, [1.5] = 1, [true] = false, [false] = 1, [1e9] = 1 }
      assert.same(pack(nil, value, nil, nil), pack(round_trip(nil, value, nil, nil)))
    end)

    it("keeps binary strings of every size", function()
      for _, size in ipairs({ 0, 1, 31, 32, 63, 64, 127, 128, 255, 256, 471, 472, 473, 65535, 65536, 3000000 }) do
        local text = ("\0\255a"):rep(math.ceil(size / 3)):sub(1, size)
        assert(round_trip(text) == text, size)
      end
    end)

    it("keeps the value and subtype of every number", function()
      local numbers = { 0, 1, 1.0, -1 / math.huge, 0.1, 5e-324, math.huge, -math.huge, 2 ^ 63, -2 ^ 63, 2 ^ 64 }
      numbers[#numbers + 1] = rawget(math, "maxinteger")
      numbers[#numbers + 1] = rawget(math, "mininteger")
      for bits = 1, 62 do
        for offset = -1, 1 do
          numbers[#numbers + 1] = math.floor(2 ^ bits) + offset
          numbers[#numbers + 1] = -math.floor(2 ^ bits) + offset
        end
      end
      local loose = with_peer(function(peer)
        local copies = {}
        for _ = 1, 3 do
          for i, n in ipairs(numbers) do copies[i] = peer:ask("echo", n) end
        end
        return copies
      end)
      for _, copies in ipairs({ loose, (round_trip(numbers)) }) do
        for i, n in ipairs(numbers) do
          assert.equal(n, copies[i])
          assert.equal(1 / n, 1 / copies[i])
          assert.equal(number_type(n), number_type(copies[i]))
        end
      end
      local nan = round_trip(0 / 0)
      assert.is_true(nan ~= nan)
    end)

    it("keeps shared parts and cycles, across values and as keys", function()
      local shared = {}
      local value = { a = shared, b = shared, [shared] = "key" }
      value.self = value
      local copy, again = round_trip(value, shared)
      assert.is_true(copy.a == copy.b and copy.a == again and copy.self == copy and again ~= shared)
      assert.equal("key", copy[again])
    end)

    it("keeps refs equal and usable as keys, across collections", function()
      assert.same({ true, "found", "found" }, with_peer(function(peer)
        local index = { [ms.parent()] = "found" }
        collectgarbage()
        local ref, copy = peer:ask("echo", ms.parent(), index)
        return { rawequal(peer:ask("call", ms.self), peer), index[ref], copy[ref] }
      end))
    end)

    it("keeps the methods of a plain class, two levels up", function()
      local Base = { __tostring = function() return "base" end }
      Base.__index = Base
      function Base:greet() return "I am " .. self:name() end
      local Derived = setmetatable({ __add = function(a, b) return a.n + b.n end }, Base)
      Derived.__index = Derived
      function Derived:name() return "number " .. self.n end
      assert.same({ "I am number 1", 3, true }, with_peer(function(peer, ...)
        return peer:ask("call", function(a, b) return { a:greet(), a + b, getmetatable(a) == getmetatable(b) } end, ...)
      end, setmetatable({ n = 1 }, Derived), setmetatable({ n = 2 }, Derived)))
    end)

    it("keeps a module's class by name", function()
      local copy = round_trip(shapes.square(3))
      assert.equal("area 9", copy:describe())
      assert.is_true(getmetatable(copy) == shapes.Square)
    end)

    it("is read raw, ignoring its metamethods", function()
      local function fail() error("a metamethod ran") end
      local copy = round_trip(setmetatable({ 1, k = 2 },
        { __index = fail, __newindex = fail, __len = fail, __pairs = fail, __eq = fail, __metatable = "locked" }))
      assert.same({ 1, 2, "locked" }, { rawget(copy, 1), rawget(copy, "k"), getmetatable(copy) })
    end)

    it("may be deep, wide and long", function()
      local copy, depth = round_trip(nested(900)), 0
      while copy do copy, depth = copy[1], depth + 1 end
      assert.equal(900, depth)
      assert.equal(2900, select("#", round_trip(actors.unpack(actors.range(1, 2900)))))
      assert.equal(100000, #round_trip(actors.range(1, 100000)))
    end)

    it("keeps every shape of value once the loop is hot", function()
      assert.equal(0, with_peer(function(peer)
        local values = pack(1, -0.5, "", "text", ("x"):rep(600), true, false, nil, peer, 2 ^ 40, -1 / math.huge)
        local mismatch_count = 0
        for i = 1, 6000 do
          local a, b, count = values[i % values.n + 1], values[i % 7 + 1], i > 3000 and i % 9 or 2
          local sent = { a, b, i, a, b, a, b, i }
          local received = pack(peer:ask("echo", actors.unpack(sent, 1, count)))
          if received.n ~= count then mismatch_count = mismatch_count + 1 end
          for k = 1, count do
            if received[k] ~= sent[k] or received[k] == 0
              and 1 / received[k] ~= 1 / sent[k] then mismatch_count = mismatch_count + 1 end
          end
        end
        return mismatch_count
      end))
    end)

    it("is rejected entirely, with the path to the unsendable value, and the next send works", function()
      local errors, list = actors.run_with_peer(placement, { actors.sleeper, 0 }, function(peer)
        local thread = coroutine.create(function() end)
        local errors = {
          capture_error(peer.tell, peer, "put", { items = { 1, 2, thread } }),
          capture_error(peer.ask, peer, "put", 1, { log = { file = io.tmpfile() } }),
          capture_error(peer.ask_async, peer, "put", { ["two words"] = thread }),
          capture_error(ms.after, 1, "put", { [thread] = 1 }),
          capture_error(peer.tell, peer, "put", setmetatable({}, { __index = { file = io.tmpfile() } })),
        }
        peer:tell("put", "next")
        return errors, peer:ask("list")
      end)
      suite.assert_contains("argument 2.items[3] is a coroutine", errors[1])
      suite.assert_contains("argument 3.log.file is a userdata", errors[2])
      suite.assert_contains('["two words"] is a coroutine', errors[3])
      suite.assert_contains("key", errors[4])
      suite.assert_contains("metatable", errors[5])
      assert.same({ "next" }, list)
    end)
  end)
end

describe("a message", function()
  suite.use_fresh_system("virtual")

  it("is rejected above the depth and width limits", function()
    local self = ms.self()
    suite.assert_contains("1000", capture_error(self.tell, self, nested(100000)))
    suite.assert_contains("3000", capture_error(self.tell, self, actors.unpack(actors.range(1, 3001))))
    assert.same({}, actors.drain())
  end)

  it("does not grow with the number of paths to a shared table", function()
    local value = {}
    for _ = 1, 100 do value = { value, value } end
    local copy = ms.spawn(actors.echo):ask(value)
    assert.is_true(copy[1] == copy[2])
  end)

  it("cannot contain a timer", function()
    suite.assert_contains("timer", capture_error(ms.spawn, actors.echo, ms.after(1, "tick")))
  end)

  it("keeps the methods of a module's private class", function()
    assert.equal("kept", actors.run_in_actor(function(object) return object:name() end, shapes.hidden("kept")))
  end)

  local ffi = jit and require "ffi"

  suite.it_if(jit)("encodes a 64-bit cdata integer exactly or rejects it", function()
    for _, value in ipairs({ ffi.new("int64_t", -2 ^ 62) - 1, ffi.new("uint64_t", 0) - 1 }) do
      local ok, result = pcall(actors.run_in_actor, function(copy) return copy end, value)
      if ok then assert.equal(tostring(value), tostring(result)) else suite.assert_contains("cdata", result) end
    end
  end)

  suite.it_if(jit)("cannot contain an FFI pointer, even in a hot loop", function()
    local self, pointer, rejected = ms.self(), ffi.cast("void *", 16), 0
    suite.assert_contains("argument 2.at is", capture_error(self.tell, self, "put", { at = pointer }))
    for i = 1, 1000 do
      if not pcall(self.tell, self, "put", i % 100 == 0 and pointer or i) then rejected = rejected + 1 end
    end
    assert.same({ 10, 990 }, { rejected, #actors.drain() })
  end)
end)

describe("an instance that a module keeps in a field", function()
  it("is sent as a copy, not as the receiver's own instance", function()
    local path = os.tmpname()
    finally(function() os.remove(path) end)
    local file = assert(io.open(path, "w"))
    file:write([[
      local accounts, Account = {}, {}
      Account.__index = Account
      function Account:get() return self.balance end
      function accounts.open(balance)
        accounts.last = setmetatable({ balance = balance }, Account)
        return accounts.last
      end
      return accounts
    ]])
    file:close()
    assert.equal("5\n5\n", suite.run_script(("package.path = package.path .. ';' .. %q"):format(path) .. [[
      local accounts = require "accounts"
      local own = accounts.open(5)
      local teller = ms.spawn(function()
        return { get = function(account) return account:get() end, open = function() accounts.open(99) end }
      end)
      print(teller:ask("get", own))
      teller:ask("open")
      accounts.open(6)
      print(teller:ask("get", own))
    ]]).stdout)
  end)
end)

describe("the limit of 3000 values", function()
  suite.use_fresh_system("virtual")

  it("is reached by a message with a function, and by its reply", function()
    local values, echo = actors.range(1, 3000), ms.spawn(actors.echo)
    values[2] = function() return "called" end
    local back = { echo:ask(actors.unpack(values)) }
    assert.same({ 3000, "called", 3000 }, { #back, back[2](), back[3000] })
  end)

  it("is reached by a message for an ms.case", function()
    local counter = ms.spawn(function()
      return { ms.case("count", 1, function(...) return select("#", ...) end) }
    end)
    for _ = 1, 2 do assert.equal(2999, counter:ask("count", actors.unpack(actors.range(1, 2999)))) end
  end)

  it("is named when a message has one more", function()
    local echo = ms.spawn(actors.echo)
    suite.assert_contains("3000", capture_error(echo.tell, echo, actors.unpack(actors.range(1, 3001))))
  end)
end)
