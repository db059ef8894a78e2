-- Cluster-wide topics. The core sends the messages; the system actor here tells it which nodes have subscribers.
local core = require "moonstage.core"
local ms = require "moonstage.actor.api"
local system_actors = require "moonstage.cluster.system_actors"
local wait = require "moonstage.vm.wait"

local pubsub = {}

local publish = wait.on(core.topic_publish)

---The behaviour of /system/topics. A node's entries are the topics that have subscribers there.
---@package
---@return table handlers
function pubsub.behaviour()
  local topics = require("moonstage.cluster.replication.replica").new {
    name = "topics",
    metadata = core.topics_set_coordinator(),
    on_change = function(peer, topic, has_subscribers) core.topic_route(topic, peer.metadata, has_subscribers) end,
    on_ready = function() core.topics_are_routed(true) end,
  }
  function topics.handlers.interest(topic, has_subscribers) topics:put(topic, has_subscribers or nil) end
  function topics.handlers.route()
    local reply_handle = ms.defer()
    topics:read(function() reply_handle:reply() end)
  end
  return topics.handlers
end

---Delivers `topic, ...` for each message that any node publishes to the topic, until the caller restarts or stops.
---@param topic string
function pubsub.subscribe(topic)
  system_actors.check_name("ms.cluster.subscribe: the topic", topic)
  system_actors.start("topics", pubsub.behaviour)
  core.topic_subscribe(topic)
end

---@param topic string
function pubsub.unsubscribe(topic)
  system_actors.check_name("ms.cluster.unsubscribe: the topic", topic)
  core.topic_unsubscribe(topic)
end

---Sends `topic, ...` to the topic's subscribers on all nodes. A node's first call waits for the list of nodes with
---subscribers.
---@async
---@param topic string
---@param ... any
function pubsub.publish(topic, ...)
  system_actors.check_name("ms.cluster.publish: the topic", topic)
  if not core.topics_are_routed() then system_actors.start("topics", pubsub.behaviour):ask("route") end
  return publish(topic, ...)
end

return pubsub
