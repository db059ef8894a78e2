local ms = require "moonstage"
local net = require "moonstage.io"
local piped = require "spec.support.piped"
local suite = require "spec.support.suite"

-- About 4 MB, which exceeds the pipe and the queue together.
local RECORD_COUNT = 4000
local FLOOD = ('for index = 1, %d do ms.log.info("record", index, ("."):rep(1000)) end '):format(RECORD_COUNT)

---Starts a script whose stderr is the returned pipe's input, and whose stdout is a connection.
local function start_logging_script(source)
  local server = net.listen(0)
  local child = piped.script(("local control = sys.connect(%d) "):format(server.port) .. source, "2>&1")
  return child, server:accept(60)
end

---Checks that the records are whole and in order, with each gap reported. Returns the dropped count.
local function check_records(output, record_count)
  local next_index, dropped_count = 1, 0
  for line in output:gmatch("[^\n]+") do
    local gap = tonumber(line:match("^%S+ warn  (%d+) log records were dropped"))
    if not gap then assert.equal(next_index, tonumber(line:match("^%S+ info  /user: record (%d+) %.+$")), line) end
    next_index, dropped_count = next_index + (gap or 1), dropped_count + (gap or 0)
  end
  assert.equal(record_count, next_index - 1)
  return dropped_count
end

describe("the log", function()
  suite.use_fresh_system("real")

  it("accounts for every record when stderr is not read for a while", function()
    local child, control = start_logging_script(FLOOD .. 'control:write("done\\n")')
    assert.equal("done", control:read_line(60))
    assert.is_true(check_records(child.stdout:read_all(60), RECORD_COUNT) > 0)
  end)

  it("loses nothing to a slow reader, also at os.exit", function()
    local child, chunks = start_logging_script(FLOOD .. "os.exit(0)"), {}
    for chunk in function() return child.stdout:read(32768, 60) end do
      chunks[#chunks + 1] = chunk
      ms.sleep(0.002)
    end
    assert.equal(0, check_records(table.concat(chunks), RECORD_COUNT))
  end)

  it("keeps its order with other output", function()
    local child = piped.script('for index = 1, 3 do ms.log.info(index) say("printed") end', "2>&1")
    assert.matches("^%C* 1\nprinted\n%C* 2\nprinted\n%C* 3\nprinted\n$", child.stdout:read_all(60))
  end)

  it("blocks neither the loop nor the exit when stderr is never read #slow", function()
    -- The loop logs each membership change.
    local child, control = start_logging_script(FLOOD .. [[
      ms.cluster.join { secret = "a secret only for this test" }
      control:write(ms.cluster.status().state .. "\n")
    ]])
    assert.equal("up", control:read_line(60))
    assert.equal(0, (child:wait(60)))
  end)

  it("does not end the process when stderr has been closed", function()
    local child, control = start_logging_script('control:read_line() ms.log.info("text")')
    child.stdout:close()
    control:write("\n")
    assert.equal(0, (child:wait(60)))
  end)
end)
