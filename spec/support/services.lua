-- For the specs of the cluster's routers, topics and registry. Nodes use it, so it needs nothing from busted.
local ms = require "moonstage"

local services = {}

---Reports its node, counts messages and sleeps on request.
function services.worker(key)
  if key then ms.cluster.register(key) end
  local count = 0
  return {
    where = function() return ms.cluster.node(), ms.self() end,
    add = function() count = count + 1 end,
    count = function() return count end,
    sleep = function(seconds)
      ms.sleep(seconds)
      return ms.cluster.node()
    end,
    exit = function() ms.stop() end,
  }
end

---Stores the values that are published to its topics.
function services.listener(...)
  for _, topic in ipairs { ... } do ms.cluster.subscribe(topic) end
  local got = {}
  return {
    ["$received"] = function() return got end,
    ["$call"] = function(f, ...) return f(...) end,
    ms.otherwise(function(_, value) got[#got + 1] = value end),
  }
end

---Starts /user/listener, and waits until all nodes know of it.
function services.listen(...)
  ms.spawn({ services.listener, name = "listener", ... }):ask("$received")
  ms.cluster.sync()
end

function services.get_received()
  return ms.lookup("/user/listener"):ask("$received")
end

---Starts and registers a worker, and waits until all nodes know of it.
function services.register_worker(key, name)
  local ref = ms.spawn { services.worker, name = name }
  ms.cluster.register(key, ref)
  ms.cluster.sync()
  return ref
end

---Returns the nodes of the services under a key, which must all answer.
function services.find_nodes(key, seconds)
  local nodes = {}
  for i, ref in ipairs(ms.cluster.find(key, seconds)) do nodes[i] = ref:ask("where") end
  return nodes
end

---Starts /user/router: `kind` is "pool" or "group".
function services.start_router(kind, options)
  options.name = "router"
  options[1] = options[1] or services.worker
  ms.spawn(ms.cluster[kind](options))
end

---Returns how many of `count` asks through /user/router each node answers.
function services.count_replies_by_node(count)
  local router, answers = ms.lookup("/user/router"), {}
  for i = 1, count do
    local node = router:ask("where", i)
    answers[node] = (answers[node] or 0) + 1
  end
  return answers
end

---Returns the node and the worker's ref for each of `count` keys.
function services.get_owners(count)
  local router, nodes, refs = ms.lookup("/user/router"), {}, {}
  for i = 1, count do nodes[i], refs[i] = router:ask("where", "key " .. i) end
  return nodes, refs
end

---Returns the number of messages that this node has sent to the node `name`.
function services.count_sent_to(name)
  for _, link in ipairs(ms.cluster.links()) do
    if link.name == name then return link.sent end
  end
  return 0
end

---Partitions `name` until it is removed, then heals the partition and waits until every node sees it up again.
function services.rejoin(lab, name)
  local function uid_seen_by(node)
    return lab:on(node, function()
      for _, member in ipairs(ms.cluster.members()) do
        if member.name == name and member.status == "up" then return member.uid end
      end
    end)
  end
  local before = uid_seen_by(name)
  lab:partition { name }
  lab:run(15)
  lab:heal()
  lab:await(function()
    for _, node in ipairs(lab:nodes()) do
      if node.state == "running" and (uid_seen_by(node.name) or before) == before then return false end
    end
    return true
  end, 60)
  lab:run(2)
end

return services
