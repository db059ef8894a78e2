-- `moonstage run`: runs a script, optionally as a cluster node.
local arguments = require "moonstage.cli.arguments"
local cluster_node = require "moonstage.cli.cluster_node"
local compat = require "moonstage.util.compat"
local console = require "moonstage.cli.console"
local ms = require "moonstage.actor.api"
local traceback = require "moonstage.cli.traceback"

---@param path string
---@return function
local function load_script(path)
  local script, err = loadfile(path ~= "-" and path or nil)
  if not script and path ~= "-" then console.read_file(path, "the script") end -- Fails with a clearer message.
  if not script then console.fail("%s", err) end
  ---@cast script -nil
  console.add_module_directory(path)
  return script
end

---@type moonstage.Subcommand
local command = {
  operands = "SCRIPT [ARGUMENT...]",
  stops_at_operand = true,
  description = [[
Runs a Lua script, and ends when its actors have finished their work. SCRIPT may be - for standard input.
With --name, --listen, --advertise, --seeds or --roles, or their environment variables, it first joins a cluster:

  moonstage run --name a --listen 127.0.0.1:7001 --wait app.lua
  moonstage run --name b --seeds 127.0.0.1:7001 --wait app.lua]],
  flags = arguments.concat_flags({ { "wait", "keep running until a signal; SCRIPT is then optional" } },
    cluster_node.FLAGS),
  ---@async
  run = function(options, operands)
    if not operands[1] and not options.wait then
      console.fail_usage("no script specified; usage: moonstage run [options] SCRIPT [ARGUMENT...]")
    end
    local script = operands[1] and load_script(operands[1])
    cluster_node.start(options, options)
    if script then
      -- Rebuild `arg` as the interpreter does: the script at index 0, and what precedes it at negative indexes.
      local script_index, script_arguments = #arg - #operands + 1, {}
      for i, argument in pairs(arg) do script_arguments[i - script_index] = argument end
      rawset(_G, "arg", script_arguments)
      local ok, err = xpcall(script, traceback.format_error, compat.unpack(operands, 2))
      if not ok then console.fail("%s", err) end
    end
    if options.wait then ms.wait() end
  end,
}

return command
