local applications = require "spec.support.applications"
local outcomes = require "spec.support.outcomes"
local suite = require "spec.support.suite"

-- They mostly wait for real time to pass, so they run concurrently.
describe("as real processes, the application #slow", function()
  local rows, runs = nil, {}

  lazy_setup(function()
    rows = applications.create_file()
    runs.etl = applications.start("etl/main.lua", { "--real", "--out", rows })
    runs.hotel_search = applications.start("hotel_search/main.lua", { "--real" })
    runs.iot = applications.start("iot/main.lua", { "--real" })
  end)
  lazy_teardown(applications.remove_files)

  -- Whether the source outruns the sink depends on the machine here; the simulated run checks the demand.
  it("etl stores what a plain loop would", function()
    applications.assert_output(suite.finish(runs.etl).stdout, { "stored 30760 averages" })
    outcomes.assert_rows(30000 + outcomes.STEADY_LINE_COUNT, rows)
  end)

  it("hotel_search answers as a plain scan does", function()
    applications.assert_output(suite.finish(runs.hotel_search).stdout, outcomes.HOTEL_SEARCH)
  end)

  it("iot loses no acknowledged reading", function()
    applications.assert_output(suite.finish(runs.iot).stdout, outcomes.IOT)
  end)
end)
