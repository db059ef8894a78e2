-- busted's plain output, followed by the summary line that scripts/test adds up. A spec that fails to load counts as
-- failed.
return function(options)
  local handler = require("busted.outputHandlers.plainTerminal")(options)
  require("busted").subscribe({ "exit" }, function()
    print(("%d passed, %d failed, %d skipped"):format(handler.successesCount,
      handler.failuresCount + handler.errorsCount, handler.pendingsCount))
    return nil, true
  end)
  return handler
end
