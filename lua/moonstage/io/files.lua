-- Files and standard input.
local check = require "moonstage.util.check"
local core = require "moonstage.core"
local handle = require "moonstage.io.handle"
local wait = require "moonstage.vm.wait"

local open, seek = wait.on(core.io_open), wait.on(core.io_seek)
local run_path_operation, open_stdin = wait.on(core.io_path), wait.on(core.io_stdin)

local MODES = { r = true, w = true, a = true, x = true, ["r+"] = true, ["w+"] = true, ["a+"] = true }
local SEEK_ORIGINS = { set = true, cur = true, ["end"] = true }

local files = {}

---An open file.
---@class moonstage.io.File: moonstage.io.Stream
---@field path string The path that it was opened with.
local File = handle.new_class("file", handle.Stream)
files.File = File

---Waits until the written data is on the disk.
---@type async fun(self: moonstage.io.File)
File.sync = wait.on(core.io_sync)

---Sets the file position as Lua's `file:seek` does, and returns the new position.
---@async
---@param whence? "set"|"cur"|"end" "cur" by default.
---@param offset? integer
---@return integer position
function File:seek(whence, offset)
  check.choice("file:seek: whence", whence or "cur", SEEK_ORIGINS)
  check.integer("file:seek: the offset", offset or 0, -2 ^ 53, 2 ^ 53)
  return (seek(self, whence or "cur", offset or 0))
end

---Opens a file as a stream.
---@async
---@param path string
---@param mode? "r"|"w"|"a"|"x"|"r+"|"w+"|"a+" As for Lua's `io.open`; "x" creates a file that must not exist yet.
---@return moonstage.io.File
function files.open(path, mode)
  if type(mode) == "string" then mode = mode:gsub("b$", "") end
  check.choice("io.open: the mode", mode or "r", MODES)
  return setmetatable({ id = open(path, mode or "r"), path = path }, File)
end

---Returns the stream of standard input, which has no owner.
---@async
---@return moonstage.io.Stream
function files.stdin()
  return setmetatable({ id = open_stdin() }, handle.Stream)
end

---Returns the whole content of a file.
---@async
---@param path string
---@param limit? integer 64 MiB by default.
---@return string
function files.read_file(path, limit)
  if limit ~= nil then check.integer("io.read_file: the limit", limit, 1) end
  return handle.call_and_close(files.open(path), File.read_all, nil, limit)
end

---A network file system flushes the data in `close_write`, which unlike `close` does not block the
---VM.
---@async
---@param file moonstage.io.File
---@param data string
local function write_and_flush(file, data)
  file:write(data)
  file:close_write()
end

---Creates or replaces a file.
---@async
---@param path string
---@param data string
function files.write_file(path, data)
  check.type("io.write_file: the data", data, "string")
  handle.call_and_close(files.open(path, "w"), write_and_flush, data)
end

---Returns a file's metadata, following symbolic links, or nil if `path` does not exist.
---@async
---@param path string
---@return { type: "file"|"directory"|"other", size: integer, modified: integer, id: string }?
function files.stat(path)
  local file_type, size, modified, id = run_path_operation("io.stat", path)
  return file_type and { type = file_type, size = size, modified = modified, id = id }
end

---Returns the sorted names in a directory.
---@async
---@param path string
---@return string[]
function files.list(path)
  return (run_path_operation("io.list", path))
end

---Creates a directory.
---@async
---@param path string
function files.mkdir(path)
  run_path_operation("io.mkdir", path)
end

---Removes a file, or an empty directory.
---@async
---@param path string
function files.remove(path)
  run_path_operation("io.remove", path)
end

---Moves a file or a directory.
---@async
---@param path string
---@param to string
function files.rename(path, to)
  run_path_operation("io.rename", path, to)
end

return files
