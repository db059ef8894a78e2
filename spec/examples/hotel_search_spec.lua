local applications = require "spec.support.applications"
local Cache = require "hotel_search.cache"
local outcomes = require "spec.support.outcomes"

describe("the hotel_search application", function()
  it("answers as a plain scan does, despite a slow link and node crashes #slow", function()
    local output = applications.run("hotel_search")
    applications.assert_output(output, outcomes.HOTEL_SEARCH)
    for i = 1, 3 do assert.matches("on back" .. i .. ": %d+ hotels", output) end
  end)

  it("keeps a frequent query in its cache while rare ones pass through", function()
    local cache = Cache.new(4)
    for i = 1, 100 do
      assert.equal(i > 1 and "answer" or nil, cache:get("frequent"))
      cache:put("frequent", "answer")
      for _, key in ipairs { "a" .. i, "b" .. i } do
        assert.is_nil(cache:get(key))
        cache:put(key, key)
      end
    end
    cache:put("a1", "late")
    assert.same({ 4, 99, 197 }, { cache.size, cache.hits, cache.evictions })
    assert.is_nil(cache:get("a1"))
  end)
end)
