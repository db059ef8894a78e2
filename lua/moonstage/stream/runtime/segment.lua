-- A segment is the stages that share one actor. This module schedules their turns and dispatches
-- their messages.
--
-- A *round* is the turn of one stage from the run queue, followed by the turns of the stages that
-- its elements reach, from the priority queue. So each element moves as far downstream as it can
-- before the next is produced. Each stage's burst size is tuned so that its round takes about a
-- millisecond: cheap elements move a thousand at a time, and expensive ones singly.
local core = require "moonstage.core"
local coroutines = require "moonstage.vm.coroutines"
local errors = require "moonstage.util.errors"
local Fifo = require "moonstage.util.fifo"
local ms = require "moonstage.actor.api"
local Stage = require "moonstage.stream.runtime.stage"

local now = ms.now

local ROUND_SECONDS, MAX_BURST = 0.001, 1024
-- A slice is limited by counts as well as by time, because a cycle never goes idle and a virtual
-- clock does not advance.
local MAX_TURNS_PER_ROUND, MAX_ROUNDS_PER_SLICE = 1024, 256
-- With more stages than this, as in a hub, one turn may scan many connections, so turns run only
-- after the queued messages.
local MAX_EAGER_STAGES = 32
local CONTINUE = "$stream.continue"

---@class moonstage.stream.Segment
---@field run_queue moonstage.stream.Fifo The stages that have asked for a turn.
---@field priority_queue moonstage.stream.Fifo The stages that have received elements. They run before `run_queue`.
---@field links table<string, moonstage.stream.Stage> The link endpoints, by key.
---@field accept_points table<string, fun(key: string, peer: moonstage.Ref): moonstage.Error?> The link listeners.
---@field aliases table<string, integer> Stage ids by name, for senders that cannot know the id yet.
---@field pending_flushes table<integer, moonstage.stream.Stage> The stages whose batchers hold elements.
---@field has_batchers? boolean
---@field is_stopping? boolean The actor is stopping.
---@field private stages table<integer, moonstage.stream.Stage>
---@field private stage_count integer
---@field private last_id integer
---@field private watchers table<moonstage.Ref, table<integer, moonstage.stream.Stage>>
---@field private callbacks table<string, function> By tag; see `register_callback`.
---@field private free_tags string[]
---@field private is_run_scheduled? boolean A CONTINUE message is in the mailbox.
local Segment = {}
Segment.__index = Segment

---The tag of messages between link endpoints: `LINK, key, command, sender, ...`.
Segment.LINK = "$stream.link"

---Creates the segment of the calling actor.
---@return moonstage.stream.Segment
function Segment.new()
  local segment = setmetatable({
    run_queue = Fifo.new(), priority_queue = Fifo.new(), stages = {}, stage_count = 0, last_id = 0, links = {},
    accept_points = {}, aliases = {}, pending_flushes = {}, watchers = {}, callbacks = {}, free_tags = {},
  }, Segment)
  ms.on_stop(function(reason) segment:on_actor_stop(reason) end)
  return segment
end

---@return integer
function Segment:allocate_id()
  self.last_id = self.last_id + 1
  return self.last_id
end

---@param stage moonstage.stream.Stage
---@return integer id
function Segment:add_stage(stage)
  local id = self:allocate_id()
  self.stages[id], self.stage_count = stage, self.stage_count + 1
  return id
end

---@param stage moonstage.stream.Stage
---@return boolean was_present
function Segment:remove_stage(stage)
  if not self.stages[stage.id] then return false end
  self.stages[stage.id], self.stage_count = nil, self.stage_count - 1
  return true
end

