-- Typed channels. A channel is a random tag in its owner's mailbox, so one receive can select over both channels and
-- plain messages.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local pattern = require "moonstage.actor.pattern"

---A source of messages that only its owner can read, with `ms.receive` or a handler.
---@class moonstage.Channel
---@field package owner moonstage.Ref
---@field package tag string
---@field package write_end moonstage.ChannelWriter
local Channel = { __not_sendable = "a channel, which stays with its owner; send channel:writer() instead" }
Channel.__index = Channel

---The sending end of a channel. It can be sent to other actors.
---@class moonstage.ChannelWriter
---@field package owner moonstage.Ref
---@field package tag string
---@field package value_pattern? table
local Writer = {}
Writer.__index = Writer

local channel = { Writer = Writer }

---@type table<moonstage.ChannelWriter, moonstage.Matcher>
local matchers = setmetatable({}, { __mode = "k" })

---@param value_pattern? any The pattern that the first value of each message must match.
---@return moonstage.Channel
function channel.new(value_pattern)
  local owner, tag = core.self(), ("channel %.0f"):format(core.random() * 2 ^ 53)
  local writer = { owner = owner, tag = tag, value_pattern = value_pattern ~= nil and pattern.to_data(value_pattern)
    or nil }
  return setmetatable({ owner = owner, tag = tag, write_end = setmetatable(writer, Writer) }, Channel)
end

---Returns the tag that represents the channel in a receive or a case.
---@return string
function Channel:__own_tag()
  if self.owner ~= core.self() then check.fail("only the owner of a channel, %s, can read it", self.owner:path()) end
  return self.tag
end

---Returns the sending end.
---@return moonstage.ChannelWriter
function Channel:writer()
  if getmetatable(self) ~= Channel then check.fail("channel:writer: expected a channel; call it with a colon") end
  return self.write_end
end

---Sends these values to the channel. If the first does not match its pattern, it raises and sends nothing.
---@param ... any
function Writer:send(...)
  if getmetatable(self) ~= Writer then check.fail("writer:send: expected a channel's writer; call it with a colon") end
  if self.value_pattern then
    matchers[self] = matchers[self] or pattern.compile(self.value_pattern)
    if not matchers[self]((...)) then
      check.fail("writer:send: %s does not fit the channel's pattern", check.format_value((...)))
    end
  end
  self.owner:tell(self.tag, ...)
end

---@param other moonstage.ChannelWriter
---@return boolean
function Writer:__eq(other)
  return self.tag == other.tag
end

return channel
