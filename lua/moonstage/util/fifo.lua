-- A first-in, first-out queue.

---@class moonstage.stream.Fifo
---@field items any[]
---@field first integer
---@field last integer
local Fifo = {}
Fifo.__index = Fifo

---@return moonstage.stream.Fifo
function Fifo.new()
  return setmetatable({ items = {}, first = 1, last = 0 }, Fifo)
end

---@return integer
function Fifo:size()
  return self.last - self.first + 1
end

---@param value any
function Fifo:add(value)
  local last = self.last + 1
  self.items[last], self.last = value, last
end

---@return any
function Fifo:peek()
  return self.items[self.first]
end

---@return any oldest Nil if the queue is empty.
function Fifo:take()
  local items, first = self.items, self.first
  local value = items[first]
  items[first] = nil
  if first >= self.last then
    self.first, self.last = 1, 0
  else
    self.first = first + 1
  end
  return value
end

---Moves all the values of `other` to the front, in their order.
---@param other moonstage.stream.Fifo
function Fifo:prepend_all(other)
  local count = other:size()
  self.first = self.first - count
  for i = 0, count - 1 do self.items[self.first + i] = other.items[other.first + i] end
  other:skip(count)
end

---Removes the `count` oldest values.
---@param count integer
function Fifo:skip(count)
  local items, first = self.items, self.first + count
  for i = self.first, first - 1 do items[i] = nil end
  if first > self.last then
    self.first, self.last = 1, 0
  else
    self.first = first
  end
end

---Removes and returns all the values, oldest first.
---@return any[] all
function Fifo:take_all()
  local all = self.items
  if self.first ~= 1 then
    all = {}
    for i = self.first, self.last do all[i - self.first + 1] = self.items[i] end
  end
  self.items, self.first, self.last = {}, 1, 0
  return all
end

return Fifo
