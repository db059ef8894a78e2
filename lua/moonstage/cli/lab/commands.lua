-- The commands of the lab's prompt. views.lua implements the read-only ones.
local arguments = require "moonstage.cli.arguments"
local compat = require "moonstage.util.compat"
local console = require "moonstage.cli.console"
local lab_views = require "moonstage.cli.lab.views"
local node_agent = require "moonstage.cli.lab.node_agent"
local prompt = require "moonstage.cli.repl.prompt"
local saved_session = require "moonstage.cli.lab.saved_session"
local scope = require "moonstage.cli.repl.scope"
local terminal = require "moonstage.terminal"
local text = require "moonstage.util.text"
local timeline = require "moonstage.lab.report.timeline"
local topology = require "moonstage.cli.lab.topology"
local traceback = require "moonstage.cli.traceback"

local paint = console.paint

local commands = {}

local UNLIMITED, RUN_STEP_SECONDS, MAX_RUN_SECONDS = math.huge, 0.5, 120
local SIMULATED_TIME_HINT = "Simulated time is paused between entries. 'run' advances it until the cluster is stable."

---@param operand string
---@return number
local function parse_seconds(operand)
  local seconds, expected = arguments.parse_duration(operand)
  return seconds or console.fail("'%s' is not %s", operand, expected)
end

