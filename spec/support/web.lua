-- Runs http_server.lua for the duration of the enclosing `describe` block. Actors must not capture
-- this module.
local busted = require "busted"
local certificates = require "spec.support.certificates"
local shell = require "spec.support.shell"

---@return table server Filled in at setup with `files`, the certificate directory, and the base URLs `plain` and
---`other` (HTTP), `secure` (HTTPS), `mutual` (HTTPS with client certificates) and `absent` (no listener).
return function()
  local server, pipe, pid = {}, nil, nil
  busted.setup(function()
    server.files = certificates()
    local command = "lua5.4 -E spec/support/http_server.lua " .. shell.quote(server.files)
    pipe = assert(io.popen("echo $$; exec timeout 1500 " .. command))
    pid = pipe:read("*l")
    local ports = assert(pipe:read("*l"), "the server did not start"):gmatch("%d+")
    for _, name in ipairs { "plain", "other", "secure", "mutual", "absent" } do
      server[name] = ((name == "secure" or name == "mutual") and "https" or "http") .. "://127.0.0.1:" .. ports()
    end
  end)
  busted.teardown(function()
    shell.run(("kill %d; rm -r %s"):format(tonumber(pid), shell.quote(server.files)))
    pipe:close()
  end)
  return server
end
