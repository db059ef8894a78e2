-- Compiles a prompt's entries so that top-level locals persist from one entry to the next.
--
-- They must remain real locals, because an actor may assign to a captured local but not to a global. Each is stored as
-- a *cell*: a function whose first upvalue is the variable. A later entry that mentions the variable is compiled inside
-- a `local` declaration of that name, and its upvalue is then joined to the cell's.
local compat = require "moonstage.util.compat"
local KEYWORDS = require "moonstage.cli.keywords"
local traceback = require "moonstage.cli.traceback"

local scope = {}

local CHUNK_NAME = traceback.ENTRY_CHUNK_NAME

---@class moonstage.Scope
---@field globals table
---@field cells table<string, function>
local Scope = {}
Scope.__index = Scope

---@param globals table
---@return moonstage.Scope
function scope.new(globals)
  return setmetatable({ globals = globals, cells = {} }, Scope)
end

---@param err string?
---@return boolean
local function is_incomplete_error(err)
  return err ~= nil and err:find("near '?<eof>'?$") ~= nil and not err:find("unfinished string", 1, true)
end

---Checks the syntax of an entry. An expression is converted to a `return` statement.
---@param source string
---@return string? statements
---@return string? err
---@return boolean? is_incomplete Whether more lines could make it valid.
function scope.parse(source)
  source = source:gsub("^%s*=", "")
  local expression, expression_error = load("return " .. source, CHUNK_NAME, "t")
  if expression then return "return " .. source end
  local statements, statement_error = load(source, CHUNK_NAME, "t")
  if statements then return source end
  local err = source:find("^%s*[%a_:;]") and statement_error or expression_error
  return nil, err, is_incomplete_error(statement_error) or is_incomplete_error(expression_error)
end

---Returns each distinct identifier in `source`. Words inside strings and comments are included, which is harmless.
---@param source string
---@return string[]
function scope.find_identifiers(source)
  local names, seen = {}, { _ENV = true }
  for name in source:gmatch("%f[%w_][%a_][%w_]*") do
    if not seen[name] and not KEYWORDS[name] then names[#names + 1], seen[name] = name, true end
  end
  return names
end

---@param name string
---@param value any
function Scope:set_local(name, value)
  self.cells[name] = function() return value end
end

---@param name string
---@return any
function Scope:get(name)
  if self.cells[name] then return self.cells[name]() end
  return self.globals[name]
end

---@param readers table<string, function> For each name, a closure created at the end of the entry that reads it.
function Scope:save_locals(readers)
  for name, reader in pairs(readers) do
    local captured = debug.getupvalue(reader, 1)
    if captured == name then
      self.cells[name] = reader
    elseif not captured and not compat.is_luajit then
      self:set_local(name, reader()) -- A <const> that the compiler has inlined.
    end
  end
end

---@param statements string A result of `scope.parse`.
---@return function
function Scope:compile(statements)
  local declared, readers = { "_save_locals_" }, {}
  for i, name in ipairs(scope.find_identifiers(statements)) do
    declared[#declared + 1] = self.cells[name] and name or nil
    readers[i] = ("%s = function() return %s end"):format(name, name)
  end
  local head = ("local %s = ...; return function(...) %s\n"):format(table.concat(declared, ", "), statements)
  -- No statement can follow a `return`, so this fails to compile for such an entry, whose locals are not saved.
  local saving_chunk = statements:find("%f[%w_]local%f[^%w_]")
    and load(("%s;_save_locals_{ %s } end"):format(head, table.concat(readers, ", ")), CHUNK_NAME, "t", self.globals)
  local factory, err = saving_chunk, nil
  if not factory then factory, err = load(head .. "end", CHUNK_NAME, "t", self.globals) end
  if not factory then error(err, 0) end
  -- Disable the JIT: Ctrl-C cannot interrupt a compiled loop, and LuaJIT would treat a joined local as a constant.
  if compat.is_luajit then rawget(_G, "jit").off(factory, true) end
  local entry = factory(function(new_readers) self:save_locals(new_readers) end)
  for index = 1, debug.getinfo(entry, "u").nups do
    local cell = self.cells[debug.getupvalue(entry, index)]
    if cell then debug.upvaluejoin(entry, index, cell, 1) end
  end
  return entry
end

---Runs an entry, and stores its first result in `_`.
---@async
---@param statements string
---@return { n: integer, [integer]: any } results
function Scope:run(statements)
  local results = compat.pack(self:compile(statements)())
  if results.n > 0 then self:set_local("_", results[1]) end
  return results
end

return scope
