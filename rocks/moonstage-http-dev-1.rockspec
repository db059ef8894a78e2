rockspec_format = "3.0"
package = "moonstage-http"
version = "dev-1"

-- `luarocks make` builds the checkout and ignores this URL. scripts/pack replaces it with the release URL.
source = { url = "git+file://." }

description = {
  summary = "An HTTP client for moonstage, on libcurl, whose calls suspend only the calling actor",
  license = "MIT",
}

-- CMake locates libcurl.
dependencies = { "lua >= 5.1, < 5.5", "moonstage == dev-1" }

build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "Release",
    MOONSTAGE_LIBRARY = "OFF",
    MOONSTAGE_ROCK = "http",
    LUA_INCDIR = "$(LUA_INCDIR)",
    LIBDIR = "$(LIBDIR)",
    LUADIR = "$(LUADIR)",
  },
}
