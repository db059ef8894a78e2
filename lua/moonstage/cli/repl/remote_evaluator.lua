-- Evaluates a prompt's entries on another node: a lab node, or the target of `moonstage attach`. The prompt's variables
-- are state of this module, so they belong to the VM in which the entries run.
local core = require "moonstage.core"
local ms = require "moonstage"
local scope = require "moonstage.cli.repl.scope"
local traceback = require "moonstage.cli.traceback"
local values = require "moonstage.cli.render.values"

local remote_evaluator = {}

local MAX_OUTLINE_FIELDS = 100

---Copies of variables from the prompt's process. The node's own variables shadow them.
local inherited_globals = setmetatable({ ms = ms }, { __index = _G })

remote_evaluator.variables = scope.new(setmetatable({}, { __index = inherited_globals }))

---Describes each variable for tab completion: "ref" for a ref, or else the set of its string keys.
---@return table<string, any>
local function build_outline()
  local outline = {}
  for _, names in ipairs { remote_evaluator.variables.globals, remote_evaluator.variables.cells } do
    for name in next, names do
      local value, fields, count = remote_evaluator.variables:get(name), {}, 0
      for key in next, type(value) == "table" and value or {} do
        count = count + 1
        if count > MAX_OUTLINE_FIELDS then break end
        if type(key) == "string" then fields[key] = true end
      end
      if type(name) == "string" then outline[name] = core.is_ref(value) and "ref" or fields end
    end
  end
  return outline
end

---Runs in the prompt's process. Returns a scope with the same completions as the node's scope.
---@param outline table<string, any>? From `evaluate`.
---@param globals table
---@return moonstage.Scope
function remote_evaluator.create_completion_scope(outline, globals)
  local names = setmetatable({ ms = ms }, { __index = globals })
  for name, description in pairs(outline or {}) do names[name] = description == "ref" and ms.self() or description end
  return scope.new(names)
end

---Evaluates one entry. `text` is its formatted results, or its error.
---@async
---@param statements string
---@param format_options moonstage.FormatOptions
---@param copies table<string, any> Variables to make visible to the entry.
---@return { ok: boolean, text: string?, outline: table<string, any> }
function remote_evaluator.evaluate(statements, format_options, copies)
  for name, value in pairs(copies) do inherited_globals[name] = value end
  local ok, text = xpcall(function()
    return values.format(remote_evaluator.variables:run(statements), format_options)
  end, traceback.format_error)
  return { ok = ok, text = text, outline = build_outline() }
end

---The behaviour that evaluates the entries of an attached prompt. Other messages stay in its mailbox, so that entries
---can receive them.
---@async
---@param output moonstage.Ref
function remote_evaluator.evaluator(output)
  local function print_remotely(...)
    local parts = { ... }
    for i = 1, select("#", ...) do parts[i] = tostring(parts[i]) end
    output:tell("print", table.concat(parts, "\t"))
  end
  -- os.exit() is the usual way to leave a Lua prompt, but here it would stop a node of a running cluster.
  local guarded_os = {}
  for name, value in pairs(os) do guarded_os[name] = value end
  function guarded_os.exit()
    error("os.exit would end the node; type exit to detach, or ms.shutdown() to stop the node", 0)
  end
  while true do
    local entry_id, statements, format_options = ms.receive("$entry")
    local result = remote_evaluator.evaluate(statements, format_options, { print = print_remotely, os = guarded_os })
    output:tell("result", entry_id, result)
  end
end

---The behaviour of an isolated actor that keeps the VM alive, so that the variables survive when an evaluator is
---killed.
---@param output moonstage.Ref
---@return table handlers
function remote_evaluator.vm_owner(output)
  return { start = function() return ms.spawn { remote_evaluator.evaluator, output, near = ms.self() } end }
end

return remote_evaluator
