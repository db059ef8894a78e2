local suite = require "spec.support.suite"
local web = require "spec.support.web"

describe("an HTTP request whose ca_file is slow to read", function()
  local server = web()

  it("does not block the I/O of other actors", function()
    assert.equal("x\n", suite.run_script(([[
      local http, net = require "moonstage.http", require "moonstage.io"
      local url, directory = %q, %q
      local fifo = directory .. "/ca.fifo"
      net.run { "mkfifo", fifo }
      local function get_body() return http.get(url, { ca_file = fifo, timeout = 60 }).body end
      local body = ms.spawn { function() return { get = get_body } end, isolated = true }:ask_async("get")
      -- This open returns once the request has opened the FIFO, and reading the certificate needs the loop.
      local writer = assert(io.open(fifo, "w"))
      writer:write(net.run { "cat", directory .. "/ca.pem" }.stdout)
      writer:close()
      print(body:await(60))
    ]]):format(server.secure .. "/bytes?size=1", server.files)).stdout)
  end)
end)
