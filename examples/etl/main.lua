-- A stream with a slow sink on another node, and a table that shows whether the source or the sink limits its rate.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local S = require "moonstage.stream"
local ms = require "moonstage"
local demo = require "support.demo"
local feed = require "etl.feed"
local flags = require "support.flags"
local pipeline = require "etl.pipeline"

local options = demo.parse_options {
  { "file", "text", "read this file, in place of the built-in feed" },
  { "connect", "text", "read from this HOST:PORT; implies --real" },
  { "burst", "count", "lines in the burst of the built-in feed", default = 30000 },
  { "rate", "count", "rows that the sink stores in a second", default = 20000 },
  { "out", "text", "write the rows to this file, which must be new" },
  { "graph", "switch", "print the stream as a Mermaid flowchart first" },
}
if options.file and options.connect then flags.exit_with_usage_error("give --file or --connect, not both") end
options.real, options.node = options.real or options.connect ~= nil, "load"

local PERIOD = 0.5

-- Runs the stream, and keeps its statistics.
local function meter(config)
  local source = config.file and S.file(config.file) or S.tcp(config.connect or feed.serve(config.burst))
  local graph, stats = pipeline.graph(source, config, ms.self()), { read = 0, stored = 0, busy = 0 }
  graph:run():pipe("ended")
  return {
    read = function(line) stats.read = line end,
    stored = function(line, seconds)
      stats.stored, stats.busy = math.max(stats.stored, line), stats.busy + seconds
    end,
    ended = function(ok, result) stats[ok and "counts" or "err"] = result end,
    stats = function() return stats end,
    mermaid = function() return graph:mermaid() end,
  }
end

local function get_heap_megabytes() return ms.stats().memory / 2 ^ 20 end

local lab, report = demo.start_lab(options, { "extract", "load" })
lab:on("extract", ms.spawn, { meter, options, name = "meter" })
if options.graph then print(lab:ask("extract", "meter", "mermaid")) end

report("%10s %10s %10s %10s %8s  %s", "lines read", "stored", "in flight", "sink busy", "heap MB", "demand")
local stats = { busy = 0 }
repeat
  local started, busy = lab:now(), stats.busy
  lab:run(PERIOD)
  stats = lab:ask("extract", "meter", "stats")
  busy = math.min(1, (stats.busy - busy) / (lab:now() - started))
  -- A mostly idle sink has outstanding demand, so the source pushes rows. A busy sink pulls them at its own rate.
  report("%10d %10d %10d %9.0f%% %8.1f  %s", stats.read, stats.stored, math.max(0, stats.read - stats.stored),
    busy * 100, lab:on("extract", get_heap_megabytes) + lab:on("load", get_heap_megabytes),
    busy < 0.5 and "push" or "pull")
until stats.counts or stats.err
lab:close()

if stats.err then
  io.stderr:write("the stream failed: ", stats.err.message, "\n")
  os.exit(1)
end
local counts = stats.counts
print(("\nstored %d averages, %d alerts and %d rejects (lines that are not TIME,VALUE)")
  :format(counts.average or 0, counts.alert or 0, counts.reject or 0))
