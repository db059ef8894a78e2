-- The job, its parsers and its counters.
local http = require "moonstage.http"
local ms = require "moonstage"
local net = require "moonstage.io"
local text = require "word_count.text"

local actors = {}

local MAX_DOCUMENT_BYTES, BATCH_SIZE = 16 * 1024 * 1024, 1000

---One document's counts. Queries wait in the stash until it is complete or has failed.
local function counter()
  local counts, total = {}, 0
  local function finish(outcome)
    ms.become { result = function() return outcome end }
    ms.unstash()
  end
  return {
    words = function(words)
      for _, word in ipairs(words) do counts[word] = (counts[word] or 0) + 1 end
      total = total + #words
    end,
    complete = function() finish { counts = counts, total = total } end,
    failed = function(reason) finish { err = reason } end,
    result = ms.stash,
  }
end

---@return string content
---@return string kind Its type or its path, either of which says whether it is HTML.
local function fetch(source, timeout)
  if source:lower():find("^https?://") then
    local response = http.get(source, { timeout = timeout, max_body = MAX_DOCUMENT_BYTES, compressed = true })
    if response.status ~= 200 then error("status " .. response.status, 0) end
    return response.body, tostring(response.headers["content-type"]):match("^[^;+ ]*")
  end
  -- Opening a pipe or a device could wait forever.
  local stat = net.stat(source)
  if not stat or stat.type ~= "file" then error(stat and "not a file" or "no such file", 0) end
  return net.read_file(source, MAX_DOCUMENT_BYTES), source
end

local function read(source, timeout)
  local content, kind = fetch(source, timeout)
  if content:find("\0", 1, true) then error("not UTF-8 text", 0) end
  return kind:lower():find("[./]x?html?$") and text.of_html(content) or content
end

local function parse(source, document, timeout)
  local batch = {}
  for word in text.words(read(source, timeout)) do
    batch[#batch + 1] = word
    if #batch == BATCH_SIZE then
      document:tell("words", batch)
      batch = {}
    end
  end
  document:tell("words", batch)
  document:tell("complete")
end

local function parser(timeout)
  return {
    parse = function(source, document)
      local ok, err = pcall(parse, source, document, timeout)
      if not ok then document:tell("failed", err.message or err) end
    end,
  }
end

---Tells its parent `"document", source, total, err` for each source in turn, and then `"totals", counts, tree`.
---@param sources string[] URLs and paths.
---@param options { parsers: integer, timeout: number }
function actors.job(sources, options)
  -- The pool is elastic, so no document queues behind a slow one while another parser is free.
  local parsers = ms.spawn(ms.pool { { parser, options.timeout }, min = 1, max = options.parsers, name = "parsers" })
  local manager = ms.spawn(ms.entities { counter, name = "counters" })

  local results, totals = {}, {}
  for i, source in ipairs(sources) do
    local document = manager:ref("document-" .. i)
    results[i] = document:ask_async("result")
    parsers:tell("parse", source, document)
  end
  for i, source in ipairs(sources) do
    local result = results[i]:await(math.huge)
    for word, count in pairs(result.counts or {}) do totals[word] = (totals[word] or 0) + count end
    ms.parent():tell("document", source, result.total, result.err)
  end
  ms.parent():tell("totals", totals, tostring(ms.tree(ms.self())))
end

return actors
