-- Translates the bytecode of a Lua 5.4 or LuaJIT function into one small instruction set, which
-- keeps only what effects.lua needs: how objects move between registers, tables and calls.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local floor = math.floor

---An instruction. Registers and upvalues are numbered from 0.
---@class moonstage.Instruction
---@field op? string Nil if the instruction moves no object.
---@field target? integer The first register that it writes.
---@field target_count? integer Nil for a variable number of results.
---@field source? integer The first register that it reads values from.
---@field source_count? integer With `is_open`, the results of the previous instruction follow them.
---@field is_open? boolean
---@field object? integer The register of the table that it indexes, or the function that it calls.
---@field upvalue? integer Replaces `object` for a table in an upvalue. Both are nil for a LuaJIT global.
---@field key? string|false A constant string key or value.
---@field key_register? integer
---@field child? moonstage.Prototype
---@field jump? integer The index of another instruction that may come next.
---@field is_last? boolean The next instruction is not reached from this one.

---@class moonstage.Prototype
---@field parameter_count integer
---@field instructions moonstage.Instruction[]
---@field captures { is_register: boolean, index: integer }[] The origin of each upvalue in the parent.

local bytecode = {}

local NO_EFFECT = {}

local function clear(target, count) return { op = "clear", target = target, target_count = count or 1 } end

---@param encoded integer A count plus 1, or 0 for a variable count.
local function decode_count(encoded) return encoded > 0 and encoded - 1 or nil end

-- The opcodes are those of lopcodes.h. `k` holds the constants, from index 0.
local function translate_54(word, pc, k, children)
  local op, a, bx = word % 128, floor(word / 128) % 256, floor(word / 32768)
  local is_constant, b, c = bx % 2 == 1, floor(bx / 2) % 256, floor(bx / 512)
  local stored = not is_constant and c or nil
  if op == 0 then return { op = "move", target = a, source = b } end
  if op == 3 then return { op = "literal", target = a, key = k[bx] } end
  if op <= 7 then return clear(a) end -- LFALSESKIP skips an instruction that clears the same register.
  if op == 8 then return clear(a, b + 1) end
  if op == 9 then return { op = "get_upvalue", target = a, upvalue = b } end
  if op == 10 then return { op = "set_upvalue", source = a, upvalue = b } end
  if op == 11 then return { op = "index", target = a, upvalue = b, key = k[c] } end
  if op <= 14 then
    return { op = "index", target = a, object = b, key = op == 14 and k[c], key_register = op == 12 and c or nil }
  end
  if op == 15 then return { op = "store", upvalue = a, key = k[b], source = stored } end
  if op <= 18 then
    return { op = "store", object = a, key = op == 18 and k[b], key_register = op == 16 and b or nil, source = stored }
  end
  if op == 19 then return { op = "new_table", target = a } end
  if op == 20 then
    return { op = "method", target = a, object = b, key = is_constant and k[c], key_register = stored }
  end
  if op <= 45 or op >= 49 and op <= 53 then return clear(a) end -- Arithmetic and concatenation.
  if op == 54 then return { op = "close", source = a } end
  if op == 56 then return { jump = pc + 1 + floor(word / 128) - 0xffffff, is_last = true } end
  if op >= 57 and op <= 66 then return { jump = pc + 2 } end
  if op == 67 then return { jump = pc + 2 }, { op = "move", target = a, source = b } end
  if op == 68 or op == 69 then
    return { op = op == 68 and "call" or "tail_call", object = a, source = a + 1, source_count = decode_count(b),
      is_open = b == 0, target = a, target_count = decode_count(c), is_last = op == 69 }
  end
  if op >= 70 and op <= 72 then
    local count = op - 71
    if op == 70 then count = decode_count(b) end
    return { op = "return", source = a, source_count = count, is_open = not count, is_last = true }
  end
  if op == 73 or op == 77 then return { jump = pc + 1 - bx } end
  if op == 74 then return { op = "clear", target = a, target_count = 4, jump = pc + bx + 2 } end
  if op == 75 then return { jump = pc + 1 + bx, is_last = true } end
  if op == 76 then
    return { op = "call", object = a, source = a + 1, source_count = 2, target = a + 4, target_count = c }
  end
  if op == 78 then
    return { op = "set_list", object = a, source = a + 1, source_count = b > 0 and b or nil, is_open = b == 0 }
  end
  if op == 79 then return { op = "closure", target = a, child = children[bx] } end
  if op == 80 then return { op = "vararg", target = a, target_count = decode_count(c) } end
  return NO_EFFECT
end

-- With 64-bit references, a call's frame has one more slot between the function and its arguments.
local first_argument_offset

