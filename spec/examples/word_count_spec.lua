local applications = require "spec.support.applications"
local suite = require "spec.support.suite"
local text = require "word_count.text"

describe("the word_count application", function()
  after_each(applications.remove_files)

  it("counts its own pages, and reports the slow and the missing one #slow", function()
    local output, errors = applications.run("word_count")
    applications.assert_output(output, {
      "14  http://[%d.:]+/moon\n", "failed  http://[%d.:]+/slow: [^\n]*within 1 s\n", "14  http://[%d.:]+/stage\n",
      "failed  http://[%d.:]+/missing: status 404\n", "11  http://[%d.:]+/play\n",
      "39 words, 21 different\n +8  the\n +3  actor\n", "/user/job", "parsers", "counters", "document%-5",
    })
    assert.equal("", errors)
  end)

  it("counts files, also of many batches and of none #slow", function()
    local long, empty = applications.create_file(("one two Two\n"):rep(1000)), applications.create_file("")
    applications.assert_output(applications.run("word_count", { "--parsers", 1, long, "examples", empty, long }), {
      "3000  ", "failed  examples: not a file", " 0  ", "3000  ",
      "6000 words, 2 different\n +4000  two\n +2000  one\n",
    })
  end)

  it("reads files as people save them, and rejects one that is not UTF-8 #slow", function()
    local marked, page = applications.create_file("\239\187\191Moon\r\nmoon"),
      applications.create_file("<B>moon</B>", ".HTM")
    applications.assert_output(applications.run("word_count",
      { marked, page, applications.create_file("\255\254m\0o\0") }), {
      "2  ", "1  ", "failed  [^\n]*: not UTF%-8 text", "3 words, 1 different",
    })
  end)

  it("fails if no document could be counted #slow", function()
    suite.assert_contains("none.txt: no such file\n\n0 words",
      applications.run("word_count", { "examples/none.txt" }, 1))
  end)

  it("finds the words that a reader sees", function()
    for html, expected in pairs {
      ["a<b>c</b>&amp;d"] = "a c d", ["1 < 2"] = "1 2", ["a<!-- <b> c -->d"] = "a d", ["a<script>b"] = "a",
      ["<SCRIPT x>1<b</SCRIPT>c<style>d</style >e"] = "c e", ["a<b"] = "a", ["“été”—là\27[0m"] = "été là 0m",
      [("<script "):rep(50000)] = "", [("<a"):rep(50000)] = "", [("&a"):rep(3)] = "a a a",
    } do
      local words = {}
      for word in text.words(text.of_html(html)) do words[#words + 1] = word end
      assert.equal(expected, table.concat(words, " "))
    end
  end)
end)
