-- The lab driver that runs the nodes in the deterministic simulator. session.lua describes the driver interface.
local config = require "moonstage.vm.config"
local core = require "moonstage.core"
local node_agent = require "moonstage.lab.node"

local native = core.lab_functions()

local FIRST_PORT, SIGKILL_EXIT_CODE = 7001, 137
-- Virtual time advances in slices, so that the interpreter can handle Ctrl-C between them.
local MAX_SLICE_SECONDS = 10

---@class moonstage.SimulatedDriver: moonstage.LabDriver
---@field private simulator userdata
---@field private incarnations table<integer, moonstage.LabIncarnation>
---@field private pending_exits { incarnation: moonstage.LabIncarnation, code: integer }[] For `poll` to report.
---@field private settings table
---@field private address_count integer
local SimulatedDriver = {}
SimulatedDriver.__index = SimulatedDriver

---@param seed integer
---@param settings moonstage.Config
---@param one_vm? boolean
---@return moonstage.LabDriver
function SimulatedDriver.new(seed, settings, one_vm)
  return setmetatable({
    simulator = native.create_simulator(seed, one_vm), settings = config.parse("lab.new: configure", settings),
    secret = "the secret of a simulated lab", epoch = 0, incarnations = {}, pending_exits = {}, address_count = 0,
  }, SimulatedDriver)
end

function SimulatedDriver:now()
  return native.get_simulated_time(self.simulator)
end

function SimulatedDriver:new_addresses(count)
  local list = {}
  for i = 1, count do list[i] = ("sim:%d"):format(FIRST_PORT + self.address_count + i - 1) end
  self.address_count = self.address_count + count
  return list
end

function SimulatedDriver:start(incarnation)
  incarnation.handle = native.start_node(self.settings, self.simulator, incarnation.name, nil, node_agent.run_script)
  self.incarnations[incarnation.handle] = incarnation
end

function SimulatedDriver:send(incarnation, payload)
  native.send_message(self.simulator, incarnation.handle, payload)
end

function SimulatedDriver:apply_faults(incarnation, faults)
  for _, fault in ipairs(faults) do
    native.apply_link_fault(self.simulator, incarnation.handle, fault.address, fault.cut, fault.delay, fault.jitter,
      fault.loss)
  end
end

function SimulatedDriver:pause(incarnation, paused)
  native.pause_node(self.simulator, incarnation.handle, paused)
end

function SimulatedDriver:kill(incarnation)
  native.crash_node(self.simulator, incarnation.handle)
  self.pending_exits[#self.pending_exits + 1] = { incarnation = incarnation, code = SIGKILL_EXIT_CODE }
end

function SimulatedDriver:stop(incarnation, code, seconds)
  local has_finished = native.shut_down_node(self.simulator, incarnation.handle,
    seconds or self.settings.shutdown_timeout or 5)
  local exit_code = (has_finished or code ~= 0) and code or 1
  self.pending_exits[#self.pending_exits + 1] = { incarnation = incarnation, code = exit_code }
end

function SimulatedDriver:poll(deadline, on_message, on_exit)
  if not self.pending_exits[1] then
    native.advance(self.simulator, math.min(deadline, self:now() + MAX_SLICE_SECONDS))
  end
  for handle, payload in native.take_report, self.simulator do on_message(self.incarnations[handle], payload) end
  while self.pending_exits[1] do
    local exit = table.remove(self.pending_exits, 1)
    self.incarnations[exit.incarnation.handle] = nil
    on_exit(exit.incarnation, exit.code)
  end
end

function SimulatedDriver:close()
  native.close_simulator(self.simulator)
end

return SimulatedDriver
