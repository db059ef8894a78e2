-- Counts the words of web pages and files.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local ms = require "moonstage"
local actors = require "word_count.actors"

local options = require("support.flags").parse {
  operands = "[URL or FILE...]",
  { "parsers", "count", "the maximum number of documents to fetch at once", default = 4 },
  { "timeout", "seconds", "for each document (10, or 1 for the built-in pages)" },
  { "top", "count", "how many words to show", default = 5 },
}
local sources = options[1] and options or require("word_count.site").serve()
options.timeout = options.timeout or options[1] and 10 or 1

local function show_totals(totals, tree)
  local words, sum = {}, 0
  for word, count in pairs(totals) do words[#words + 1], sum = word, sum + count end
  table.sort(words, function(a, b) return totals[a] > totals[b] or totals[a] == totals[b] and a < b end)
  print(("\n%d words, %d different"):format(sum, #words))
  for i = 1, math.min(options.top, #words) do print(("%7d  %s"):format(totals[words[i]], words[i])) end
  print("\n" .. tree)
end

local counted, ended = 0, false
local progress = ms.handlers {
  document = function(source, total, err)
    counted = counted + (total and 1 or 0)
    print(total and ("%7d  %s"):format(total, source) or (" failed  %s: %s"):format(source, err))
  end,
  totals = show_totals,
  terminated = function(_, reason) ended = reason end,
}

ms.watch(ms.spawn { actors.job, sources, options, name = "job" })
repeat ms.receive(progress) until ended
os.exit(ended == "normal" and counted > 0 and 0 or 1)
