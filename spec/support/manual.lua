-- Reads the project's Markdown.
local shell = require "spec.support.shell"

local manual = {}

---@param path string
---@return string
function manual.read(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

---@return string[] paths
function manual.list_pages()
  local paths = {}
  for path in shell.run("find README.md docs examples -name '*.md' | sort"):gmatch("[^\n]+") do
    paths[#paths + 1] = path
  end
  return paths
end

---Returns the Lua code blocks. A block's expected output is its `-->` comments, plus a directly following text block.
---@param path string
---@return { line: integer, code: string, output: string? }[]
function manual.list_blocks(path)
  local page, blocks = manual.read(path), {}
  for at, code, after in page:gmatch("()```lua\n(.-)```\n()") do
    local output = {}
    for line in code:gmatch("%-%-> ?([^\n]*)") do output[#output + 1] = line end
    output[#output + 1] = page:match("^```text\n(.-)```", after)
    local line = select(2, page:sub(1, at):gsub("\n", "")) + 1
    blocks[#blocks + 1] = { line = line, code = code, output = output[1] and table.concat(output, "\n") }
  end
  return blocks
end

---Returns the shell code blocks.
---@param path string
---@return string[]
function manual.list_commands(path)
  local blocks = {}
  for code in manual.read(path):gmatch("```sh\n(.-)```") do blocks[#blocks + 1] = code end
  return blocks
end

---Returns the page without its code blocks.
---@param path string
---@return string
function manual.read_prose(path)
  return (manual.read(path):gsub("```.-```", ""))
end

---@param path string
---@return table<string, true> anchors The heading anchors, as GitHub generates them.
function manual.list_anchors(path)
  local anchors = {}
  for title in ("\n" .. manual.read_prose(path)):gmatch("\n#+ ([^\n]+)") do
    anchors[title:lower():gsub("[^%w _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

return manual