-- The opcodes are those of lj_bc.h.
local function translate_luajit(word, pc, k, children)
  local op, a, d = word % 256, floor(word / 256) % 256, floor(word / 65536)
  local b, c, jump = floor(d / 256), d % 256, pc + 1 + d - 0x8000
  if op == 12 or op == 13 then return { jump = pc + 2 }, { op = "move", target = a, source = d } end
  if op <= 15 then return { jump = pc + 2 } end
  if op <= 17 then return NO_EFFECT end
  if op == 18 then return { op = "move", target = a, source = d } end
  if op == 39 then return { op = "literal", target = a, key = k[d] } end
  if op <= 43 or op >= 89 then return clear(a) end
  if op == 44 then return clear(a, d - a + 1) end
  if op == 45 then return { op = "get_upvalue", target = a, upvalue = d } end
  if op <= 49 then return { op = "set_upvalue", source = op == 46 and d or nil, upvalue = a } end
  if op == 50 then return { op = "close", source = a, jump = jump, is_last = true } end
  if op == 51 then return { op = "closure", target = a, child = children[d] } end
  if op <= 53 then return { op = "new_table", target = a } end
  if op == 54 then return { op = "index", target = a, key = k[d] } end
  if op == 55 then return { op = "store", source = a, key = k[d] } end
  if op <= 59 then
    return { op = "index", target = a, object = b, key = op == 57 and k[c], key_register = op == 56 and c or nil }
  end
  if op == 63 then return { op = "set_list", object = a - 1, source = a, source_count = 0, is_open = true } end
  if op <= 64 then
    return { op = "store", source = a, object = b, key = op == 61 and k[c], key_register = op == 60 and c or nil }
  end
  if op <= 68 then
    local is_open, is_tail = op % 2 == 1, op >= 67
    return { op = is_tail and "tail_call" or "call", object = a, source = a + first_argument_offset, is_open = is_open,
      source_count = is_open and c or c - 1, target = a, target_count = decode_count(b), is_last = is_tail }
  end
  if op <= 70 then
    return { op = "call", object = a - 3, source = a - 2, source_count = 2, target = a, target_count = b - 1 }
  end
  if op == 71 then return { op = "vararg", target = a, target_count = decode_count(b) } end
  if op == 72 or op == 88 then return { jump = jump, is_last = true } end
  if op <= 76 then
    return { op = "return", source = a, source_count = op == 73 and d or d - 1, is_open = op == 73, is_last = true }
  end
  if op <= 78 then return { op = "clear", target = a, target_count = 4, jump = jump } end
  return op <= 84 and { jump = jump } or NO_EFFECT
end

local translate = compat.is_luajit and translate_luajit or translate_54

---@param raw table An element of the result of `core.read_prototypes`.
---@param children table<integer, moonstage.Prototype> By the operand of the closure instruction.
---@return moonstage.Prototype
local function translate_prototype(raw, children)
  local instructions, captures, conditional_move = {}, {}, nil
  for pc, word in ipairs(raw.code) do
    local instruction, move = translate(word, pc, raw.constants, children)
    -- A test-and-set assigns only on the path through the jump that follows it.
    if conditional_move then
      conditional_move.jump, conditional_move.is_last = instruction.jump, true
      instruction = conditional_move
    end
    instructions[pc], conditional_move = instruction, move
  end
  -- LuaJIT may put a close between a return and the call whose results it returns.
  for pc, instruction in ipairs(instructions) do
    local successor = instruction.op == "close" and instructions[instruction.jump]
    if successor and successor.is_open and successor.is_last then instructions[pc] = successor end
  end
  for i = 1, #raw.upvalues, compat.is_luajit and 2 or 3 do
    local first, second = raw.upvalues:byte(i, i + 1)
    captures[#captures + 1] = compat.is_luajit and { is_register = second >= 0x80, index = first }
      or { is_register = first ~= 0, index = second }
  end
  return { parameter_count = raw.parameter_count, instructions = instructions, captures = captures }
end

---Removes one function and its descendants from the end of `raws`, where parents follow their children.
---@param raws table[]
---@return moonstage.Prototype
local function pop_prototype(raws)
  local raw, children = table.remove(raws), {}
  for _, operand in ipairs(raw.children) do children[operand] = pop_prototype(raws) end
  return translate_prototype(raw, children)
end

---@param dump string The result of `string.dump`.
---@return moonstage.Prototype
function bytecode.translate(dump)
  local HAS_TWO_SLOT_FRAMES = 8
  first_argument_offset = 1 + floor(dump:byte(5) / HAS_TWO_SLOT_FRAMES) % 2
  return pop_prototype(core.read_prototypes(dump))
end

return bytecode
