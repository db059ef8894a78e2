-- Clusters of real processes on a real etcd.
local certificates = require "spec.support.certificates"
local etcd = require "moonstage.etcd"
local etcd_server = require "spec.support.etcd_server"
local labs = require "spec.support.labs"
local ms = require "moonstage"
local nodes = require "spec.support.nodes"
local oracle = require "spec.simulation.oracle"
local scenarios = require "spec.support.scenarios"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"
local workload = require "spec.simulation.workload"

local NODE_NAMES = { "a", "b" }
local await_owners = scenarios.await_owners

describe("a cluster on etcd #slow", function()
  local servers, lab

  local function start_lab(coordinator)
    lab = labs.new {
      nodes = NODE_NAMES, real = true, setup = workload.set_up, coordinator = coordinator,
      configure = { threads = 1, max_threads = 1 },
    }
    await_owners(lab, NODE_NAMES)
  end

  local function get_status(name) return lab:on(name, nodes.get_status) end
  local function count_entity_starts() return oracle.check_invariants(lab:events(), { is_real = true }).starts end

  local function wait_until_not_working()
    lab:await(function() return not (get_status("a").working or get_status("b").working) end)
  end

  labs.close_after_each()
  after_each(function()
    if servers then servers:close() end
    servers = nil
  end)

  it("never has two owners through SIGSTOP, a partition and SIGKILL", function()
    servers = etcd_server()
    scenarios.run_faults(etcd { endpoints = servers.endpoints, ttl = 2 })
  end)

  it("loses nothing when one joins, one leaves and one gets SIGTERM, and leaves no key behind", function()
    servers = etcd_server()
    lab = scenarios.run_graceful_changes(etcd { endpoints = servers.endpoints, ttl = 2 })
    lab:stop("c")
    lab:stop("d")
    suite.assert_not_contains("kvs", servers:post(1, "kv/range", '{"key":"AA==","range_end":"AA=="}'))
  end)

  it("survives blocked threads and a failed etcd member, stops without etcd's quorum, and then recovers", function()
    servers = etcd_server { size = 3 }
    local leader = servers:find_leader()
    local first, second = leader % 3 + 1, (leader + 1) % 3 + 1
    local endpoints = servers.endpoints
    start_lab(etcd { endpoints = { endpoints[first], endpoints[second], endpoints[leader] }, ttl = 2 })
    lab:on("a", function() ms.spawn { function() os.execute("sleep 2.2") end, isolated = true } end)
    servers:pause(first)
    lab:run(2.2)
    assert.equal(workload.ENTITY_COUNT + 1, count_entity_starts())
    servers:kill(first)
    servers:kill(leader)
    wait_until_not_working()
    assert.equal("a b", lab:on("a", nodes.describe_members))
    suite.assert_contains("etcd cannot be used", get_status("a").problem)
    servers:restart(first)
    await_owners(lab, NODE_NAMES)
    assert.equal(2 * (workload.ENTITY_COUNT + 1), count_entity_starts())
    assert.same({}, labs.find_events(lab, { kind = "member_removed" }))
  end)

  it("stops while etcd is paused, and then survives the loss of its older node, over TLS", function()
    local certificate_directory = certificates()
    finally(function() shell.run("rm -r " .. shell.quote(certificate_directory)) end)
    servers = etcd_server { certificates = certificate_directory }
    start_lab(etcd {
      endpoints = servers.endpoints, ttl = 2,
      ca_file = certificate_directory .. "/ca.pem", cert_file = certificate_directory .. "/client.pem",
      key_file = certificate_directory .. "/client.key",
    })
    servers:pause(1)
    wait_until_not_working()
    servers:resume(1)
    servers:wait_until_ready(1)
    lab:run(1) -- etcd may or may not expire the leases when it resumes.
    await_owners(lab, NODE_NAMES)
    local older = lab:on("a", nodes.get_leader)
    lab:kill(older)
    await_owners(lab, { older == "a" and "b" or "a" })
    assert.is_true(count_entity_starts() > 2 * (workload.ENTITY_COUNT + 1))
  end)

  it("reports why a node cannot join", function()
    servers = etcd_server()
    servers:kill(1)
    local result = suite.run_script(([[
      print(select(2, pcall(ms.cluster.join, {
        secret = "sixteen characters", timeout = 0.5, coordinator = require "moonstage.etcd" { endpoints = { %q } },
      })))
    ]]):format(servers.endpoints[1]))
    suite.assert_contains("etcd cannot be used: " .. servers.endpoints[1], result.stdout)
  end)
end)
