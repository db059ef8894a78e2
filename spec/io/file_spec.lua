-- File streams and file system operations of moonstage.io.
local actors = require "spec.support.actors"
local ms = require "moonstage"
local fs = require "moonstage.io"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

local capture_error = actors.capture_error

for _, clock in ipairs(suite.CLOCKS) do
  describe(("a file, on the %s clock,"):format(clock), function()
    suite.use_fresh_system(clock)
    local directory, path

    before_each(function()
      directory = os.tmpname()
      os.remove(directory)
      fs.mkdir(directory)
      path = directory .. "/file"
    end)

    after_each(function()
      for _, name in ipairs(fs.list(directory)) do fs.remove(directory .. "/" .. name) end
      fs.remove(directory)
    end)

    it("is written and read whole, in an actor too", function()
      local data = ("0123456789\0\n"):rep(100000)
      actors.run_in_actor(fs.write_file, path, data)
      assert.is_true(fs.read_file(path) == data and actors.run_in_actor(fs.read_file, path) == data)
      assert.equal("limit", capture_error(fs.read_file, path, #data - 1).code)
      fs.write_file(path, "")
      assert.equal("", fs.read_file(path))
    end)

    it("is read by lines that cross its buffers", function()
      local lines, actual = {}, {}
      for i = 1, 300 do lines[i] = tostring(i):rep(i * 3) end
      fs.write_file(path, table.concat(lines, "\r\n"))
      for line in fs.open(path):lines() do actual[#actual + 1] = line end
      assert.same(lines, actual)
    end)

    it("returns the same lines with and without a byte order mark", function()
      local bom = "\239\187\191"
      fs.write_file(path, bom .. "a\r\n" .. bom .. "\n")
      local file = fs.open(path)
      assert.same({ "a", 6, bom }, { file:read_line(nil, 1), file:seek(), file:read_line() })
      assert.same({ 6, bom, 0, "a" }, { file:seek("set", 6), file:read_line(), file:seek("set"), file:read_line() })
      assert.equal(bom, fs.open(path):read(3))
      fs.write_file(path, bom)
      assert.is_nil(fs.open(path):read_line())
    end)

    it("writes and seeks from the read position, not from the end of the read buffer", function()
      fs.write_file(path, "abcdefgh")
      local file = fs.open(path, "r+b")
      assert.same({ "ab", 2, "c" }, { file:read(2), file:seek(), file:read(1) })
      file:write("XY")
      file:sync()
      assert.same({ "fgh", 1, "bcXY", 6 }, { file:read_all(), file:seek("set", 1), file:read(4), file:seek("end", -2) })
    end)

    it("can be read past its former end after it has grown", function()
      local log = fs.open(path, "a")
      local reader = fs.open(path)
      assert.is_nil(reader:read_line())
      log:write("more\n")
      assert.equal("more", reader:read_line())
    end)

    it("delivers into a mailbox", function()
      fs.write_file(path, ("line\n"):rep(100))
      fs.open(path):deliver { by = "line", window = 1 }
      for _ = 1, 100 do assert.same({ "data", "line" }, { ms.receive(nil, 5) }) end
      assert.same({ "closed" }, { ms.receive(nil, 5) })
    end)

    it("closes with its owner", function()
      local file = fs.open(path, "w")
      ms.watch(ms.spawn(file.write, file, "x"))
      ms.receive("terminated", 5)
      assert.same({ "closed", "x" }, { capture_error(file.write, file, "y").code, fs.read_file(path) })
    end)

    it("supports stat, list and rename", function()
      fs.write_file(path, "abc")
      fs.write_file(directory .. "/z", "")
      fs.rename(path, directory .. "/a")
      local info = fs.stat(directory .. "/a")
      assert.same({ "file", 3, "directory" }, { info.type, info.size, fs.stat(directory).type })
      assert.is_true(math.abs(info.modified - tonumber((shell.run("date +%s")))) < 600)
      assert.same({ { "a", "z" } }, { fs.list(directory), fs.stat(path) })
    end)

    it("names the file and the cause of a failure", function()
      assert.equal("cannot open " .. path .. "\\n: no such file or directory",
        capture_error(fs.open, path .. "\n").message)
      assert.equal("EISDIR", capture_error(fs.open, directory).errno)
      local file = fs.open(path, "x")
      assert.same({ "EEXIST", "EBADF" }, { capture_error(fs.open, path, "x").errno,
        capture_error(file.read, file).errno })
      assert.equal("ENOTDIR", capture_error(fs.list, path).errno)
      suite.assert_contains("io.open: the mode cannot be", capture_error(fs.open, path, "rw"))
      suite.assert_contains("io.open: the path cannot contain a zero byte", capture_error(fs.open, "a\0b"))
      suite.assert_contains("io.rename: a path must be a string, got nil", capture_error(fs.rename, path))
    end)

    if clock == "real" then
      it("may be a FIFO, and waiting on it blocks no thread", function()
        shell.run("mkfifo " .. shell.quote(path))
        local reader = fs.open(path)
        local writer = fs.open(path, "w")
        assert.equal("timeout", capture_error(reader.read, reader, nil, 0.01).code)
        writer:write("through")
        writer:close()
        assert.equal("through", reader:read_all(5))
      end)
    end
  end)
end
