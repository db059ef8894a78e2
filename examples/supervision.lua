-- An actor that fails is restarted with fresh state, until it fails too often.
local ms = require "moonstage"

ms.configure { log_level = "off" } -- Otherwise each failure is logged, with its traceback.

local function account()
  local balance = 100
  return {
    withdraw = function(amount)
      balance = balance - amount
      if balance < 0 then error("overdrawn", 0) end
      return balance
    end,
  }
end

local ref = ms.spawn { account, supervise = { max_restarts = 1, within = 60, on_limit = "stop" } }
ms.watch(ref)

local function withdraw(amount)
  local ok, result = pcall(ref.ask, ref, "withdraw", amount)
  print(("withdraw %d: %s"):format(amount, ok and ("%d left"):format(result) or result.code))
end

withdraw(30)
withdraw(500) -- The caller gets the error, and the actor restarts.
withdraw(10)  -- The ref still works, and the balance is 100 again.
withdraw(500) -- One failure too many.

local _, reason = ms.receive("terminated")
print("stopped: " .. reason.error)
withdraw(10)
