-- Lua chunks whose results must be the same in an actor as on the main thread of a plain interpreter.
-- Each is `{ name, source }`. `wait()` waits in an actor, and does nothing in plain Lua.
local parity_cases = {}

local COMMON = {
  { "argument errors of the coroutine library", [[
    local results = {}
    for _, name in ipairs { "create", "resume", "status", "wrap" } do
      results[name] = { pcall(function() coroutine[name](42) end) }
      results[name .. " without arguments"] = { pcall(function() coroutine[name]() end) }
    end
    results.named = { pcall(function() coroutine.resume("text") end) }
    return results]] },
  { "resuming a dead, a running and a normal coroutine", [[
    local dead = coroutine.create(wait)
    coroutine.resume(dead)
    local outer
    outer = coroutine.create(function()
      wait()
      return { coroutine.resume(outer) }, coroutine.wrap(function() wait() return { coroutine.resume(outer) } end)()
    end)
    return { coroutine.resume(dead) }, { coroutine.resume(outer) }]] },
  { "calling a dead or a running wrapped coroutine", [[
    local dead, recursive = coroutine.wrap(wait), nil
    dead()
    recursive = coroutine.wrap(function() wait() recursive() end)
    return { pcall(dead) }, { pcall(function() dead() end) }, { pcall(function() recursive() end) }]] },
  { "error values of each type through coroutine.wrap", [[
    local results, object = {}, {}
    for index, value in ipairs { "text", 42, 1.5, true, false, object } do
      local _, raised = pcall(function() coroutine.wrap(function() wait() error(value, 0) end)() end)
      results[index] = { type(raised), raised, rawequal(raised, value) }
    end
    return results, select("#", pcall(coroutine.wrap(error)))]] },
  { "error positions at each level", [[
    local results = {}
    for level = 0, 3 do
      local function raise() wait() error("message", level) end
      local function call() raise() end
      results[#results + 1] = { coroutine.resume(coroutine.create(call)) }
      results[#results + 1] = { pcall(function() coroutine.wrap(call)() end) }
      results[#results + 1] = { pcall(call) }
    end
    return results]] },
  { "each status", [[
    local statuses, co = {}, nil
    local function record() statuses[#statuses + 1] = coroutine.status(co) end
    co = coroutine.create(function()
      wait() record()
      coroutine.wrap(function() wait() record() end)()
      coroutine.yield()
      error("failure")
    end)
    for _ = 1, 3 do record() coroutine.resume(co) end
    return statuses]] },
  { "the main thread", [[
    local main, is_main = coroutine.running()
    local inner = coroutine.wrap(function()
      wait()
      return { type((coroutine.running())), select(2, coroutine.running()) or false, coroutine.isyieldable(),
        main and coroutine.status(main), main and { coroutine.resume(main) } }
    end)()
    return type(main), is_main, main and coroutine.status(main), coroutine.isyieldable(), inner]] },
  { "yielding outside a coroutine and across a C call", [[
    return { pcall(function() coroutine.yield() end) },
      { coroutine.resume(coroutine.create(function() table.sort({ 1, 2 }, coroutine.yield) end)) }]] },
  { "trailing nils and long value lists", [[
    local unpack = table.unpack or unpack
    local echo = coroutine.wrap(function(...)
      local count = select("#", ...)
      while true do wait() count = select("#", coroutine.yield(unpack({}, 1, count))) end
    end)
    return select("#", echo(nil, nil)), select("#", echo()), select("#", echo(unpack({}, 1, 5000)))]] },
  { "the traceback of a suspended and of a failed coroutine", [[
    local co = coroutine.create(function()
      local function inner() wait() coroutine.yield() error("failure") end
      inner()
    end)
    coroutine.resume(co)
    local suspended_line = debug.getinfo(co, 1, "l").currentline
    coroutine.resume(co)
    return suspended_line, debug.traceback(co)]] },
  { "a message handler after a wait", [[
    return xpcall(function() wait() local value = nil; return value.field end,
      function(message) return message .. " at line " .. debug.getinfo(2, "l").currentline end)]] },
  { "load", [[
    return { load("return +", "=name") }, load("return ...", "name", "t")(1), { load("return 1", "=name", "b") },
      load("return value", "name", "t", { value = 2 })(), load("return type(string.rep)")()]] },
}

local LUA_54 = {
  { "closing coroutines in each status", [[
    local main, co = coroutine.running(), nil
    co = coroutine.create(function()
      wait()
      return { pcall(coroutine.close, co) }, { pcall(coroutine.close, main) },
        coroutine.wrap(function() return { pcall(function() coroutine.close(co) end) } end)()
    end)
    local failed = coroutine.create(error)
    coroutine.resume(failed, 42)
    return { coroutine.resume(co) }, { pcall(coroutine.close, main) }, { coroutine.close(failed) },
      { coroutine.close(failed) }, { coroutine.close(coroutine.create(print)) }, { pcall(coroutine.close, 1) }]] },
  { "an error of __close replaces that of a wrapped coroutine", [[
    return pcall(coroutine.wrap(function()
      local guard <close> = setmetatable({}, { __close = function(_, cause) error({ cause }) end })
      wait()
      error("first")
    end))]] },
  { "closing a coroutine from its own __close", [[
    local co, seen
    co = coroutine.create(function()
      local guard <close> = setmetatable({}, { __close = function()
        seen = { coroutine.status(co), coroutine.isyieldable(), pcall(coroutine.close, co) }
      end })
      coroutine.yield()
    end)
    coroutine.resume(co)
    return coroutine.close(co), seen, coroutine.status(co)]] },
  { "isyieldable with an argument", [[
    return coroutine.isyieldable((coroutine.running())), coroutine.isyieldable(coroutine.create(print)),
      pcall(coroutine.isyieldable, nil)]] },
  { "the frames under and above a coroutine call", [[
    local outer = coroutine.create(function()
      coroutine.wrap(function(parent) wait() coroutine.yield(debug.traceback(parent)) end)(coroutine.running())
      local _, frames = coroutine.resume(coroutine.create(debug.traceback), (coroutine.running()))
      coroutine.yield(frames)
    end)
    return select(2, coroutine.resume(outer)), debug.traceback(outer)]] },
}

parity_cases.list = COMMON
if _VERSION == "Lua 5.4" then
  for _, case in ipairs(LUA_54) do COMMON[#COMMON + 1] = case end
end

---Runs a case, and returns its results as a list.
function parity_cases.run(source, wait)
  return { assert(load("local wait = ...; " .. source, "=case"))(wait) }
end

return parity_cases