---@param stages table<integer, moonstage.stream.Stage>
---@return moonstage.stream.Stage[]
local function sort_by_id(stages)
  local list = {}
  for _, stage in pairs(stages) do list[#list + 1] = stage end
  table.sort(list, function(a, b) return a.id < b.id end)
  return list
end

---Fails every stage.
---@param err moonstage.Error
function Segment:abort(err)
  for _, stage in ipairs(sort_by_id(self.stages)) do stage:stop(err) end
end

---The actor's stop hook.
---@package
---@param reason any
function Segment:on_actor_stop(reason)
  self.is_stopping = true
  local description = reason == "shutdown" and "the actor that ran it, or the system, stopped" or tostring(reason)
  self:abort(errors.new("dead", ("the stream was stopped before it completed (%s)"):format(description)))
  for _, stage in ipairs(sort_by_id(self.stages)) do stage:release() end
  -- Discard the stream's queued messages, so that they are not reported as dead letters.
  for _, tag in ipairs { CONTINUE, Segment.LINK, Stage.TAG, "terminated" } do
    repeat until select(2, ms.receive(tag, 0)) == "timeout"
  end
end

---@param ref moonstage.Ref
---@param stage moonstage.stream.Stage
function Segment:watch(ref, stage)
  if not self.watchers[ref] then
    self.watchers[ref] = {}
    ms.watch(ref)
  end
  self.watchers[ref][stage.id] = stage
end

---@param ref moonstage.Ref
---@param stage moonstage.stream.Stage
function Segment:unwatch(ref, stage)
  local watchers = self.watchers[ref]
  if not watchers then return end
  watchers[stage.id] = nil
  if next(watchers) then return end
  self.watchers[ref] = nil
  ms.unwatch(ref)
end

---Returns a tag whose next message is passed to `callback`.
---@param callback function
---@return string
function Segment:register_callback(callback)
  local tag = table.remove(self.free_tags) or ("$stream." .. self:allocate_id())
  self.callbacks[tag] = callback
  return tag
end

---@param stage moonstage.stream.Stage
---@param seconds number The duration of the stage's round.
---@param more? boolean The stage has more elements to produce.
local function tune_burst(stage, seconds, more)
  local rounds = seconds / ROUND_SECONDS
  if rounds > 2 then
    stage.burst = math.max(1, math.floor(stage.burst / rounds))
  elseif more and rounds < 0.5 then
    stage.burst = math.min(2 * stage.burst, MAX_BURST)
  end
end

---@private
function Segment:run_slice()
  local run_queue, priority_queue = self.run_queue, self.priority_queue
  local started_at = now()
  local deadline = started_at + ROUND_SECONDS
  for _ = 1, MAX_ROUNDS_PER_SLICE do
    local first_stage, has_leftovers, more = run_queue:take(), priority_queue:peek(), nil
    if not (first_stage or has_leftovers) then return end
    if first_stage then
      first_stage.in_run_queue = false
      more = first_stage:take_turn()
      -- Tune now, so that the turns left over from an earlier round do not count as this stage's
      -- cost.
      if has_leftovers then tune_burst(first_stage, now() - started_at, more) end
    end
    for _ = 1, MAX_TURNS_PER_ROUND do
      local stage = priority_queue:take()
      if not stage then break end
      stage.in_priority_queue = false
      stage:take_turn()
    end
    local ended_at = now()
    if not has_leftovers then tune_burst(first_stage, ended_at - started_at, more) end
    if ended_at > deadline then return end
    started_at = ended_at
  end
end

---Runs turns for one time slice, and schedules the remaining turns behind the queued messages.
---@async
function Segment:run()
  if self.has_batchers then
    coroutines.call_with_wait_hook(function() self:run_slice() end, function()
      if not next(self.pending_flushes) then return end
      for _, stage in ipairs(sort_by_id(self.pending_flushes)) do stage.flush() end
    end)
  else
    self:run_slice()
  end
  self:schedule_run()
end

---@private
function Segment:schedule_run()
  if self.stage_count == 0 then
    ms.stop()
  elseif not self.is_run_scheduled and (self.run_queue:peek() or self.priority_queue:peek()) then
    self.is_run_scheduled = true
    ms.self():tell(CONTINUE)
  end
end

---@private
---@param key string
---@param command string
---@param sender moonstage.Ref
---@param ... any
function Segment:on_link_message(key, command, sender, ...)
  local stage, open_error = self.links[key], nil
  if stage then return stage:handle(stage.on[command], ...) end
  if command == "open" then
    open_error = self.accept_points[...](key, sender)
    if not open_error then return end
  end
  if command ~= "gone" then sender:tell(Segment.LINK, key, "gone", ms.self(), open_error) end
end

---Returns the actor's handlers. Each is followed by a time slice of turns.
---@param handlers table<string, function> Additional handlers.
---@return table
function Segment:make_handlers(handlers)
  handlers[Segment.LINK] = function(...) self:on_link_message(...) end
  handlers[Stage.TAG] = function(id, command, ...)
    local stage = self.stages[self.aliases[id] or id]
    if stage then stage:handle(stage.on[command], ...) end
  end
  function handlers.terminated(ref, reason)
    local watchers = self.watchers[ref]
    self.watchers[ref] = nil
    for _, stage in ipairs(sort_by_id(watchers or {})) do stage:handle(stage.on.terminated, ref, reason) end
  end
  local function on_other(tag, ...)
    local callback = self.callbacks[tag]
    if not callback then return core.unhandled() end
    self.callbacks[tag], self.free_tags[#self.free_tags + 1] = nil, tag
    callback(...)
  end
  local function with_run(handler)
    return function(...)
      handler(...)
      if self.stage_count > MAX_EAGER_STAGES then self:schedule_run() else self:run() end
    end
  end
  local wrapped_handlers = { ms.otherwise(with_run(on_other)) }
  for tag, handler in pairs(handlers) do wrapped_handlers[tag] = with_run(handler) end
  wrapped_handlers[CONTINUE] = function()
    self.is_run_scheduled = false
    self:run()
  end
  return wrapped_handlers
end

return Segment
