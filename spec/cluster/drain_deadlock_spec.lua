-- A graceful stop buffers messages. That must not deadlock entities whose handlers have no cycle of asks.
local labs = require "spec.support.labs"
local ms = require "moonstage"
local note = require("moonstage.lab").note

local function get_accounts() return ms.cluster.service("accounts") end

local function account()
  local audit_numbers = {}
  return {
    get_node = ms.cluster.node,
    record = function(number) audit_numbers[#audit_numbers + 1] = number end,
    get_records = function() return table.concat(audit_numbers, " ") end,
    audit = function(id)
      for number = 1, 3 do get_accounts():tell(id, "record", number) end
      return get_accounts():ask(id, "get_records")
    end,
    -- The child waits for the auditor, which in turn asks this entity.
    request_audit = function(own_id, auditor_id, should_passivate)
      ms.spawn(function()
        ms.sleep(0.5)
        note(pcall(function() return get_accounts():ask_within(0.9, auditor_id, "audit", own_id) end))
      end)
      if should_passivate then ms.passivate() end
    end,
  }
end

local function find_id_on(node, first_id)
  for id = first_id, 1000 do
    if get_accounts():ask(id, "get_node") == node then return id end
  end
end

describe("a draining entity handles an ask that its own work depends on", function()
  labs.close_after_each()

  for _, cause in ipairs { "passivation", "leave", "stop" } do
    for _, auditor_node in ipairs { "a", "b" } do
      it(("in a %s on node a, from node %s, after the asker's earlier tells"):format(cause, auditor_node), function()
        local lab = labs.new { nodes = 3, setup = function() ms.cluster.sharded { account, name = "accounts" } end }
        lab:on("c", function()
          local id = find_id_on("a", 1)
          get_accounts():ask(id, "request_audit", id, find_id_on(auditor_node, id + 1), cause == "passivation")
        end)
        if cause ~= "passivation" then lab[cause](lab, "a") end
        lab:run(5)
        local notes = labs.find_events(lab, { kind = "note" })
        assert.equal(1, #notes)
        assert.same({ true, "1 2 3" }, { notes[1].values[1], notes[1].values[2] })
      end)
    end
  end
end)
