-- The routees of a group. Adding or removing one takes constant time, whatever their number.
local routee_list = {}

---The list that a router selects from: the core's, or that of a strategy in Lua.
---@class (private) moonstage.RouteeTarget
---@field set fun(routees: moonstage.Ref[], hashes?: string) Messages are buffered until its first call.
---@field add fun(routee: moonstage.Ref, hash?: string)
---@field remove fun(index: integer) The last routee takes that index.

---@class (private) moonstage.RouteeList
---@field refs moonstage.Ref[] In the target's order. A ref is repeated as often as its weight.
---@field private copy_numbers integer[] Which repetition of its ref each entry is.
---@field private indexes table<moonstage.Ref, integer>[] By copy number.
---@field private target moonstage.RouteeTarget
---@field private is_hashed? boolean
local RouteeList = {}
RouteeList.__index = RouteeList

---@param target moonstage.RouteeTarget
---@param is_hashed? boolean Whether the routees have hashes.
---@return moonstage.RouteeList
function routee_list.new(target, is_hashed)
  return setmetatable({ refs = {}, copy_numbers = {}, indexes = { {} }, target = target, is_hashed = is_hashed },
    RouteeList)
end

---@private
---@param ref moonstage.Ref
---@param copy_number integer
function RouteeList:append_entry(ref, copy_number)
  local index = #self.refs + 1
  self.indexes[copy_number] = self.indexes[copy_number] or {}
  self.refs[index], self.copy_numbers[index], self.indexes[copy_number][ref] = ref, copy_number, index
end

---@param ref moonstage.Ref
---@return boolean
function RouteeList:contains(ref)
  return self.indexes[1][ref] ~= nil
end

---Replaces all the routees in one step.
---@param routees { ref: moonstage.Ref, hash: string? }[] With no ref twice.
---@param get_weight? fun(routee: table): integer 1 by default.
function RouteeList:reset(routees, get_weight)
  self.refs, self.copy_numbers, self.indexes = {}, {}, { {} }
  local hashes = {}
  for _, routee in ipairs(routees) do
    for copy_number = 1, get_weight and get_weight(routee) or 1 do
      self:append_entry(routee.ref, copy_number)
      hashes[#self.refs] = routee.hash
    end
  end
  self.target.set(self.refs, self.is_hashed and table.concat(hashes) or nil)
end

---@param routee { ref: moonstage.Ref, hash: string? } Not yet in the list.
---@param weight? integer 1 by default.
function RouteeList:add(routee, weight)
  for copy_number = 1, weight or 1 do
    self:append_entry(routee.ref, copy_number)
    self.target.add(routee.ref, routee.hash)
  end
end

---Does nothing if `ref` is not in the list.
---@param ref moonstage.Ref
function RouteeList:remove(ref)
  local refs, copy_numbers = self.refs, self.copy_numbers
  for _, indexes_by_ref in ipairs(self.indexes) do
    local index, last = indexes_by_ref[ref], #refs
    if not index then return end
    self.indexes[copy_numbers[last]][refs[last]] = index
    refs[index], copy_numbers[index] = refs[last], copy_numbers[last]
    refs[last], copy_numbers[last], indexes_by_ref[ref] = nil, nil, nil
    self.target.remove(index)
  end
end

return routee_list
