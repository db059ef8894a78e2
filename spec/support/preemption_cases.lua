-- Programs for preemption_spec.lua. Each has a module `main`, and may have a module `lib`, which
-- `main` sees under that name. Two actors on one VM call `main.run()`, or run `handler`.
-- `spin()` is a long stateless loop that records whether the other actor ran during it.
local cases = {}

local STACK = [[
  M.__index = M
  function M.new() return setmetatable({ items = {} }, M) end
  function M:push(item) self.items[#self.items + 1] = item end
  function M:fill() self:push(1); spin(); self:push(2) end
  function M:count() spin(); return #self.items end]]
local FILL = "function M.fill(t) t[1] = 1; spin(); t[2] = 2 end"
local READ = "function M.read(t) spin(); return t[1] end"

---Programs in which `spin` runs while module-level state may be partly updated.
cases.atomic = {
  ["assigns a module-level variable"] = { main = "local n = 0; function M.run() n = n + 1; spin() end" },
  ["assigns it in a nested closure"] = {
    main = "local n; function M.run() (function() n = true end)(); spin() end" },
  ["assigns it in a helper"] = {
    main = "local n; local function set(x) n = x end; function M.run() set(1); spin(); set(2) end" },
  ["only reads state that another function writes"] = {
    main = "local t = {}; function M.set() t.x = 1 end; function M.run() spin(); return t.x end" },
  ["writes a field of the module table"] = { main = "function M.run() M.n = 1; spin() end" },
  ["writes a nested table"] = { main = "local t = { a = { b = {} } }; function M.run() t.a.b.c = 1; spin() end" },
  ["writes a global"] = { main = "counter = 0; function M.run() counter = counter + 1; spin() end" },
  ["writes through a local alias"] = { main = "local t = {}; function M.run() local u = t; u[1] = 1; spin() end" },
  ["writes through an alias chosen by 'or'"] = {
    main = "local t = {}; function M.run(u) local v = u or t; v[1] = 1; spin() end" },
  ["writes through an alias set in a later iteration"] = {
    main = "local t = {}; function M.run() local u = {}; for _ = 1, 2 do u[1] = 1; u = t end; spin() end" },
  ["writes through an alias set by a closure"] = {
    main = "local t = {}; function M.run() local u; local function f() u = t end; f(); u[1] = 1; spin() end" },
  ["writes through a new table"] = {
    main = "local t = {}; function M.run() local c = { t = t }; c.t[1] = 1; spin() end" },
  ["writes through a getter"] = {
    main = "local t = {}; local function get() return 1, t end; function M.run() select(2, get())[1] = 1; spin() end" },
  ["writes through varargs"] = {
    main = "local t = {}; local function f(...) ({ ... })[2].x = 1 end; function M.run() f(1, t); spin() end" },
  ["writes elements found by ipairs"] = {
    main = "local t = { {}, {} }; function M.run() for _, e in ipairs(t) do e.x = 1 end; spin() end" },
  ["writes keys found by pairs"] = {
    main = "local t = { [{}] = 1 }; function M.run() for k in pairs(t) do k.x = 1 end; spin() end" },
  ["writes one of many elements"] = {
    main = "local t = {}; for i = 1, 50 do t[i] = {} end; function M.run() t[#t].x = 1; spin() end" },
  ["writes the end of a linked list"] = { main = [[
    local list; for _ = 1, 50 do list = { next = list } end
    function M.run() local n = list; while n.next do n = n.next end; n.x = 1; spin() end]] },
  ["calls table.insert"] = { main = "local t = {}; function M.run() table.insert(t, 1); spin() end" },
  ["calls an alias of table.remove"] = {
    main = "local t, remove = { 1, 2 }, table.remove; function M.run() remove(t); spin() end" },
  ["calls rawset under pcall"] = { main = "local t = {}; function M.run() pcall(rawset, t, 1, 1); spin() end" },
  ["passes a table to a callback"] = {
    main = "local t = {}; function M.run(f) f(t); spin() end", handler = "main.run(function(t) t.x = 1 end)" },
  ["memoizes in __index"] = { main = [[
    local memo = setmetatable({}, { __index = function(t, k) spin(); t[k] = k; return k end })
    function M.run() return memo[ms.self()] end]] },
  ["writes self in a method of the module"] = {
    main = "function M:run() self.x = 1; spin() end", handler = "main:run()" },
  ["reads self while another method writes it"] = {
    main = "function M:set() self.x = 1 end; function M:run() spin(); return self.x end", handler = "main:run()" },
  ["calls a method of a module-level object"] = {
    lib = STACK, main = "local s = lib.new(); function M.run() s:push(1); spin() end" },
  ["tail-calls a method of a module-level object"] = {
    lib = STACK, main = "local s = lib.new(); function M.run() return s:fill() end" },
  ["has a script call a method of an exported object"] = {
    lib = STACK, main = "M.stack = lib.new()", handler = "main.stack:fill()" },
  ["has a script call a reading method of an exported object"] = {
    lib = STACK, main = "M.stack = lib.new()", handler = "main.stack:count()" },
  ["passes a table to a library that writes it"] = {
    lib = FILL, main = "local t = {}; function M.run() lib.fill(t); return t end" },
  ["tail-calls a library that writes its table"] = {
    lib = FILL, main = "local t = {}; function M.run() return lib.fill(t) end" },
  ["tail-calls a library that reads its table"] = {
    lib = READ, main = "local t = {}; function M.run() t[1] = 1; return lib.read(t) end" },
  ["tail-calls a library with a table that it has just stored"] = { lib = FILL, main = [[
    local entries = {}
    function M.run() entries.last = entries.last or {}; return lib.fill(entries.last) end]] },
  ["tail-calls a library with a new table in large state"] = { lib = FILL, main = [[
    local entries = {}
    for i = 1, 5000 do entries[i] = i end
    function M.run() lib.fill({}, 0); entries.last = entries.last or {}; return lib.fill(entries.last) end]] },
  ["tail-calls a library with a continuation"] = {
    lib = "function M.call(f) spin(); f() end",
    main = "local busy; function M.run() busy = true; return lib.call(function() busy = false end) end" },
  ["calls a closure made while it loaded"] = {
    lib = "function M.new_counter() local n = 0; return function() n = n + 1 end end",
    main = "local count = lib.new_counter(); function M.run() count(); spin() end" },
  ["exports a closure made while it loaded"] = {
    lib = "function M.new_counter() local n = 0; return function() n = n + 1; spin() end end",
    main = "M.run = lib.new_counter()" },
  ["writes a table that a library returns"] = {
    lib = "local t = {}; function M.get() return t end", main = "function M.run() lib.get().x = 1; spin() end" },
  ["writes a module that it requires in a function"] = {
    lib = "", main = "function M.run() require('LIB').x = 1; spin() end" },
  ["writes a module-level table kept in an instance"] = { main = [[
    local cache = {}
    M.__index = M
    function M.new() return setmetatable({ cache = cache }, M) end
    function M:reset() self.cache.x = nil end
    function M:run() self:reset(); spin() end]], handler = "main.new():run()" },
  ["has a script write its table"] = { main = "M.t = {}", handler = "main.t.x = 1; spin()" },
  ["resumes a module-level coroutine"] = {
    main = "M.run = coroutine.wrap(function() while true do spin(); coroutine.yield() end end)" },
  ["runs a coroutine of its own while it updates state"] = {
    main = "local n; function M.run() n = 1; coroutine.wrap(spin)() end" },
  ["is below a deep stateless recursion"] = {
    lib = "function M.descend(n) if n > 0 then M.descend(n - 1) else spin() end end",
    main = "local n; function M.run() n = 1; lib.descend(300); n = 0 end" },
  ["keeps state in a set of handlers"] = {
    main = "local n; M.handlers = ms.handlers { set = function() n = 1 end }; function M.run() spin(); return n end" },
  ["sets a library's variable and gets it later"] = {
    lib = "local v; function M.set(x) v = x end; function M.get() return v end",
    main = "function M.run() lib.set(1); spin(); return lib.get() + 1 end" },
  ["sets a library's field and reads it later"] = {
    lib = "function M.set(x) M.value = x end", main = "function M.run() lib.set(1); spin(); return lib.value end" },
  ["has a script fill and drain a library's buffer"] = { main = "", lib = [[
    local buffer = {}
    local function append(s) buffer[#buffer + 1] = s end
    function M.add(s) append(s) end
    function M.drain() local s = table.concat(buffer); buffer = {}; return s end]],
    handler = "lib.add('a'); spin(); assert(lib.drain())" },
  ["reads a library's context in a callback"] = {
    lib = "local v; function M.with(x, f) v = x; return f() end; function M.print() print(v) end",
    main = "function M.run() return lib.with(1, function() spin(); if not lib then lib.print() end end) end" },
  ["seeds the random number generator"] = { main = "function M.run() math.randomseed(1); spin() end" },
}

---Programs in which `spin` runs with no module-level state in use.
cases.preemptible = {
  ["calls its own functions"] = { main = "function M.step() spin() end; function M.run() M.step() end" },
  ["tail-calls a library"] = { lib = READ, main = "function M.run() return lib.read({}) end" },
  ["has a library fill a new table"] = { lib = FILL, main = "function M.run() lib.fill({}) end" },
  ["uses instances of a class"] = { lib = STACK, main = "function M.run() local s = lib.new(); s:fill() end" },
  ["uses a class that assigns self.__index"] = { main = [[
    function M:new() self.__index = self; return setmetatable({}, self) end
    function M:fill() self.x = 1; spin() end
    function M.run() M:new():fill() end]] },
  ["uses a callable class with a parent"] = { lib = STACK, main = [[
    local Child = setmetatable({}, { __index = lib, __call = function(c) return setmetatable({ items = {} }, c) end })
    Child.__index = Child
    function M.run() Child():fill() end]] },
  ["iterates over constant tables"] = { main = [[
    local ROWS, NAMES = { { weight = 1 }, { weight = 2 } }, { a = "x" }
    function M.run()
      local totals = {}
      for i, row in ipairs(ROWS) do for _, name in pairs(NAMES) do totals[name] = row.weight * i; spin() end end
    end]] },
  ["passes fields of many constant rows to a callback"] = { main = [[
    local ROWS = {}
    for i = 1, 50 do ROWS[i] = { name = "row" .. i } end
    function M.run(f) f(ROWS[#ROWS].name); spin() end]], handler = "main.run(function() end)" },
  ["walks a constant linked list"] = { main = [[
    local list; for _ = 1, 50 do list = { next = list } end
    function M.run() local n, t = list, {}; while n do t[#t + 1], n = true, n.next end; spin() end]] },
  ["passes a constant table to a library that reads it"] = {
    lib = READ, main = "local T = { 1 }; function M.run() return lib.read(T) end" },
  ["uses aliases of standard functions"] = { main = [[
    local floor, concat, insert, T = math.floor, table.concat, table.insert, { "a" }
    function M.run() local t = {}; insert(t, floor(1.5)); insert(t, concat(T)); spin() end]] },
  ["substitutes from a constant table"] = {
    main = "local ESCAPES = { a = 'b' }; function M.run(s) s = s:gsub('.', ESCAPES); spin() end",
    handler = "main.run('a')" },
  ["keeps enum constants in new tables"] = { main = [[
    M.IDLE, M.BUSY = {}, {}
    local function start(job) job.state = M.BUSY; spin() end
    function M.run() start({ state = M.IDLE }) end]] },
  ["sends constant tables"] = {
    main = "local T = {}; function M.run() ms.parent():tell('ignored', T); spin() end" },
  ["dispatches through a table of functions"] = { main = [[
    local OPS = { a = function(t) t.x = 1; spin() end, b = function() end }
    function M.run(name) OPS[name]({}) end]], handler = "main.run('a')" },
  ["exports a set of handlers"] = { main = [[
    function M.run(state) state.x = 1; spin() end
    M.handlers = ms.handlers { run = M.run }
    function M.behaviour() return M.handlers, {} end]], handler = "main.run({})" },
  ["keeps state in closures that each actor makes"] = {
    main = "function M.new() local n = 0; return function() n = n + 1; spin() end end", handler = "main.new()()" },
  ["builds its tables with a function that only loading uses"] = {
    main = "local T = {}; local function add(k) T[k] = 1 end; add('a'); function M.run() spin(); return T.a end" },
  ["has called a stateful library, which has returned"] = {
    lib = "local n = 0; function M.count(t) n = n + #t end",
    main = "local T = {}; function M.run() lib.count(T); spin() end" },
  ["calls several functions of a logger"] = {
    lib = "local n = 0; function M.info() n = n + 1 end; function M.warn() n = n + 1 end",
    main = "function M.run() lib.info(); spin(); lib.warn() end" },
  ["encodes and decodes with dkjson, which caches the decimal point"] = { main = [[
    local json = require "dkjson"
    function M.run() local text = json.encode({ 0.5 }); spin(); return json.decode(text) end]] },
  ["calls a library's memoized and pure functions"] = { lib = [[
    local cache = {}
    function M.get(k) cache[k] = cache[k] or M.double(k); return cache[k] end
    function M.get_next(k) return M.get(k + 1) end
    function M.double(x) return 2 * x end]],
    main = "function M.run() local x = lib.get(1); spin(); return x + lib.get_next(2) + lib.double(3) end" },
  ["is called by a script that uses a stateful module"] = {
    lib = "local t = {}; function M.log() t[#t + 1] = 1 end", main = "function M.run() spin() end",
    handler = "lib.log(); return main.run({})" },
  ["runs in a coroutine under pcall"] = { main = "function M.run() pcall(coroutine.wrap(spin)) end" },
  ["recurses deeply"] = {
    main = "function M.run(n) if n > 0 then M.run(n - 1) else spin() end end", handler = "main.run(300)" },
  ["prints to standard error"] = { main = "function M.run() io.stderr:write(''); spin() end" },
}

return cases
