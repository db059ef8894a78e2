-- The extra setup of a worker VM, in which many actors share one Lua state.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"
local coroutines = require "moonstage.vm.coroutines"

local worker_vm = {}

function worker_vm.set_up()
  coroutines.set_up()
  math.randomseed(math.floor(core.random() * 2 ^ 53))
  if compat.is_luajit then require("moonstage.vm.luajit.trace_limits").set_up() end
  local startup_module = core.get_startup_module()
  if startup_module then require(startup_module).set_up() end
  require("moonstage.vm.globals").install_guard()
end

return worker_vm
