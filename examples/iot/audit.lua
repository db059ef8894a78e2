-- Compares the database with what the devices saw acknowledged.
local fleet = require "iot.fleet"

local PAGE_SIZE = 10000
local DEVICES = "SELECT id, seq, total FROM devices WHERE id > ? ORDER BY id LIMIT " .. PAGE_SIZE
local READINGS = "SELECT rowid, device, seq, value FROM readings WHERE rowid > ? ORDER BY rowid LIMIT " .. PAGE_SIZE

local function parse_device_number(id) return tonumber(id:match("^d(%d+)$") or "0", 10) end

local function for_each_row(query, sql, key, visit)
  repeat
    local rows = query(sql, key)
    for _, row in ipairs(rows) do
      visit(row)
      key = row[1]
    end
  until #rows < PAGE_SIZE
end

---@param query fun(sql: string, ...: any): any[][]
---@param ranges { first: integer, last: integer, rounds: integer }[] Readings 1 to `rounds` were acknowledged.
---@return { lost: integer, surplus: integer, wrong: integer } counts Of readings; and of devices with a wrong state.
return function(query, ranges)
  local rounds, expected, devices = {}, 0, 0
  for _, range in ipairs(ranges) do
    for device = range.first, range.last do
      rounds[device], expected, devices = range.rounds, expected + range.rounds, devices + 1
    end
  end

  local counts, newest = { lost = expected, surplus = 0, wrong = devices }, {}
  for_each_row(query, READINGS, 0, function(row)
    local device, seq = parse_device_number(row[2]), row[3]
    if seq > (newest[device] or 0) and seq <= (rounds[device] or 0) and row[4] == fleet.value(device, seq) then
      counts.lost, newest[device] = counts.lost - 1, seq
    else
      counts.surplus = counts.surplus + 1
    end
  end)
  for_each_row(query, DEVICES, "", function(row)
    local device, total = parse_device_number(row[1]), 0
    for seq = 1, rounds[device] or 0 do total = total + fleet.value(device, seq) end
    if row[2] == rounds[device] and row[3] == total then counts.wrong = counts.wrong - 1 end
  end)
  return counts
end
