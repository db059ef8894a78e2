-- An echo server with an actor for each connection. Prints its port.
local ms = require "moonstage"
local net = require "moonstage.io"

ms.configure { log_level = "off" }

local server = net.listen(0)
server:serve(function(connection)
  while true do
    local data = connection:read()
    if not data then return end
    connection:write(data)
  end
end)
print(server.port)
io.stdout:flush()
ms.wait()
