local applications = require "spec.support.applications"
local feed = require "etl.feed"
local manual = require "spec.support.manual"
local outcomes = require "spec.support.outcomes"
local suite = require "spec.support.suite"

local function get_max_in_flight(output)
  local max_in_flight = 0
  for count in output:gmatch(" s +%d+ +%d+ +(%d+) ") do max_in_flight = math.max(max_in_flight, tonumber(count)) end
  return max_in_flight
end

describe("the etl application #slow", function()
  after_each(applications.remove_files)

  it("stores the same rows as a plain loop, switches between push and pull, and bounds the elements in flight",
    function()
    local out = applications.create_file()
    local output = applications.run("etl", { "--burst", 40000, "--out", out })
    applications.assert_output(output, { "push\n", "pull\n", "push\n",
      "stored 40750 averages, %d+ alerts and 41 rejects" })
    outcomes.assert_rows(40000 + outcomes.STEADY_LINE_COUNT, out)
    assert.is_true(get_max_in_flight(output) > 0 and get_max_in_flight(output) < 15000, output)
  end)

  it("reads a file as a spreadsheet saves it, and draws its graph", function()
    local lines = {}
    for n = 1, 600 do lines[n] = feed.line(n):gsub(",", " , ") end
    local out = applications.create_file()
    local input = applications.create_file("\239\187\191" .. table.concat(lines, "\r\n") .. "\r\n\r\n")
    suite.assert_contains("async on load", applications.run("etl", { "--file", input, "--out", out, "--graph" }))
    outcomes.assert_rows(600, out)
  end)

  it("overwrites no file", function()
    local input = applications.create_file("1,2\n")
    suite.assert_contains(input, select(2, applications.run("etl", { "--file", input, "--out", input }, 1)))
    assert.equal("1,2\n", manual.read(input))
  end)

  it("reports why it cannot read its input", function()
    suite.assert_contains("examples/none.csv", select(2, applications.run("etl", { "--file", "examples/none.csv" }, 1)))
  end)
end)
