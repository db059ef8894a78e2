-- The `coroutine` library of a worker VM. A wait inside a user's coroutine suspends the actor's fiber, and that fiber
-- appears as the main thread. coroutine.c implements this for Lua 5.4; LuaJIT needs it in Lua, since it cannot resume a
-- C function after a yield.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local coroutines = {}

local library = coroutine --[[@as table<string, function>]]
local create, resume, yield, status = library.create, library.resume, library.yield, library.status
local enter, leave = core.enter, core.leave

---Calls `f`, and `on_wait` each time that it begins to wait. `on_wait` may tell, but not wait or raise.
---@async
---@param f function
---@param on_wait function
function coroutines.call_with_wait_hook(f, on_wait)
  local co = create(f)
  enter(co)
  local ok, err = resume(co)
  while leave(co) do
    on_wait()
    yield()
    ok, err = resume(co)
  end
  if not ok then error(err, 0) end
  if status(co) ~= "dead" then error("attempt to yield from outside a coroutine", 0) end
end

---Invalid arguments go to the standard function in a tail call, so that it raises its own error at the user's line.
local function install_luajit_library()
  local wrap, isyieldable = library.wrap, library.isyieldable
  local check_yield, get_running, is_busy = core.check_yield, core.get_running, core.is_busy
  local error, select, type = error, select, type
  -- True in a build with LUAJIT_ENABLE_LUA52COMPAT.
  local exposes_main_thread = select("#", library.running()) == 2

  ---@async
  local function finish_resume(co, ...)
    if not leave(co) then return ... end
    yield()
    return finish_resume(co, resume(co))
  end

  ---@async
  local function resume_coroutine(...)
    local co = ...
    if type(co) ~= "thread" then return resume(...) end
    if enter(co) then return finish_resume(co, resume(...)) end
    return false, "cannot resume running coroutine"
  end

  local function unwrap_results(ok, ...)
    if ok then return ... end
    error((...), type((...)) == "string" and 2 or 0)
  end

  library.resume = resume_coroutine

  function library.wrap(...)
    if type((...)) ~= "function" then return wrap(...) end
    local co = create(...)
    return function(...) return unwrap_results(resume_coroutine(co, ...)) end
  end

  function library.yield(...)
    check_yield()
    return yield(...)
  end

  function library.status(...)
    if is_busy(...) and status(...) ~= "running" then return "normal" end
    return status(...)
  end

  function library.running()
    local co, is_main = get_running()
    if exposes_main_thread then return co, is_main end
    return not is_main and co or nil
  end

  function library.isyieldable()
    return isyieldable() and not select(2, get_running())
  end
end

function coroutines.set_up()
  if compat.is_luajit then install_luajit_library() else core.install_coroutine_library(library) end
end

return coroutines
