-- The text formats that the command and the lab report use: escaping, JSON and display width.
local json = require "moonstage.util.json"
local style = require "moonstage.cli.render.style"
local text = require "moonstage.util.text"

describe("text.printable", function()
  it("keeps UTF-8, and escapes control characters and invalid bytes", function()
    assert.equal("é→😀 \\x1B\\x00\\n\\xC2\\x9B \\xFF\\xE2\\x80 \\xED\\xA0\\x80 \\xE2\\x80\\xAE é\\x80",
      text.printable("é→😀 \27\0\n\194\155 \255\226\128 \237\160\128 \226\128\174 é\128"))
  end)
end)

describe("json", function()
  it("encodes text that cannot end a script element", function()
    assert.equal('{"a":[1,2.5,null,true,[]],"b":"\\u003C/script>\\"\\\\\\n\\u009Bé\\\\xFF"}',
      json.encode { b = '</script>"\\\n\194\155é\255', a = { 1, 2.5, 0 / 0, true, {} } })
    assert.equal('{"a\\u0000\\\\xFF":[[],{"k":-3}]}', json.encode { ["a\0\255"] = { {}, { k = -3, "left out" } } })
    local cycle = {}
    cycle[1] = cycle
    assert.error_matches(function() json.encode(cycle) end, "nested too deeply")
  end)

  it("encodes exact integers, up to 2,000 levels deep", function()
    local max_integer = rawget(math, "maxinteger") or 2 ^ 53
    assert.equal(("[%d]"):format(max_integer), json.encode { max_integer })
    local nested = {}
    for _ = 1, 2000 do nested = { nested } end
    assert.equal(("["):rep(2001) .. ("]"):rep(2001), json.encode(nested))
    assert.error_matches(function() json.encode { nested } end, "nested too deeply")
  end)

  it("decodes every type, with nil for null", function()
    assert.same({ list = { 1, -2.5, true, false, {} }, text = "é😀\0\n", object = { [""] = {} } },
      json.decode '{"list":[1,-2.5,true,false,[]],"text":"é\\ud83d\\ude00\\u0000\\n","object":{"":{}},"none":null}')
    assert.same({ 1, nil, 3 }, json.decode "[1,null,3]")
    assert.equal("<", json.decode(json.encode "<"))
    local max_integer = rawget(math, "maxinteger") or 2 ^ 53
    assert.equal(max_integer, json.decode(("%d"):format(max_integer)))
  end)

  it("raises an error for invalid or too deeply nested input", function()
    for _, source in ipairs { "", "{", "[1,]", "1 2", "1\0", '"\255"', "<html>", "1e999", ("["):rep(100000) } do
      assert.error_matches(function() json.decode(source) end, "invalid JSON at byte %d+: ")
    end
  end)
end)

describe("style.get_width", function()
  it("counts terminal columns, without colour escape sequences", function()
    for sample, column_count in pairs {
      ["\27[31mabc\27[0m"] = 3, ["é→"] = 2, ["日本"] = 4, ["😀"] = 2, ["e\204\129"] = 1, ["ＡＢ"] = 4, ["⌚"] = 2,
      ["𝐀"] = 1, ["a\255\0\226"] = 4,
    } do
      assert.equal(column_count, style.get_width(sample), sample)
    end
  end)
end)
