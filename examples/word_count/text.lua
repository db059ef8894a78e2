-- From a document's bytes to its words. Every scan is linear, as the documents are untrusted.
local text = {}

-- What is skipped whole, by how it starts and ends.
local HIDDEN = { { "^<!%-%-", "-->" }, { "^<script[%s>]", "</script" }, { "^<style[%s>]", "</style" } }

-- In UTF-8: Latin-1's controls and signs, the block of general punctuation, and the byte order mark.
local PUNCTUATION = { "\194[\128-\191]", "\226[\128\129].", "\239\187\191" }

local function find_markup_end(html, position)
  for _, hidden in ipairs(HIDDEN) do
    if html:find(hidden[1], position) then
      position = html:find(hidden[2], position, true)
      break
    end
  end
  return position and html:find(">", position, true) or #html
end

---The visible text, in lower case. Markup and entities separate words.
---@param html string
---@return string
function text.of_html(html)
  html = html:lower()
  local pieces, from = {}, 1
  while from <= #html do
    local position = html:find("<[%a/!?]", from) or #html + 1
    pieces[#pieces + 1] = html:sub(from, position - 1)
    from = find_markup_end(html, position) + 1
  end
  return (table.concat(pieces, " "):gsub("&#?%w+;", " "))
end

---Iterates over runs of letters and digits, in lower case. Beyond ASCII, all but common punctuation is a letter.
---@param plain string UTF-8.
---@return fun(): string?
function text.words(plain)
  for _, punctuation in ipairs(PUNCTUATION) do plain = plain:gsub(punctuation, " ") end
  return plain:lower():gmatch("[%w\128-\255]+")
end

return text
