-- A TCP relay on loopback, run by actors of the spec's own system.
local io = require "moonstage.io"
local ms = require "moonstage"

local relay = {}

local function copy_bytes(from, to, parent, bytes_per_second)
  pcall(function()
    for chunk in function() return from:read() end do
      to:write(chunk)
      if bytes_per_second then ms.sleep(#chunk / bytes_per_second) end
    end
  end)
  parent:tell("ended")
end

local function relay_connection(client, target, options)
  local connected, server = pcall(io.connect, target)
  if connected then
    ms.spawn(copy_bytes, client:share(), server:share(), ms.self(), options.bytes_per_second)
    ms.spawn(copy_bytes, server:share(), client:share(), ms.self(), options.bytes_per_second)
    ms.receive("ended")
  end
  if options.silent then ms.receive("never") end
  client:close()
  if connected then server:close() end
end

---Starts a relay to `target`. With `silent`, a client's connection stays open after the target has closed, as
---it can behind a forwarded port.
---@param options { silent?: boolean, bytes_per_second?: number }
---@return string address
function relay.start(target, options)
  local server = io.listen("127.0.0.1:0")
  local address = server.address
  server:serve(relay_connection, target, options)
  return address
end

return relay
