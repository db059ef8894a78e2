-- Colours and column layout for terminal output. All input text must already be escaped for display.
local style = {}

local CODES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, blue = 34, magenta = 35, cyan = 36 }

---@alias moonstage.Paint fun(colour: string?, text: string): string

---@param use_colour boolean?
---@return moonstage.Paint
function style.create_painter(use_colour)
  return function(colour, text)
    return use_colour and colour and text ~= "" and ("\27[%dm%s\27[0m"):format(CODES[colour], text) or text
  end
end

---@param text string
---@return integer column_count The display width, ignoring colour escape sequences.
function style.get_width(text)
  local plain = text:gsub("\27%[%d+m", "")
  if not plain:find("[\128-\255]") then return #plain end
  -- Loaded on demand, because this also runs on remote nodes, which otherwise do not need the terminal module.
  return require("moonstage.terminal").get_width(plain)
end

---Pads the cells so that the columns line up, and returns one line per row.
---@param rows string[][]
---@param is_right_aligned? table<integer, boolean> By column index.
---@return string[]
function style.align_columns(rows, is_right_aligned)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do widths[i] = math.max(widths[i] or 0, style.get_width(cell)) end
  end
  for n, row in ipairs(rows) do
    local cells = {}
    for i, cell in ipairs(row) do
      local padding = (" "):rep(widths[i] - style.get_width(cell))
      cells[i] = is_right_aligned and is_right_aligned[i] and padding .. cell or cell .. padding
    end
    lines[n] = table.concat(cells, "  "):match("^.*%S") or ""
  end
  return lines
end

---Formats rows under headings. A heading that starts with ">" makes its column right-aligned.
---@param paint moonstage.Paint
---@param headings string[]
---@param rows string[][]
---@return string
function style.format_table(paint, headings, rows)
  local all_rows, is_right_aligned = { {} }, {}
  for i, heading in ipairs(headings) do
    is_right_aligned[i], all_rows[1][i] = heading:find("^>") ~= nil, paint("dim", (heading:gsub("^>", "")))
  end
  for i, row in ipairs(rows) do all_rows[i + 1] = row end
  return table.concat(style.align_columns(all_rows, is_right_aligned), "\n")
end

---@param number number
---@return string text Such as "7", "0.5", "12.3k" or "4.1M".
function style.format_count(number)
  if number >= 999950 then return ("%.1fM"):format(number / 1e6) end
  if number >= 1e4 then return ("%.1fk"):format(number / 1e3) end
  return ((number < 10 and "%.1f" or "%.0f"):format(number):gsub("%.0$", ""))
end

---@param bytes number
---@return string
function style.format_bytes(bytes)
  if bytes >= 2 ^ 20 then return ("%.1f MB"):format(bytes / 2 ^ 20) end
  return bytes >= 1024 and ("%.0f KB"):format(bytes / 1024) or ("%.0f B"):format(bytes)
end

return style
