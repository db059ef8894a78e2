-- `moonstage.lab`: runs a simulated or real cluster under a script's control, to test a program against faults. See
-- docs/lab.md.
local lab = {}

---Starts the nodes, and returns once all of them are up and have run `setup`.
---@param options? moonstage.LabOptions
---@return moonstage.Lab
function lab.new(options)
  return require("moonstage.lab.control").new(options)
end

---Records the values as a `note` event, which survives the node. Any actor on a lab node may call it.
---@param ... any
function lab.note(...)
  require("moonstage.lab.node").note(...)
end

return lab
