-- Shared by the cluster applications: the lab's command-line options, its start, and timestamped output.
local Lab = require "moonstage.lab"
local flags = require "support.flags"

local demo = {}

---The cluster's failure timeout. It is short, to keep the runs with real processes short.
demo.FAILURE_TIMEOUT = 2.5

---Reads the command line, with the options of the lab added to `spec`.
---@param spec examples.Flag[]
---@return table options
function demo.parse_options(spec)
  spec[#spec + 1] = { "real", "switch", "run each node as a process, in place of the simulation" }
  spec[#spec + 1] = { "seed", "count", "seeds all randomness of a simulation", default = 1 }
  spec[#spec + 1] = { "log", "switch", "show the nodes' logs, with the failures that the run provokes" }
  return flags.parse(spec)
end

---@param options table From `demo.parse_options`.
---@param nodes (string|moonstage.LabNodeOptions)[]
---@return moonstage.Lab lab
---@return fun(format: string, ...: any) report Prints a line, after the lab's time.
function demo.start_lab(options, nodes)
  local lab = Lab.new {
    nodes = nodes, real = options.real, seed = options.seed, patience = demo.FAILURE_TIMEOUT,
    log_level = options.log and "info" or "off", sample = false,
  }
  return lab, function(format, ...)
    print(("%6.1f s  %s"):format(lab:now(), format:format(...)))
    io.stdout:flush()
  end
end

return demo
