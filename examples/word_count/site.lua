-- Pages on loopback for the default run: three good ones, one that is missing and one that never comes.
local net = require "moonstage.io"

local site = {}

local PAGES = {
  ["/moon"] = [[<html><head><style>p { color: silver }</style></head>
    <body><h1>The moon</h1><p>The moon has no light of its own; the sun lends it.</p></body></html>]],
  ["/stage"] = [[<h1>The stage</h1><!-- a draft --><p>An actor waits in the wings, and an actor takes the stage.</p>
    <script>if (1 < 2) applaud("unseen")</script>]],
  ["/play"] = "<p>The moon is an <em>actor</em>&nbsp;and the night is its stage.</p>",
}

local function answer(connection)
  local path = (connection:read_line(5) or ""):match("^GET (%S+)")
  repeat until (connection:read_line(5) or "") == ""
  if path == "/slow" then
    connection:read() -- Until the client gives up.
    return
  end
  local body = PAGES[path] or ""
  connection:write(("HTTP/1.1 %s\r\ncontent-type: text/html\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s")
    :format(PAGES[path] and "200 OK" or "404 Not Found", #body, body), 5)
end

---Serves the pages until the caller ends.
---@return string[] urls
function site.serve()
  local server, urls = net.listen("127.0.0.1:0"), {}
  server:serve(answer)
  for i, page in ipairs { "moon", "slow", "stage", "missing", "play" } do
    urls[i] = ("http://%s/%s"):format(server.address, page)
  end
  return urls
end

return site
