-- Files, TCP and child processes, for bench/survey.lua.
local S = require "moonstage.stream"
local measure = require "bench.measure"
local ms = require "moonstage"
local net = require "moonstage.io"

local LINE, KILOBYTE = ("x"):rep(39) .. "\n", ("x"):rep(1024)
local COUNT = S.fold(0, function(count) return count + 1 end)

local cases = {}

---Runs `work(n, path)` in an actor, which closes all that it opened. `work` returns the number of units that it
---processed.
---@param name string
---@param size integer
---@param work fun(n: integer, path: string): number
local function case(name, size, work)
  local function run(n)
    local path, worker = os.tmpname(), ms.spawn(function() return { work = work } end)
    local count = worker:ask_within(600, "work", n, path)
    worker:stop()
    os.remove(path)
    measure.check("the count", n, count)
  end
  cases[#cases + 1] = { name = name, size = size, run = run }
end

local function count_lines(stream)
  local count = 0
  for _ in stream:lines() do count = count + 1 end
  return count
end

local function count_deliveries(stream)
  local count = 0
  stream:deliver { by = "line" }
  while ms.receive() == "data" do count = count + 1 end
  return count
end

local function lines(n)
  return S.range(1, n):map(function() return LINE end)
end

-- Files

local function write_lines_file(n, path)
  net.write_file(path, LINE:rep(n))
  return net.open(path)
end

case("file:read_line", 50000, function(n, path) return count_lines(write_lines_file(n, path)) end)
case("file:deliver, lines", 50000, function(n, path) return count_deliveries(write_lines_file(n, path)) end)
case("file:read(40)", 50000, function(n, path)
  local file, count = write_lines_file(n, path), 0
  while file:read(#LINE) do count = count + 1 end
  return count
end)
case("file:write, lines", 1000, function(n, path)
  local file = net.open(path, "w")
  for _ = 1, n do file:write(LINE) end
  return file:seek() / #LINE
end)
case("file:seek and read", 500, function(n, path)
  local file, bytes = write_lines_file(n, path), 0
  for i = n - 1, 0, -1 do
    file:seek("set", i * #LINE)
    bytes = bytes + #file:read(#LINE)
  end
  return bytes / #LINE
end)
case("write_file and read_file, KiB", 4000, function(n, path)
  net.write_file(path, KILOBYTE:rep(n))
  return #net.read_file(path) / #KILOBYTE
end)
case("read_file, small files", 300, function(n, path)
  local bytes = 0
  net.write_file(path, LINE)
  for _ = 1, n do bytes = bytes + #net.read_file(path) end
  return bytes / #LINE
end)
case("stat", 1000, function(n, path)
  local count = 0
  for _ = 1, n do count = count + (net.stat(path).type == "file" and 1 or 0) end
  return count
end)
case("S.to_file and S.file_lines", 30000, function(n, path)
  lines(n):run(S.to_file(path)):await()
  return S.file_lines(path):run(COUNT):await()
end)

-- TCP

local function serve(...)
  local server = net.listen(0)
  server:serve(...)
  return server.address
end

local function echo(connection)
  for line in connection:lines() do connection:write(line .. "\n") end
end

local function sending(piece, times)
  return net.connect(serve(function(connection) connection:write(piece:rep(times)) end))
end

case("TCP round trips", 1000, function(n)
  local connection, count = net.connect(serve(echo)), 0
  for _ = 1, n do
    connection:write(LINE)
    count = count + (#connection:read_line() + 1) / #LINE
  end
  return count
end)
case("TCP writes, lines", 6000, function(n)
  return count_lines(net.connect(serve(function(connection)
    for _ = 1, n do connection:write(LINE) end
  end)))
end)
case("TCP read_line", 50000, function(n) return count_lines(sending(LINE, n)) end)
case("TCP deliver, lines", 50000, function(n) return count_deliveries(sending(LINE, n)) end)
case("TCP read_all, KiB", 6000, function(n) return #sending(KILOBYTE, n):read_all() / #KILOBYTE end)
case("TCP read_line, one of n KiB", 6000, function(n)
  return #sending(KILOBYTE, n):read_line(nil, n * #KILOBYTE) / #KILOBYTE
end)
case("TCP connections, all open at once", 300, function(n)
  local address, connections, bytes = serve(echo), {}, 0
  for i = 1, n do
    connections[i] = net.connect(address)
    connections[i]:write(LINE)
  end
  for _, connection in ipairs(connections) do bytes = bytes + #connection:read(#LINE) end
  return bytes / #LINE
end)
case("S.to_tcp and S.tcp, lines", 30000, function(n)
  local server = net.listen(0)
  lines(n):run(S.to_tcp(server.address))
  return S.tcp(server:accept()):lines():run(COUNT):await()
end)

-- Child processes

case("io.run", 6, function(n)
  local count = 0
  for _ = 1, n do count = count + #net.run { "echo" }.stdout end
  return count
end)
case("io.run, KiB through cat", 4000, function(n) return #net.run { "cat", input = KILOBYTE:rep(n) }.stdout / 1024 end)

return cases
