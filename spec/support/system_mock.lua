-- Runs scripts in a child process with system_mock.c preloaded.
local busted = require "busted"
local net = require "moonstage.io"
local process = require "spec.support.process"
local shell = require "spec.support.shell"
local suite = require "spec.support.suite"

---Builds the mock for the enclosing block.
return function()
  -- A sanitizer's runtime must be the first library, so the tests cannot run under one.
  local mock = { it = suite.it_if(not process.sanitized) }

  busted.lazy_setup(function()
    mock.directory = shell.run("mktemp -d"):match("[^\n]+")
    mock.library = mock.directory .. "/mock.so"
    shell.run("${CC:-gcc} -std=c23 -D_GNU_SOURCE -shared -fPIC spec/support/system_mock.c -o "
      .. shell.quote(mock.library))
  end)
  busted.lazy_teardown(function() shell.run("rm -r " .. shell.quote(mock.directory)) end)

  ---Starts a script that has `ms`, `net`, `say`, `directory` and `call_mock(function_name)`.
  ---Its stderr goes to its stdout.
  function mock.start(source)
    local prelude = ([[
      local ms, net, directory = require "moonstage", require "moonstage.io", %q
      local function say(...) print(...) io.stdout:flush() end
      local function call_mock(name) assert(package.loadlib(%q, name))() end
    ]]):format(mock.directory, mock.library)
    return net.spawn {
      "sh", "-c", ('exec %s -e "$0" /dev/null'):format(process.get_interpreter()), prelude .. source, stderr = "stdout",
      env = { LD_PRELOAD = mock.library, LUA_PATH = package.path, LUA_PATH_5_4 = false, LUA_CPATH = package.cpath,
        LUA_CPATH_5_4 = false },
    }
  end

  ---Returns the output of a script, which must exit with 0.
  function mock.run(source)
    local child = mock.start(source)
    local output = child.stdout:read_all(60)
    assert(child:wait(60) == 0, output)
    return output
  end

  return mock
end
