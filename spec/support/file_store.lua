-- A coordinator's store in one file, for simulated labs, whose nodes share a thread and a clock.
-- Calls take a random time, and those of the nodes in `state.cut` fail, before or after they act.
local json = require "moonstage.util.json"
local ms = require "moonstage"

local file_store = {}

---Calls `change(state)`, and keeps what it does. An empty file is an empty store.
function file_store.update(path, change)
  local file = assert(io.open(path, "r+"))
  local state = json.decode(file:read("*l") or '{"entries":{},"cut":{}}')
  local result = change(state)
  file:seek("set")
  file:write(json.encode(state), "\n")
  file:close()
  return result
end

---@param how? "requests"|"replies" Which of that node's are lost.
function file_store.cut_off(path, name, how)
  file_store.update(path, function(state) state.cut[name] = how end)
end

function file_store.heal(path)
  file_store.update(path, function(state) state.cut = {} end)
end

---Ends the leases of the node at that address, or of all, before their time.
function file_store.drop(path, address)
  file_store.update(path, function(state)
    for uid, entry in pairs(state.entries) do
      if entry.address == (address or entry.address) then state.entries[uid] = nil end
    end
  end)
end

function file_store.coordinator(path)
  return require("moonstage.cluster.store").coordinator { open = file_store.open, path = path }
end

function file_store.open(settings)
  local name = ms.cluster.status().name

  local function call(act)
    ms.sleep(math.random() * 0.05)
    local result = file_store.update(settings.path, function(state)
      for uid, entry in pairs(state.entries) do
        if entry.ends <= ms.now() then state.entries[uid] = nil end
      end
      local cut = state.cut[name]
      return { value = cut ~= "requests" and act(state.entries), cut = cut }
    end)
    ms.sleep(result.cut and 1 or math.random() * 0.05)
    if result.cut then error("the store does not answer", 0) end
    return result.value
  end

  -- A lease is named by the uid of its entry.
  local store = {}
  function store.register(_, uid, entry)
    call(function(entries) entries[uid] = { address = entry.address, ttl = entry.ttl, ends = ms.now() + entry.ttl } end)
    return uid
  end
  function store.renew(_, uid)
    call(function(entries)
      if entries[uid] then entries[uid].ends = ms.now() + entries[uid].ttl end
    end)
  end
  function store.read() return call(function(entries) return entries end) end
  function store.revoke(_, uid) call(function(entries) entries[uid] = nil end) end
  function store.claim(_, _, uid, claim, expected)
    return call(function(entries)
      local present
      for _, entry in pairs(entries) do present = present or entry.claim end
      if entries[uid] and present == expected then entries[uid].claim = claim end
      return entries[uid] ~= nil and entries[uid].claim == claim
    end)
  end
  return store
end

return file_store
