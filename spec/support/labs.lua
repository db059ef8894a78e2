-- Labs for specs. Nodes must not capture it; spec/support/nodes.lua is for them.
local assert = require "luassert"
local busted = require "busted"
local Lab = require "moonstage.lab"
local nodes = require "spec.support.nodes"
local process = require "spec.support.process"

local labs = {}

---For real nodes: short, but far longer than a loaded machine delays a heartbeat.
labs.FAILURE_TIMEOUT = process.sanitized and 4 or 1.5

local open_labs = {}

---Closes the labs of each test in the enclosing block after it.
function labs.close_after_each()
  busted.after_each(function()
    while open_labs[1] do table.remove(open_labs):close() end
  end)
end

---Creates a lab that takes no samples, and logs nothing unless MOONSTAGE_LOG names a level.
function labs.new(options)
  local lab_options = { log_level = os.getenv("MOONSTAGE_LOG") or "off", sample = false }
  for name, value in pairs(options or {}) do lab_options[name] = value end
  if lab_options.real then lab_options.patience = lab_options.patience or labs.FAILURE_TIMEOUT end
  open_labs[#open_labs + 1] = Lab.new(lab_options)
  return open_labs[#open_labs]
end

---Returns the events that have all of these fields.
function labs.find_events(lab, fields)
  local found = {}
  for _, event in ipairs(lab:events()) do
    local matches = true
    for name, value in pairs(fields) do matches = matches and event[name] == value end
    found[#found + 1] = matches and event or nil
  end
  return found
end

---Waits until each of these nodes sees exactly them, up and reachable. Returns the elapsed seconds.
function labs.await_convergence(lab, names, seconds)
  local expected = table.concat(names, " ")
  return lab:await(function()
    for _, name in ipairs(names) do
      if lab:on(name, nodes.describe_members) ~= expected then return false end
    end
    return true
  end, seconds or 30)
end

function labs.assert_undisturbed(lab)
  assert.same({}, labs.find_events(lab, { kind = "member_unreachable" }))
  assert.same({}, labs.find_events(lab, { kind = "member_removed" }))
end

return labs
