-- `moonstage.io`: TCP, files, standard input and child processes as sequential code. See
-- docs/io.md.
local files = require "moonstage.io.files"
local process = require "moonstage.io.process"
local tcp = require "moonstage.io.tcp"

---@class moonstage.io
local io = {
  listen = tcp.listen,
  connect = tcp.connect,
  resolve = tcp.resolve,

  open = files.open,
  stdin = files.stdin,
  read_file = files.read_file,
  write_file = files.write_file,
  stat = files.stat,
  list = files.list,
  mkdir = files.mkdir,
  remove = files.remove,
  rename = files.rename,

  spawn = process.spawn,
  run = process.run,
}

return io