---@param session moonstage.LabPrompt
---@param operands string[] Node names, optionally separated by commas, or "all" for every node that has not ended.
---@return string[]
local function parse_nodes(session, operands)
  local names = arguments.parse_list(table.concat(operands, " "))
  if #names == 1 and names[1] == "all" and not session.lab.by_name.all then
    names = {}
    for _, node in ipairs(session.lab:nodes()) do names[#names + 1] = node.state ~= "ended" and node.name or nil end
  end
  for _, name in ipairs(names) do session:get_node(name) end
  return names
end

---@param session moonstage.LabPrompt
local function show_time_hint(session)
  if not session.lab.real then session:show_hint(SIMULATED_TIME_HINT) end
end

---Returns a command that calls the lab method `method` for each node in its operands.
---@param method string
---@param description string
---@return moonstage.PromptCommand
local function create_node_command(method, description)
  local function run(session, operands)
    for _, name in ipairs(parse_nodes(session, operands)) do session.lab[method](session.lab, name) end
    show_time_hint(session)
  end
  return { method .. " NODE...", description, min_operands = 1, max_operands = UNLIMITED, run = run }
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function run_cluster(session, operands)
  local lab, elapsed = session.lab, 0
  local limit, start_time = operands[1] and parse_seconds(table.concat(operands, " ")) or MAX_RUN_SECONDS, lab:now()
  terminal.defer_interrupts() -- Stop only between steps, so that a replay can stop at the same time.
  while elapsed < limit do
    local step = math.min(RUN_STEP_SECONDS, limit - elapsed)
    lab:run(step)
    elapsed = elapsed + step
    session:print_events(lab.real and RUN_STEP_SECONDS or timeline.MERGE_WINDOW_SECONDS)
    if terminal.take_interrupt() then
      session.step_override = ("run %.1f"):format(elapsed)
      error("interrupted", 0)
    end
    local stable_seconds = lab:now() - math.max(start_time, session.last_change_time)
    if not operands[1] and stable_seconds > session.failure_timeout + RUN_STEP_SECONDS then break end
  end
  session:refresh_sample()
end

---@param session moonstage.LabPrompt
---@param rest string
local function run_on_nodes(session, _, rest)
  local target, source = rest:match("^%s*(%S+)%s*(.*)$")
  if source == "" then
    if target == "all" or target:find(",") then console.fail("usage: on %s LUA", target) end
    session.node = target ~= "lab" and session:require_responsive(target) or nil
    if session.node then session:show_hint("Lua now runs on this node. 'lab' returns to the lab's prompt.") end
    return
  end
  local statements, err = scope.parse(source)
  if not statements then return console.fail("%s", err) end
  local names, failed = {}, false
  for i, node in ipairs(session:get_running_nodes()) do names[i] = node.name end
  if target ~= "all" then names = parse_nodes(session, { target }) end
  for _, name in ipairs(names) do
    local ok, output = pcall(session.evaluate_on, session, name, statements, prompt.get_format_options())
    if not ok and (#names == 1 or output == "interrupted") then error(output, 0) end
    session:flush()
    local label = #names > 1 and paint("bold", name) .. "  " or ""
    if not ok then
      failed, output = true, paint("red", "error: ") .. text.printable_lines(console.get_error_message(output))
    end
    if output then console.print_line(label .. output) end
  end
  if failed then console.fail("the entry failed on at least one node") end
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function start_nodes(session, operands)
  local roles = operands[2] and arguments.parse_list(table.concat(operands, " ", 2))
  for _, name in ipairs(arguments.parse_list(operands[1])) do session.lab:start(name, { roles = roles }) end
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function partition_nodes(session, operands)
  local groups = {}
  for side in table.concat(operands, " "):gmatch("[^|/]+") do groups[#groups + 1] = parse_nodes(session, { side }) end
  if #groups == 1 and #groups[1] == #session.lab:nodes() then
    console.fail("a partition needs two groups; separate them with |, as in: partition a | b c")
  end
  session.lab:partition(compat.unpack(groups))
  show_time_hint(session)
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function slow_link(session, operands)
  local fault, endpoints = {}, parse_nodes(session, { operands[1], operands[2] })
  for i = #operands, 4, -1 do
    if operands[i] == "%" or arguments.SECONDS_PER_UNIT[operands[i]:lower()] then
      local unit = table.remove(operands, i)
      operands[i - 1] = operands[i - 1] .. unit
    end
  end
  for i = 3, #operands do
    local percent = tonumber(operands[i]:match("^(.*)%%$") or "")
    local field = percent and "loss" or operands[i]:find("^~") and "jitter" or "delay"
    fault[field] = percent and percent / 100 or parse_seconds((operands[i]:gsub("^~", "")))
  end
  if (fault.delay or 0) >= 10 and operands[3]:find("^%d+$") then
    console.fail("the delay needs a unit: %sms or %ss", operands[3], operands[3])
  end
  if (fault.loss or 0) >= 1 then console.fail("the loss must be below 100%%; use 'cut' to drop all packets") end
  session.lab:link(endpoints[1], endpoints[2], fault)
end

---@param session moonstage.LabPrompt
---@param name string
---@return function
local function get_behaviour(session, name)
  local behaviour = session.node
    and session.lab:on(session:require_responsive(session.node), node_agent.get_behaviour, name)
    or session.variables:get(name)
  if type(behaviour) ~= "function" then
    console.fail("there is no function '%s'; define it first: function %s() return { ... } end", name, name)
  end
  return behaviour
end

---@async
---@param session moonstage.LabPrompt
---@param entry string Such as `counter(0) on a b`.
---@param kind? string By default the kind of the previous deployment of that name, or "actor".
local function deploy_behaviour(session, entry, kind)
  local name, rest = entry:match("^%s*([%a_][%w_]*)%s*(.-)%s*$")
  local argument_list, target_clause = (rest or ""):match("^%b()"), (rest or ""):gsub("^%b()%s*", "")
  if not name or target_clause ~= "" and not target_clause:find("^on%s+%S") then
    console.fail("usage: %s FUNCTION[(ARGUMENTS)] [on %s]", kind or "deploy", kind and "ROLE" or "NODE|ROLE...")
  end
  local deployment = { kind = kind or "actor", spec = { name = name, n = 1 } }
  for _, existing in ipairs(session.deployments) do
    if existing.spec.name == name then
      deployment = { kind = kind or existing.kind, spec = {}, on = existing.on }
      for key, value in pairs(existing.spec) do deployment.spec[key] = value end
    end
  end
  local spec = deployment.spec
  if argument_list then
    local statements, err = scope.parse("return " .. argument_list:sub(2, -2))
    local values = session.variables:run(statements or console.fail("%s", err))
    for i = 2, math.max(spec.n or #spec, values.n + 1) do spec[i] = values[i - 1] end
    spec.n = values.n + 1
  end
  if target_clause ~= "" and deployment.kind == "actor" then
    deployment.on = arguments.parse_list(target_clause:sub(3))
  end
  if target_clause ~= "" and deployment.kind ~= "actor" then spec.role = target_clause:match("^on%s+(.*)") end
  spec[1] = get_behaviour(session, name)
  session:deploy(deployment)
  commands.print_deployments(session, { deployment })
end

---Prints the result of each deployment, and runs the lab briefly so that new services are assigned to nodes.
---@param session moonstage.LabPrompt
---@param deployments moonstage.Deployment[]
function commands.print_deployments(session, deployments)
  local has_services, example = false, nil
  for _, deployment in ipairs(deployments) do
    local name, names, ended = deployment.spec.name, {}, {}
    for _, node in ipairs(session:get_running_nodes()) do
      local outcome = deployment.outcomes[node.name]
      if outcome then table.insert(outcome == "ended" and ended or names, node.name) end
    end
    local function print_status(format, ...)
      console.print_line(("%9s"):format("") .. text.printable(format:format(...)))
    end
    has_services = has_services or deployment.kind ~= "actor"
    example = example or names[1] and ('on %s %s:ask(%s"...")'):format(names[1], text.printable(name),
      deployment.kind == "sharded" and '"id", ' or "")
    if deployment.kind == "actor" then
      if names[1] then print_status("/user/%s runs on %s", name, timeline.format_names(names)) end
      if ended[1] then print_status("/user/%s has already ended on %s", name, timeline.format_names(ended)) end
    elseif deployment.outcomes[names[1]] == "replaced" then
      print_status("%s restarts with the new code", name)
    end
  end
  if has_services then
    session.lab:run(2 * RUN_STEP_SECONDS)
    session:refresh_sample()
  end
  if example and not session.shown_hints.variables then
    session:show_hint("Each deployment's name is a variable on its nodes. Try: " .. example)
  end
  session.shown_hints.variables = session.shown_hints.variables or example ~= nil
end

---@param session moonstage.LabPrompt
local function reload_topology(session)
  session.step_override = false
  local file = session.config.file
    or console.fail("this lab has no topology file; use 'deploy' for a function defined at the prompt")
  local source = session.reload_source or console.read_file(file, "the topology")
  session.step_override = { reload = source }
  local deployments = topology.load(source, file).deployments
  for _, deployment in ipairs(deployments) do session:deploy(deployment) end
  commands.print_deployments(session, deployments)
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function set_tracing(session, operands)
  session.tracing = operands[1] ~= "off" and { path_filter = operands[1] } or nil
  for _, node in ipairs(session:get_running_nodes()) do session:apply_tracing(node) end
  if session.tracing then session:show_hint("Messages are shown as actors receive them. 'trace off' stops tracing.") end
end

---Fails if `path` exists and does not start with `header`, so that a typo cannot overwrite an unrelated file.
---@param path string
---@param header string
local function check_replaceable(path, header)
  local file = io.open(path, "rb")
  local prefix = file and file:read(2 * #header)
  if file then file:close() end
  if prefix and text.strip_bom(prefix):gsub("\r", ""):sub(1, #header) ~= header then
    console.fail("%s exists and is a different kind of file; choose another name", path)
  end
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function write_report(session, operands)
  local path = console.expand_home(operands[1] or "lab.html")
  check_replaceable(path, "<!doctype html>\n<!-- moonstage")
  session.lab:report(path)
  console.print_line(("wrote %s"):format(text.printable(path)))
end

---@param session moonstage.LabPrompt
---@param operands string[]
local function save_session(session, operands)
  local path = console.expand_home(operands[1] or "session.lua")
  session.step_override = false
  check_replaceable(path, saved_session.HEADER)
  local file, err = io.open(path, "wb")
  if file then
    err = select(2, file:write(saved_session.format(session.config)))
    err = select(2, file:close()) or err
  end
  if err then console.fail("cannot write %s: %s", path, err:match("[^: ][^:]*$")) end
  console.print_line(("wrote %s; 'moonstage lab %s' replays it"):format(text.printable(path), text.printable(path)))
end

---@type moonstage.PromptCommand[]
commands.LIST = {
  { "members [NODE]", "list the nodes and link faults, or the members as NODE sees them", max_operands = 1,
    run = lab_views.show_members },
  { "tree [NODE]", "show the actors of one node, or of all", max_operands = 1, run = lab_views.show_tree },
  { "where", "show which nodes own the singletons and shards", run = lab_views.show_services },
  { "on NODE [LUA]", "switch the prompt to a node, or run Lua on NODE, a,b or all", min_operands = 1, takes_lua = true,
    run = run_on_nodes },
  { "lab", "switch back to the lab's prompt", run = function(session) session.node = nil end },
  { "run [TIME]", "advance time by TIME (10, 500ms, 5m), or until the cluster is stable", max_operands = 2,
    run = run_cluster },
  { "start NODE [ROLE...]", "start a new node, or one that has ended", min_operands = 1, max_operands = UNLIMITED,
    run = start_nodes },
  create_node_command("kill", "terminate it immediately, as SIGKILL does"),
  create_node_command("stop", "shut it down gracefully"),
  create_node_command("restart", "kill it and start it again"),
  create_node_command("leave", "make it leave the cluster and keep running"),
  create_node_command("pause", "suspend it, as SIGSTOP does"),
  create_node_command("resume", "continue it, as SIGCONT does"),
  { "partition a b | c", "cut the links between the groups; a single group is cut off from the rest", min_operands = 1,
    max_operands = UNLIMITED, run = partition_nodes },
  { "cut FROM TO", "cut one direction of a link", min_operands = 2, max_operands = 2, run = function(session, operands)
    session.lab:cut(session:get_node(operands[1]).name, session:get_node(operands[2]).name)
    show_time_hint(session)
  end },
  { "slow a b 200ms [~50ms] [5%]", "set a link's delay, jitter and packet loss", min_operands = 3, max_operands = 8,
    run = slow_link },
  { "heal [a b]", "remove the faults from every link, or from one", max_operands = 2, run = function(session, operands)
    local endpoints = operands[1] == "all" and {} or parse_nodes(session, operands)
    if #endpoints == 1 then console.fail("usage: heal, or heal a b") end
    session.lab:heal(endpoints[1], endpoints[2])
  end },
  { "deploy F[(ARGS)] [on NODE|ROLE...]", "spawn the behaviour F as /user/F, or replace it after a redefinition",
    min_operands = 1, max_operands = UNLIMITED, run = function(session, _, rest) deploy_behaviour(session, rest) end },
  { "singleton F[(ARGS)] [on ROLE]", "run F as a cluster singleton", min_operands = 1, max_operands = UNLIMITED,
    run = function(session, _, rest) deploy_behaviour(session, rest, "singleton") end },
  { "sharded F[(ARGS)] [on ROLE]", "run F(id, ARGS) for each id, as sharded entities", min_operands = 1,
    max_operands = UNLIMITED, run = function(session, _, rest) deploy_behaviour(session, rest, "sharded") end },
  { "reload", "reread the topology file and redeploy its behaviours", run = reload_topology },
  { "trace [PATH|off]", "show the messages that user actors, or those matching PATH, receive", max_operands = 1,
    run = set_tracing },
  { "report [FILE]", "write an HTML report of the run", max_operands = 1, run = write_report },
  { "save [FILE]", "write a script that replays this session", max_operands = 1, run = save_session },
}

-- Rewrite "lab:method" in error messages to the name of the equivalent command.
for _, command in ipairs(commands.LIST) do
  local run_command = command.run
  command.run = command.takes_lua and run_command or function(...)
    local ok, err = xpcall(run_command, traceback.format_error, ...)
    if not ok then error((err:gsub("^lab:[%a_]+: ", ""):gsub("%f[%w]lab:(%a+)", "'%1'")), 0) end
  end
end

return commands
