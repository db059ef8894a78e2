rockspec_format = "3.0"
package = "moonstage"
version = "dev-1"

-- `luarocks make` builds the checkout and ignores this URL. scripts/pack replaces it with the release URL.
source = { url = "git+file://." }

description = {
  summary = "An actor runtime for Lua 5.4 and LuaJIT that uses every core",
  license = "MIT",
}

-- LuaRocks treats LuaJIT as Lua 5.1. CMake checks the Lua headers and locates the C libraries, because
-- `external_dependencies` cannot tell the user which package to install.
dependencies = { "lua >= 5.1, < 5.5" }

build = {
  type = "cmake",
  install = { bin = { moonstage = "lua/bin/moonstage.lua" } },
  variables = {
    CMAKE_BUILD_TYPE = "Release",
    MOONSTAGE_LIBRARY = "OFF",
    MOONSTAGE_ROCK = "base",
    LUA_INCDIR = "$(LUA_INCDIR)",
    LIBDIR = "$(LIBDIR)",
    LUADIR = "$(LUADIR)",
  },
}
