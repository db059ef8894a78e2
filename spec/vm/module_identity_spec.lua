local labs = require "spec.support.labs"
local modules = require "spec.support.modules"
local ms = require "moonstage"
local suite = require "spec.support.suite"
local actors = require "spec.support.actors"

local MODULE_NAME = "spec.fixtures.constants"

local function reload_constants()
  package.loaded[MODULE_NAME] = nil
  return require(MODULE_NAME)
end

---Returns the names of the constants that are not the receiver's own.
local function find_mismatches(by_name, as_keys)
  local mismatches = {}
  for name, constant in pairs(require(MODULE_NAME).list_constants()) do
    if not rawequal(by_name[name], constant) or as_keys[constant] ~= name then mismatches[#mismatches + 1] = name end
  end
  return mismatches
end

local function list_both_ways(constants)
  local by_name, as_keys = constants.list_constants(), {}
  for name, constant in pairs(by_name) do as_keys[constant] = name end
  return by_name, as_keys
end

describe("a module's constants", function()
  suite.use_fresh_system("virtual")
  labs.close_after_each()

  it("keep their identity as values and as keys, to an actor and back", function()
    local by_name, as_keys = list_both_ways(reload_constants())
    assert.same({}, actors.run_in_actor(find_mismatches, by_name, as_keys))
    assert.same({}, find_mismatches(ms.spawn(actors.echo):ask(by_name, as_keys)))
  end)

  it("keep their identity on another node", function()
    assert.same({}, labs.new({ nodes = { "a", "b" } }):on("a", function()
      local peer = ms.spawn { actors.test_actor, node = "b" }
      return peer:ask("call", find_mismatches, list_both_ways(require(MODULE_NAME)))
    end))
  end)

  it("keep their identity where a function captures them", function()
    local by_name, as_keys = list_both_ways(reload_constants())
    assert.same({}, actors.run_in_actor(function() return find_mismatches(by_name, as_keys) end))
  end)

  for _, placement in ipairs(suite.PLACEMENTS) do
    it("keep their identity in otherwise plain messages once the loop is hot, on " .. placement, function()
      assert.equal(0, actors.run_with_peer(placement, { actors.echo }, function(peer)
        local constants, mismatch_count = require(MODULE_NAME), 0
        for i = 1, 1000 do
          local sent = i < 500 and {} or i % 2 == 0 and constants.null or constants.driver.NULL
          local is_constant = select(2, peer:ask("echo", { sent }))[1] == sent
          if is_constant ~= (i >= 500) then mismatch_count = mismatch_count + 1 end
        end
        return mismatch_count
      end))
    end)
  end

  it("keep their identity when a variable that held one is reassigned", function()
    local constants = reload_constants()
    local peer = ms.spawn(actors.test_actor)
    peer:ask("call", function() constants.set_mode(constants.Mode.BUSY) end)
    assert.is_true(peer:ask("call", function(mode) return mode == constants.Mode.IDLE end, constants.Mode.IDLE))
  end)

  it("include the classes and sentinels that it defines as globals", function()
    local files = { ["legacy.lua"] = "Point, NOTHING, origin = {}, {}, { x = 0 } Point.__index = Point" }
    assert.equal("true\ttrue\t5\n", modules.run_script(files, [[
      require "moonstage"
      require "legacy"
      origin.x = 5
      local point, nothing, x = run_in_new_vm(function() return setmetatable({}, Point), NOTHING, origin.x end)
      print(getmetatable(point) == Point, nothing == NOTHING, x)
    ]]))
  end)

  it("keep their identity after a test framework has restored package.loaded", function()
    assert.equal("true\ttrue\ntrue\ttrue\n", modules.run_script({ ["json.lua"] = "return { null = {} }" }, [[
      local ms, initial = require "moonstage", {}
      for name, module in pairs(package.loaded) do initial[name] = module end
      for _ = 1, 2 do
        local null = require("json").null
        local entity = ms.spawn(ms.entities { function() return {} end }):ref(1)
        local received_null, received_entity = run_in_new_vm(function(...) return ... end, null, entity)
        print(received_null == null, received_entity == entity)
        for name in pairs(package.loaded) do package.loaded[name] = initial[name] end
      end
    ]]))
  end)

  it("include a class whose static fields have changed", function()
    local constants = reload_constants()
    local object = constants.classes.Counter()
    assert.is_true(actors.run_in_actor(function(received) return received.class == constants.classes.Counter end,
      object))
  end)
end)

describe("a module's table is copied", function()
  suite.use_fresh_system("virtual")

  it("if it is plain data, and so are the empty lists in it", function()
    local constants = reload_constants()
    assert.same({ 3, 0, 0 }, actors.run_in_actor(function(defaults, state)
      defaults.retries, defaults.tags[1], state.users[1] = 0, "tag", "user"
      return { constants.DEFAULTS.retries, #constants.DEFAULTS.tags, #constants.initial_state.users }
    end, constants.DEFAULTS, constants.initial_state))
  end)

  it("if it is empty and has the name of a collection, or is an object that only plain data holds", function()
    local constants = reload_constants()
    assert.same({ 0, 0, 0, true }, actors.run_in_actor(function(state, orders, template)
      state[1], orders[1], template.queue[1] = "item", "order", "job"
      local is_constant = template.status == constants.Status.OPEN
      return { #constants.state, #constants.pendingOrders, #constants.template.queue, is_constant }
    end, constants.state, constants.pendingOrders, constants.template))
  end)

  it("if it is a spawn argument and has no constant's name", function()
    local constants = reload_constants()
    local function behaviour(board, account, tombstone, parens, on)
      board[1], account.balance = "piece", 9
      local are_constants = tombstone == constants.tombstone and parens == constants.kinds.parens
        and on == constants.on
      return { get = function() return { #constants.board, constants.account.balance, are_constants } end }
    end
    local actor = ms.spawn(behaviour, constants.board, constants.account, constants.tombstone,
      constants.kinds.parens, constants.on)
    assert.same({ 0, 0, true }, actor:ask("get"))
  end)

  it("if it is a row of a large table, though the row's class is the receiver's", function()
    local files = { ["rows.lua"] = [[
      local Row, rows = { __index = {} }, { MISSING = {} }
      for id = 1, 5000 do rows[id] = setmetatable({ id = id }, Row) end
      return { rows = rows }
    ]] }
    assert.equal("false\ttrue\ttrue\ttrue\n0\n", modules.run_script(files, [[
      require "moonstage"
      local rows = require("rows").rows
      print(run_in_new_vm(function(row, missing)
        local own = require("rows").rows
        return row == own[4000], getmetatable(row) == getmetatable(own[1]), missing == own.MISSING, rows == own
      end, rows[4000], rows.MISSING))
      rows[5000].id = 0
      print(run_in_new_vm(function() return rows[5000].id end))
    ]]))
  end)

  it("if the sender has modified it, at any depth", function()
    local constants = reload_constants()
    constants.null[1], constants.account.history[1], constants.options.level = "item", "deposit", 2
    assert.same({ "item", "deposit", 2, 0 }, actors.run_in_actor(function(list, account, options)
      return { list[1], account.history[1], options.level, #constants.account.history }
    end, constants.null, constants.account, constants.options))
  end)

  it("if the sender has modified it and the receiver is on the same VM", function()
    assert.is_false(actors.run_with_peer("one VM", { actors.echo }, function(peer)
      local account = require(MODULE_NAME).account
      account.balance = 5
      return rawequal(peer:ask(account), account)
    end))
  end)

  it("if the receiver has modified its own", function()
    local constants, peer = reload_constants(), ms.spawn(actors.test_actor)
    peer:ask("call", function() constants.null[1], constants.account.balance = "item", 9 end)
    assert.same({ 0, 0, true }, peer:ask("call", function(list, account)
      return { #list, account.balance, account.status == constants.Status.OPEN }
    end, constants.null, constants.account))
  end)

  it("if a function of the script captures it after it was modified", function()
    local defaults = reload_constants().DEFAULTS
    assert.is_true(actors.run_in_actor(function() return defaults == require(MODULE_NAME).DEFAULTS end))
    defaults.retries = 9
    assert.equal(9, actors.run_in_actor(function() return defaults.retries end))
  end)

  it("if it was modified before its module, which loaded moonstage, could be indexed", function()
    local files = { ["app.lua"] = 'require "moonstage" return { settings = { size = 1 }, limits = { size = 1 } }' }
    assert.equal("2\ttrue\n", modules.run_script(files, [[
      local app = require "app"
      local settings, limits = app.settings, app.limits
      settings.size = 2
      print(run_in_new_vm(function() return settings.size, limits == app.limits end))
    ]]))
  end)
end)

describe("a function with a restricted environment", function()
  suite.use_fresh_system("virtual")

  local allowed = { type = type, answer = 42 }
  for description, metatable in pairs {
    ["a table"] = { __index = allowed },
    ["a function"] = { __index = function(_, name) return allowed[name] end },
    ["a function that hides some globals"] = {
      __index = function(_, name)
        if name ~= "os" and name ~= "string" then return allowed[name] or _G[name] end
        return nil
      end,
    },
  } do
    it("keeps it, where __index is " .. description, function()
      local rule = load("return type(os), type(string), answer", "=rule", "t", setmetatable({}, metatable))
      assert.same({ "nil", "nil", 42 }, { actors.run_in_actor(rule) })
      assert.same({ "nil", "nil", 42 }, { ms.spawn(actors.echo):ask(rule)() })
    end)
  end

  it("may assign to it", function()
    local environment = setmetatable({ count = 1 }, { __index = allowed })
    assert.equal(43, actors.run_in_actor(load("count = count + answer return count", "=rule", "t", environment)))
    assert.equal(1, environment.count)
  end)
end)
