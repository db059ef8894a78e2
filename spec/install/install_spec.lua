local manual = require "spec.support.manual"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local THIS = jit and { version = "5.1", program = "luajit" } or { version = "5.4", program = "lua5.4" }
local OTHER = jit and { version = "5.4", program = "lua5.4" } or { version = "5.1", program = "luajit" }
local ROCKSPEC = "rocks/moonstage-dev-1.rockspec"
local HTTP_ROCKSPEC, ETCD_ROCKSPEC = "rocks/moonstage-http-dev-1.rockspec", "rocks/moonstage-etcd-dev-1.rockspec"

describe("installing #install", function()
  local root
  local server = web()

  -- In a copy of the project, with no way to reach the build that the other specs use.
  local function in_copy(command)
    return ("unset LUA_PATH LUA_CPATH LUAROCKS_CONFIG; root=%s; export HOME=$root/home; "
      .. 'export CMAKE_TOOLCHAIN_FILE=$root/quick.cmake; cd "$root/project"; %s')
      :format(shell.quote(root), command)
  end

  local function luarocks(version, tree)
    return ('luarocks --only-server "$root/empty" --lua-version %s --tree "$root/%s" '):format(version, tree)
  end

  local function assert_works(tree)
    local output = shell.run(in_copy(([[
      eval "$(%s path)"
      cd "$root/empty"
      for example in hello.lua "ring.lua 10000"; do %s ../project/examples/$example; done
      echo 'ms.spawn(function() return { get = function() return 6 * 7 end } end):ask("get")' | moonstage shell
      echo 'report ../lab.html' | moonstage lab 1
    ]]):format(luarocks(THIS.version, tree), THIS.program)))
    assert.equal("5\nafter 10000 hops the token is at actor 444\n42\nwrote ../lab.html\n", output)
  end

  -- In place of installing the packages, it checks that they are installed.
  local function follow_readme(interpreter)
    local commands = manual.list_commands("README.md")[1]:gsub("version 5%.4", "version " .. interpreter.version)
    return shell.run(in_copy(([[
      unset LUAROCKS_CONFIG
      sudo() { shift 2; dpkg -s "$@" >/dev/null; }
      %s
      cd "$root/empty"
      %s ../project/examples/hello.lua
    ]]):format(commands, interpreter.program)))
  end

  local function attempt_in(tree, script)
    return shell.try_run(in_copy(('eval "$(%s path)"; cd "$root/empty"; %s -e %s')
      :format(luarocks(THIS.version, tree), THIS.program, shell.quote(script))))
  end

  local function assert_extras_work(tree)
    assert.same({ "xxx\t/moonstage/\n", 0 }, { attempt_in(tree, ([[
      local http, ms = require "moonstage.http", require "moonstage"
      local actor = ms.spawn(function() return { get = function(url) return http.get(url).body end } end)
      print(actor:ask("get", %q), require("moonstage.etcd") { endpoints = { %q } }.prefix)
    ]]):format(server.plain .. "/bytes?size=3", server.absent)) })
  end

  setup(function()
    root = shell.run("mktemp -d"):match("[^\n]+")
    shell.run(([[
      root=%s
      mkdir "$root/project" "$root/empty" "$root/home"
      # Optimising would take most of the time, and the other specs run an optimised build.
      echo 'set(CMAKE_C_FLAGS_RELEASE -O0 CACHE STRING "")' >"$root/quick.cmake"
      echo 'set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF CACHE BOOL "")' >>"$root/quick.cmake"
      cp -R .gitignore CMakeLists.txt LICENSE core examples lua rocks scripts "$root/project"
    ]]):format(shell.quote(root)))
    shell.run(in_copy("git init -q; git add .; git -c user.name=spec -c user.email=spec@localhost commit -qm Copy"))
  end)

  teardown(function() shell.run("rm -rf " .. shell.quote(root)) end)

  it("works by luarocks make, after the README's commands for the other interpreter, and as a binary rock", function()
    assert.equal("5\n", follow_readme(OTHER):match("[^\n]*\n$"))
    shell.run(in_copy(luarocks(THIS.version, "made") .. "make " .. ROCKSPEC))
    assert_works("made")
    shell.run(in_copy(luarocks(THIS.version, "made") .. "pack moonstage"))
    shell.run(in_copy(luarocks(THIS.version, "binary") .. "install moonstage-dev-1.*.rock"))
    assert_works("binary")
  end)

  it("keeps HTTP and etcd out of the base rock, and adds them as rocks of their own", function()
    local make = luarocks(THIS.version, "made") .. "make "
    shell.run(in_copy(make .. ROCKSPEC))
    assert.equal("", shell.run(in_copy([[
      grep -i libcurl build.luarocks/CMakeCache.txt || true
      cd "$root/made" && find . -name 'http*' -o -name 'etcd*' -o -name 'curl*'
    ]])))
    shell.run(in_copy(make .. HTTP_ROCKSPEC .. "; " .. make .. ETCD_ROCKSPEC))
    assert_extras_work("made")
    assert.equal("moonstage\nmoonstage.lua\n", shell.run(in_copy('ls "$root"/made/share/lua/*')))
    local output, code = shell.try_run(in_copy(make .. HTTP_ROCKSPEC .. " CMAKE='cmake -DLIBCURL_INCLUDE='"))
    assert.not_equal(0, code)
    assert.matches("apt-get install libcurl4-openssl-dev", output, 1, true)
  end)

  -- The rest is the same for both interpreters.
  local it = jit and pending or it

  it("works from a source rock", function()
    shell.run(in_copy("scripts/pack; " .. luarocks(THIS.version, "source") .. "install build/moonstage-dev-1.src.rock"))
    assert_works("source")
    for _, name in ipairs { "http", "etcd" } do
      shell.run(in_copy(luarocks(THIS.version, "source") .. ("install build/moonstage-%s-dev-1.src.rock"):format(name)))
    end
    assert_extras_work("source")
  end)

  -- The copy has the same names as the system's library, which the loader would take if it could.
  it("works from a local git URL, with an OpenSSL in a prefix of its own", function()
    shell.run(in_copy([[
      mkdir -p "$root/tls/lib" "$root/tls/include"
      cp -R "$(pkg-config --variable=includedir openssl)/openssl" "$root/tls/include"
      (cd "$(pkg-config --variable=libdir openssl)" && cp -P libssl.so* libcrypto.so* "$root/tls/lib")
      echo 'static const char chosen[] __attribute__((used)) = "the chosen headers";' >"$root/tls/include/mark.h"
      sed -i 's|^# *define OPENSSL_SSL_H|&\n#include <mark.h>|' "$root/tls/include/openssl/ssl.h"
      scripts/pack
      export CMAKE_PREFIX_PATH="$root/tls"
    ]] .. luarocks(THIS.version, "git") .. "install build/moonstage-dev-1.rockspec"))
    assert_works("git")
    shell.run(in_copy(('grep -q "the chosen headers" "$root/git/lib/lua/%s/moonstage/core.so"'):format(THIS.version)))
    assert.same({ ("2\n%s/tls/lib\n"):format(root), 0 }, { attempt_in("git", ([[
      local ms = require "moonstage"
      ms.configure { log_level = "off" }
      ms.cluster.join { name = "a" }
      local join = "local ms = require 'moonstage' ms.configure { log_level = 'off' } "
        .. "ms.cluster.join { name = 'b', seeds = { '" .. ms.cluster.status().address .. "' } } "
        .. "print(#ms.cluster.members())"
      os.execute('%s -e "' .. join .. '"')
      local directories = {}
      for line in io.lines("/proc/self/maps") do
        directories[line:match("(/.*)/libssl") or line:match("(/.*)/libcrypto") or ""] = true
      end
      directories[""] = nil
      for directory in pairs(directories) do print(directory) end
    ]]):format(THIS.program)) })
  end)

  it("gives a C program a library, a header and a pkg-config file", function()
    shell.run(in_copy([[
      cmake -S . -B "$root/c" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_INSTALL_LIBDIR=lib
      cmake --build "$root/c"
      cmake --install "$root/c" --prefix "$root/prefix"
      export PKG_CONFIG_PATH="$root/prefix/lib/pkgconfig"
      cc -o "$root/actors" examples/c/actors.c $(pkg-config --cflags --libs moonstage) -Wl,-rpath,"$root/prefix/lib"
    ]]))
    assert.equal("1 + 2 + ... + 100 = 5050\n", shell.run(in_copy('"$root/actors"')))
  end)

  -- An empty cache entry stands for a search that found nothing.
  for entry, package_name in pairs {
    LIBUV_INCLUDE = "libuv1-dev", XXHASH_INCLUDE = "libxxhash-dev", OPENSSL_INCLUDE_DIR = "libssl-dev",
    LIBEDIT_INCLUDE = "libedit-dev", LIBJANSSON_INCLUDE = "libjansson-dev",
  } do
    it("says to install " .. package_name .. " if that is missing", function()
      local output, code = shell.try_run(in_copy(([[
        rm -rf build.luarocks
        trap 'rm -rf build.luarocks' EXIT
        %s make %s CMAKE='%s'
      ]]):format(luarocks(THIS.version, "none"), ROCKSPEC, "cmake -D" .. entry .. "=")))
      assert.not_equal(0, code)
      assert.matches("apt-get install " .. package_name, output, 1, true)
      assert.matches("brew install", output, 1, true)
    end)
  end

  it("rejects the headers of another Lua", function()
    local output, code = shell.try_run(in_copy([[
      mkdir "$root/old"
      echo '#define LUA_VERSION_NUM 503' >"$root/old/lua.h"
      cmake -S . -B "$root/old" -DLUA_INCDIR="$root/old"
    ]]))
    assert.not_equal(0, code)
    assert.matches("Lua 5.4 or LuaJIT", output, 1, true)
  end)
end)
