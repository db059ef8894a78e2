-- The two networks of a soak test. Each provides the lab's `nodes`, and can cut one direction, drop packets and heal.
local shell = require "spec.support.shell"

local networks = {}

local LOSS_PERCENT = 10

function networks.loopback(names)
  return {
    nodes = names,
    cut = function(lab, from, to) lab:cut(from, to) end,
    add_packet_loss = function(lab, a, b)
      lab:link(a, b, { delay = 0.005, jitter = 0.02, loss = LOSS_PERCENT / 100 })
    end,
    heal = function(lab) lab:heal() end,
    get_summary = function() return "on loopback" end,
  }
end

---Uses the namespaces that scripts/soak created, each named `prefix` plus a node name, with addresses from 192.0.2.1.
function networks.namespaces(names, prefix)
  local hosts, seeds, nodes = {}, {}, {}
  for i, name in ipairs(names) do
    hosts[name] = "192.0.2." .. i
    seeds[i] = hosts[name] .. ":7000"
    nodes[i] = { name = name, join = { listen = seeds[i], seeds = seeds } }
  end
  local function run_in_namespace(name, command)
    return shell.run(("ip netns exec %s %s"):format(shell.quote(prefix .. name), command))
  end
  local function nft(name, command) run_in_namespace(name, "nft " .. shell.quote(command)) end
  -- Drops at the receiver, because a drop in the sender's kernel returns an error to the sender.
  local function drop(from, to, condition)
    nft(to, ("add rule ip soak arriving ip saddr %s %s drop"):format(hosts[from], condition))
  end
  return {
    nodes = nodes,
    cut = function(_, from, to) drop(from, to, "") end,
    add_packet_loss = function(_, a, b)
      local loss_condition = ("numgen random mod 100 < %d"):format(LOSS_PERCENT)
      drop(a, b, loss_condition)
      drop(b, a, loss_condition)
    end,
    get_summary = function()
      local total = 0
      for _, name in ipairs(names) do
        total = total + tonumber(run_in_namespace(name, "nstat -asz TcpExtTCPAbortOnTimeout"):match("Timeout%s+(%d+)"))
      end
      return ("across namespaces, where TCP timed out %d connections"):format(total)
    end,
    heal = function()
      for _, name in ipairs(names) do nft(name, "flush chain ip soak arriving") end
    end,
  }
end

return networks
