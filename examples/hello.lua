local ms = require "moonstage"

local function counter(n)                 -- a behaviour: runs at start and at every restart
  return {                                -- its handlers
    add = function(k) n = n + k end,
    get = function() return n end,        -- a handler's results answer an ask
  }
end

local c = ms.spawn(counter, 0)
c:tell("add", 5)
print(c:ask("get"))                       --> 5
