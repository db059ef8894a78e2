-- A small shop, for `moonstage lab examples/topology.lua`.
local ms = require "moonstage"

local function orders()
  local count = 0
  return { place = function() count = count + 1 return count end }
end

local function cart(id)
  local items = 0
  return { add = function() items = items + 1 return id, items end }
end

local function shopper(interval)
  local carts, order_book = ms.cluster.service("carts"), ms.cluster.service("orders")
  ms.every(interval, "browse")
  return {
    browse = function()
      carts:ref(math.random(200)):tell("add")
      if math.random() < 0.2 then order_book:tell("place") end
    end,
  }
end

return {
  nodes = {
    { name = "a", roles = { "store" } }, { name = "b", roles = { "store" } }, { name = "c", roles = { "store" } },
    { name = "web1", roles = { "web" } }, { name = "web2", roles = { "web" } },
  },
  links = { { "web2", "c", delay = 0.04 } },
  singletons = { { orders, name = "orders", role = "store" } },
  sharded = { { cart, name = "carts", role = "store", idle = 60 } },
  actors = { { shopper, 0.05, name = "shopper", on = "web" } },
}
