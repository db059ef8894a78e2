-- Files, TCP and HTTP as stream resources. moonstage.io and moonstage.http are loaded lazily, in
-- the actor that uses them.
local errors = require "moonstage.util.errors"
local local_node = require "moonstage.vm.local_node"
local ms = require "moonstage.actor.api"

local endpoints = {}

local LINGER_SECONDS = 2

---@return table
local function load_io()
  return require "moonstage.io"
end

local function close_handle(handle)
  handle:close()
end

local function read_chunk(handle)
  return handle:read()
end

---@param call_name string
---@param batch any[]
---@return string
local function concat_batch(call_name, batch)
  for _, element in ipairs(batch) do
    if type(element) ~= "string" then
      error(("%s: an element must be a string, got a %s"):format(call_name, type(element)), 0)
    end
  end
  return table.concat(batch)
end

---@async
---@param output table
---@param data string
local function write_data(output, data)
  output.stream:write(data)
  output.bytes = output.bytes + #data
end

---@param path string
---@return table
function endpoints.file_source(path)
  return { open = function() return load_io().open(path) end, read = read_chunk, close = close_handle }
end

---The file is opened immediately, so that an invalid path fails early. It is truncated only at the
---first write or at completion, so that a source that fails at its start destroys no data.
---@param path string
---@param append? boolean
---@return table
function endpoints.file_sink(path, append)
  local function truncate_once(output)
    if append or output.is_truncated then return end
    local append_stream = output.stream
    output.stream, output.is_truncated = load_io().open(path, "w"), true
    append_stream:close()
  end
  return {
    open = function() return { stream = load_io().open(path, "a"), bytes = 0 } end,
    write_all = function(output, batch)
      local data = concat_batch("S.to_file", batch)
      truncate_once(output)
      write_data(output, data)
    end,
    close = function(output, completed)
      if completed then truncate_once(output) end
      output.stream:close()
      return output.bytes
    end,
  }
end

---Returns a key that is equal for all paths of one file. For a file on another node, or one that
---does not exist, the key is based on the path.
---@async
---@param path string
---@param node? string
---@return string
local function get_file_key(path, node)
  if node and node ~= local_node.get_name() then return ("%s\0%s"):format(node, path) end
  local ok, info = pcall(load_io().stat, path)
  return ok and info and info.type == "file" and info.id or "\0" .. path
end

---Rejects a stream that writes a file that it also reads, which would truncate the file or never
---end.
---@async
---@param graph moonstage.stream.Plan
function endpoints.check_file_conflicts(graph)
  local reads, writes = {}, {}
  for _, node in ipairs(graph.nodes) do
    local path = node.part.reads or node.part.writes
    if path then table.insert(node.part.reads and reads or writes, { path, graph.segments[node.segment].node }) end
  end
  if not (reads[1] and writes[1]) then return end
  local is_read = {}
  for _, file in ipairs(reads) do is_read[get_file_key(file[1], file[2])] = true end
  for _, file in ipairs(writes) do
    if is_read[get_file_key(file[1], file[2])] then
      error(("S.to_file: the stream also reads %s; write to another file, and rename it afterwards"):format(file[1]), 0)
    end
  end
end

---@param target any
---@return boolean
function endpoints.is_address(target)
  return type(target) == "string" or type(target) == "number"
end

---An address is connected to, and closed afterwards. An open connection keeps its owner.
---@param target any
---@return table
function endpoints.tcp_source(target)
  if endpoints.is_address(target) then
    return { open = function() return load_io().connect(target) end, read = read_chunk, close = close_handle }
  end
  local shared = target:share()
  return { open = function() return shared end, read = read_chunk }
end

---Discards input until the peer closes, for at most LINGER_SECONDS. Closing a connection with
---unread input resets it, and the peer may then lose the last data written.
---@async
---@param connection table
local function drain_input(connection)
  local deadline = ms.now() + LINGER_SECONDS
  repeat
    local ok, data = pcall(connection.read, connection, nil, math.max(0, deadline - ms.now()))
    if not ok and data.code ~= "timeout" then error(data, 0) end
  until not (ok and data) or ms.now() >= deadline
end

---@param target any
---@return table
function endpoints.tcp_sink(target)
  local is_address = endpoints.is_address(target)
  if not is_address then target = target:share() end
  return {
    open = function() return { stream = is_address and load_io().connect(target) or target, bytes = 0 } end,
    write_all = function(output, batch) write_data(output, concat_batch("S.to_tcp", batch)) end,
    close = function(output, completed)
      if not completed then return output.stream:reset() end
      output.stream:close_write()
      if is_address then
        drain_input(output.stream)
        output.stream:close()
      end
      return output.bytes
    end,
  }
end

---@param url string
---@param options? table
---@return table
function endpoints.http_source(url, options)
  local function open()
    local response = require("moonstage.http").open(url, options)
    if response.status >= 200 and response.status < 300 then return response end
    response:close()
    local err = errors.new("status", ("the server responded with status %d"):format(response.status))
    err.status = response.status
    error(err, 0)
  end
  return { open = open, read = read_chunk, close = close_handle }
end

return endpoints
