-- Two processes form a cluster, and one uses actors on the other. Run one command in each of two terminals:
--   lua examples/two_nodes.lua a [SEED]
--   lua examples/two_nodes.lua b [SEED]
local ms = require "moonstage"

local name, seed = arg[1], arg[2] or "127.0.0.1:7001"

local function greeter()
  return { greet = function(who) return ("hello, %s, from %s"):format(who, ms.cluster.node()) end }
end

if name == "a" then
  ms.cluster.join { name = "a", listen = seed }
  ms.spawn { greeter, name = "greeter" }
  print("a is up at " .. ms.cluster.status().address)
  io.stdout:flush()
  ms.wait()
elseif name == "b" then
  ms.cluster.join { name = "b", seeds = { seed } }
  print(ms.lookup("a:/user/greeter", 5):ask("greet", "b"))

  -- A function is sent to the other node with its upvalues.
  local factor = 6
  ms.spawn { function(n) ms.parent():tell("product", n * factor, ms.cluster.node()) end, 7, node = "a" }
  print(("%d was worked out on %s"):format(ms.receive("product", 5)))
else
  io.stderr:write("usage: two_nodes.lua a|b [SEED]\n")
  os.exit(2)
end
