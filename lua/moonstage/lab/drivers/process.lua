-- The lab driver that runs each node as a child process. session.lua describes the driver interface.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local native = core.lab_functions()

-- Each message from a child is preceded by its length in decimal digits, as written by lua/src/lab/process.c.
local HEADER_BYTES = 10
-- After a signal, the runtime waits only 0.25 s for the script to start the exit, so polls must be shorter.
local MAX_POLL_SECONDS = 0.05

---@class moonstage.ProcessDriver: moonstage.LabDriver
---@field private incarnations moonstage.LabIncarnation[]
---@field private ports userdata[]
---@field private settings string The encoded options of `ms.configure`.
local ProcessDriver = {}
ProcessDriver.__index = ProcessDriver

---Returns the command in MOONSTAGE_LUA, or else the interpreter that runs this script.
---@return string[] argv
local function get_interpreter_command()
  local argv, arguments, first = {}, rawget(_G, "arg"), 0
  for argument in (os.getenv("MOONSTAGE_LUA") or ""):gmatch("%S+") do argv[#argv + 1] = argument end
  if argv[1] then return argv end
  if type(arguments) ~= "table" then return { compat.is_luajit and "luajit" or "lua5.4" } end
  while arguments[first - 1] do first = first - 1 end
  return { arguments[first] }
end

---@param node_config moonstage.Config
---@return moonstage.LabDriver
function ProcessDriver.new(node_config)
  return setmetatable({
    settings = native.encode("lab.new", "configure", 1, node_config), secret = native.new_secret(),
    epoch = native.get_real_time(), incarnations = {}, ports = {},
    state_directory = native.create_temporary_directory(),
  }, ProcessDriver)
end

function ProcessDriver:now()
  return native.get_real_time() - self.epoch
end

function ProcessDriver:new_addresses(count)
  local list = {}
  for i = 1, count do
    local reservation, port = native.reserve_port()
    self.ports[#self.ports + 1], list[i] = reservation, ("127.0.0.1:%d"):format(port)
  end
  table.sort(list)
  return list
end

function ProcessDriver:start(incarnation)
  local argv = get_interpreter_command()
  argv[#argv + 1] = "-e"
  argv[#argv + 1] = ("package.path, package.cpath = %q, %q; require('moonstage.lab.node').run_process(%q)")
    :format(package.path, package.cpath, incarnation.name)
  local child, pid = native.start_child(compat.unpack(argv))
  incarnation.handle, incarnation.pid = { child = child, chunks = {}, size = 0, required_size = HEADER_BYTES }, pid
  self.incarnations[#self.incarnations + 1] = incarnation
  self:send(incarnation, self.settings)
end

function ProcessDriver.send(_, incarnation, payload)
  native.write_to_child(incarnation.handle.child, payload)
end

function ProcessDriver:apply_faults(incarnation, faults)
  incarnation.pending_fault_updates = incarnation.pending_fault_updates + 1
  self:send(incarnation, native.encode("lab:link", "value", 1, "apply_faults", faults))
end

function ProcessDriver.pause(_, incarnation, paused)
  native.signal_child(incarnation.handle.child, paused and "STOP" or "CONT")
end

function ProcessDriver.kill(_, incarnation)
  native.signal_child(incarnation.handle.child, "KILL")
end

function ProcessDriver.stop(_, incarnation)
  native.signal_child(incarnation.handle.child, "TERM")
end

---Appends `chunk` to the reader's buffer, and returns the payloads of the frames that are now complete.
---@param reader table
---@param chunk string
---@return string[]
local function read_frames(reader, chunk)
  reader.chunks[#reader.chunks + 1], reader.size = chunk, reader.size + #chunk
  if reader.size < reader.required_size then return {} end
  local data, offset, payloads = table.concat(reader.chunks), 1, {}
  while true do
    local available = #data - offset + 1
    reader.required_size = HEADER_BYTES + (available >= HEADER_BYTES
      and tonumber(data:sub(offset, offset + HEADER_BYTES - 1)) or 0)
    if available < reader.required_size then break end
    payloads[#payloads + 1] = data:sub(offset + HEADER_BYTES, offset + reader.required_size - 1)
    offset = offset + reader.required_size
  end
  reader.chunks, reader.size = { data:sub(offset) }, #data - offset + 1
  return payloads
end

function ProcessDriver:poll(deadline, on_message, on_exit)
  local children = {}
  for i, incarnation in ipairs(self.incarnations) do children[i] = incarnation.handle.child end
  native.await_children(math.max(0, math.min(deadline - self:now(), MAX_POLL_SECONDS)), compat.unpack(children))
  for i = #self.incarnations, 1, -1 do
    local incarnation = self.incarnations[i]
    local chunk, code = native.read_from_child(incarnation.handle.child)
    if not chunk then
      table.remove(self.incarnations, i)
      on_exit(incarnation, code)
    elseif chunk ~= "" then
      for _, payload in ipairs(read_frames(incarnation.handle, chunk)) do on_message(incarnation, payload) end
    end
  end
end

function ProcessDriver:close()
  for _, incarnation in ipairs(self.incarnations) do native.end_child(incarnation.handle.child) end
  for _, reservation in ipairs(self.ports) do native.release_port(reservation) end
  native.remove_directory(self.state_directory)
end

return ProcessDriver
