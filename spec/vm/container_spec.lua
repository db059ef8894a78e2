-- Each test mocks the cgroup files on a tmpfs, in a private mount namespace.
local process = require "spec.support.process"
local suite = require "spec.support.suite"

local UNSHARE = "unshare --map-root-user --mount "
local MEGABYTE = 2 ^ 20

local function run_shell(command)
  local pipe = assert(io.popen(command .. " 2>&1"))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

local it_if_mountable = suite.it_if(run_shell(UNSHARE .. "mount -t tmpfs mock /sys/fs/cgroup && echo ok") == "ok\n")

---Runs `source` with `membership` as its /proc/self/cgroup, and with `files` under /sys/fs/cgroup.
local function run_in_cgroup(membership, files, source)
  local commands = { "set -e", "mount -t tmpfs mock /sys/fs/cgroup", "root=/sys/fs/cgroup" }
  files.membership, files["main.lua"] = membership, 'local ms = require "moonstage"\n' .. source
  for path, content in pairs(files) do
    commands[#commands + 1] = ("mkdir -p $(dirname $root/%s)"):format(path)
    commands[#commands + 1] = ("cat >$root/%s <<'END'\n%s\nEND"):format(path, content)
  end
  commands[#commands + 1] = "mount --bind $root/membership /proc/$$/cgroup"
  commands[#commands + 1] = ("exec %s $root/main.lua"):format(process.get_interpreter())
  return suite.run_script(("local pipe = io.popen(%q, 'w') pipe:write(%q) pipe:close()"):format(
    UNSHARE .. "sh 2>&1", table.concat(commands, "\n"))).stdout
end

describe("in a container #slow", function()
  local REPORT = [[
    ms.spawn(function() end)
    local machine = require("moonstage.core").get_host_metrics()
    print(("%d MB, %d CPU, %d VMs"):format(machine.heap_max / 2 ^ 20, machine.cores, #ms.stats().vms - 2))
  ]]
  local LIMIT = ("%d"):format(300 * MEGABYTE)

  for name, case in pairs {
    ["cgroup v2"] = { "0::/", { ["memory.max"] = LIMIT, ["cpu.max"] = "50000 100000" } },
    ["an ancestor in cgroup v2"] = { "0::/pod/container", {
      ["pod/memory.max"] = LIMIT, ["pod/container/memory.max"] = "max",
      ["pod/cpu.max"] = "100000 100000", ["pod/container/cpu.max"] = "max 100000",
    } },
    ["cgroup v1 with only the container's subtree mounted"] = {
      "5:cpuset:/\n4:memory:/docker/id/job\n3:cpu,cpuacct:/docker/id/job", {
        ["memory/memory.limit_in_bytes"] = "9223372036854771712", ["memory/job/memory.limit_in_bytes"] = LIMIT,
        ["cpu/cpu.cfs_quota_us"] = "100000", ["cpu/cpu.cfs_period_us"] = "100000",
        ["cpu/job/cpu.cfs_quota_us"] = "-1", ["cpu/job/cpu.cfs_period_us"] = "100000",
      },
    },
  } do
    it_if_mountable("the limits of " .. name .. " apply", function()
      assert.equal("300 MB, 1 CPU, 4 VMs\n", run_in_cgroup(case[1], case[2], REPORT))
    end)
  end

  it_if_mountable("messages may take a quarter of the memory", function()
    assert.matches("^1[56]\t.*full", run_in_cgroup("0::/", { ["memory.max"] = "67108864" }, [[
      local text, sent_count = ("x"):rep(2 ^ 20), 0
      local _, problem = pcall(function()
        while true do
          ms.self():tell(text)
          sent_count = sent_count + 1
        end
      end)
      print(sent_count, problem)
    ]]))
  end)
end)
