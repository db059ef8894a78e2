-- Compares TCP echo servers under one client. scripts/bench echo builds them, and runs this from the project's root.
-- Usage: compare.lua [SECONDS [ROUNDS [CONNECTIONS...]]]
package.path = "./?.lua;" .. package.path

local machine = require "bench.machine"
local stats = require "bench.stats"
local sys = require "moonstage.io"

local seconds, rounds, counts = tonumber(arg[1] or 2), tonumber(arg[2] or 3), {}
for i = 3, #arg do counts[i - 2] = tonumber(arg[i]) end
if #counts == 0 then counts = { 1, 100, 10000 } end

---@param program string
---@return moonstage.io.Command
local function get_moonstage_command(program)
  local cpath = "build/bench-" .. program .. "/?.so"
  return {
    program, "bench/echo/actors.lua",
    env = { LUA_PATH = "lua/?.lua", LUA_CPATH = cpath, LUA_PATH_5_4 = false, LUA_CPATH_5_4 = false },
  }
end

---@param program string
---@return moonstage.io.Command
local function get_luv_command(program)
  return { program, "bench/echo/callbacks.lua", env = { LUA_CPATH = false, LUA_CPATH_5_4 = false } }
end

---@param schedulers integer
---@return moonstage.io.Command
local function get_erlang_command(schedulers)
  return { "erl", "-noshell", "+S", schedulers, "-pa", "build/bench-erlang", "-s", "echo_server", "main" }
end

local SERVERS = {
  { "moonstage, Lua 5.4", get_moonstage_command("lua5.4") }, { "moonstage, LuaJIT", get_moonstage_command("luajit") },
  { "luv, Lua 5.4", get_luv_command("lua5.4") }, { "luv, LuaJIT", get_luv_command("luajit") },
  { "gen_tcp, +S 1", get_erlang_command(1) }, { "gen_tcp, +S 2", get_erlang_command(2) },
}

---@param command moonstage.io.Command
---@param connections integer
---@return number rate
---@return number cpu
local function measure(command, connections)
  local server = sys.spawn(command)
  local port = assert(server.stdout:read_line(30), "the server did not start")
  local load = sys.run { "build/bench-echo-load", port, connections, seconds, server.pid, timeout = seconds + 120 }
  server:kill("KILL")
  server:wait()
  server:close()
  local rate, cpu = load.stdout:match("^(%S+) (%S+)")
  return assert(tonumber(rate), load.stderr), assert(tonumber(cpu))
end

local lines = { "| Server |", "|---|" }
for i, server in ipairs(SERVERS) do lines[i + 2] = ("| %s |"):format(server[1]) end
for _, connections in ipairs(counts) do
  local rates, cpus = {}, {}
  for round = 1, rounds do
    for i, server in ipairs(SERVERS) do
      rates[i], cpus[i] = rates[i] or {}, cpus[i] or {}
      rates[i][round], cpus[i][round] = measure(server[2], connections)
    end
  end
  lines[1] = ("%s %d connection%s |"):format(lines[1], connections, connections == 1 and "" or "s")
  lines[2] = lines[2] .. "--:|"
  for i = 1, #SERVERS do
    lines[i + 2] = ("%s %.0fk (%.1f) |"):format(lines[i + 2], stats.median(rates[i]) / 1e3, stats.median(cpus[i]))
  end
end
print("- " .. machine.describe())
print(("- Round trips of 64 bytes a second (and microseconds of server CPU for each); medians of %d runs of %g s\n")
  :format(rounds, seconds))
print(table.concat(lines, "\n"))
