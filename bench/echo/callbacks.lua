-- An echo server on luv's callbacks. Prints its port.
local uv = require "luv"

local server = uv.new_tcp()
assert(server:bind("127.0.0.1", 0))
assert(server:listen(16384, function()
  local connection = uv.new_tcp()
  server:accept(connection)
  connection:nodelay(true)
  connection:read_start(function(_, data)
    if not data then return connection:close() end
    -- luv's fastest way: `write` alone costs a request and a callback.
    local sent = connection:try_write(data) or 0
    if sent < #data then connection:write(data:sub(sent + 1)) end
  end)
end))
print(server:getsockname().port)
io.stdout:flush()
uv.run()
