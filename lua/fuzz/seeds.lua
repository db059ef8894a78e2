-- Writes the seed corpus of a fuzz target into a directory. Usage: seeds.lua TARGET DIRECTORY
local target, directory = ...

-- These build the bytes of a value of the wire format.
local function uint32(n) return string.char(n, 0, 0, 0) end
local function text(s) return "\5" .. string.char(#s) .. s end
local function integer(n) return "\3" .. uint32(n) .. uint32(0) end
local function extension(kind, items) return "\11" .. uint32(items) .. uint32(kind) end

local seeds = {}
if target == "bytecode" then
  for _, name in ipairs { "util/compat", "util/errors", "resilience/gather", "resilience/retry", "vm/wait" } do
    local chunk = assert(loadfile("lua/moonstage/" .. name .. ".lua"))
    seeds[#seeds + 1] = string.dump(chunk)
    seeds[#seeds + 1] = string.dump(chunk, true)
  end
elseif target == "addresses" then
  seeds = { "127.0.0.1:7001", " [fe80::1%eth0]:0 ", "Host.example:65535" }
elseif target == "lines" then
  seeds = {
    "\9|one\r|\ntw|o\n\n\rlast\r", "\1|\239|\187\191ab\r\nabc\n", "\255|" .. ("long|"):rep(70) .. "\n",
  }
elseif target == "frames" then
  local function frame(kind, body) return uint32(#body + 5) .. string.char(kind) .. body end
  local function integers(count) return integer(1):rep(count) end
  local member = integers(4) .. text("c") .. text("c:1") .. text(text("role")) .. text(text("s") .. integers(3))
  local user = "\0\1\0\8\0\0\0\0" -- The id of the first actor.
  local frames = {
    frame(0, integer(2) .. text("C") .. integers(2) .. text("c") .. text("c:1") .. integers(3)), frame(1, text("no")),
    frame(2, integers(18)), frame(3, integers(13)), frame(4, integer(1) .. text("c") .. member),
    frame(5, integers(3) .. member .. integer(1)), frame(6, ""), frame(7, integer(0)),
    frame(8, integers(3) .. text("/user")), frame(0, "\0\0\0" .. user .. text("hi")),
  }
  for _, kind in ipairs { 1, 3, 4, 8, 10, 11, 12, 13, 14, 64, 65, 66, 67 } do
    frames[#frames + 1] = frame(kind, "\0\0\0" .. user .. user:rep(3) .. text("lookup") .. text("/user"))
  end
  for _, bytes in ipairs(frames) do
    for connection = 0, 7 do seeds[#seeds + 1] = string.char(connection) .. bytes end
  end
elseif target == "decode" or target == "values" then
  local empty, ref = "\8" .. uint32(0) .. uint32(0), "\7" .. ("\1"):rep(16)
  local code = "\12" .. uint32(1) .. uint32(0)
  seeds = {
    "\136" .. uint32(1) .. uint32(1) .. "\10" .. uint32(9) .. text("key") .. ref,
    "\9\8" .. uint32(0) .. uint32(1) .. text("message") .. text("failed"),
    extension(0, 4) .. code .. extension(1, 2) .. text("type") .. "\2" .. integer(1) .. empty,
    extension(0, 2) .. integer(1) .. extension(2, 2) .. extension(0, 1) .. integer(1) .. integer(1),
    extension(3, 1) .. text("rstring\0format") .. extension(3, 1) .. text("rmoonstage\0lookup\0\1" .. "1"),
    extension(4, 2) .. empty .. empty .. extension(5, 1) .. empty .. extension(6, 2) .. ref .. integer(1),
  }
end
for i, seed in ipairs(seeds) do
  local file = assert(io.open(("%s/seed-%d"):format(directory, i), "wb"))
  file:write(seed)
  file:close()
end
