cmake_minimum_required(VERSION 3.16)
project(moonstage VERSION 0.1.0 DESCRIPTION "An actor runtime" LANGUAGES C)

set(LUA_INCDIR "" CACHE PATH "Headers of Lua 5.4 or LuaJIT; empty builds only the C library")
set(LUADIR "" CACHE PATH "Where the Lua files are installed")
set(LIBDIR "" CACHE PATH "Where the Lua C module is installed")
set(MOONSTAGE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
option(MOONSTAGE_LIBRARY "Build and install the C library" ON)
option(MOONSTAGE_EXAMPLES "Build the C examples, and the C host that the specs run" OFF)
option(MOONSTAGE_TESTS "Build the C tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)

if(MOONSTAGE_SANITIZE)
  add_compile_options(-fsanitize=${MOONSTAGE_SANITIZE} -fno-sanitize-recover=all -g -O1 -UNDEBUG)
  add_link_options(-fsanitize=${MOONSTAGE_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  # The path of a message crosses many files, and is meant to be inlined into a few functions.
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_compile_options(-fno-plt -fno-semantic-interposition)
  endif()
endif()

function(moonstage_missing what debian homebrew)
  message(FATAL_ERROR "moonstage needs ${what}. To install it:\n"
    "  Debian, Ubuntu: sudo apt-get install ${debian}\n"
    "  Homebrew: brew install ${homebrew}\n"
    "If it is in an unusual place, add that prefix to the environment variable CMAKE_PREFIX_PATH.")
endfunction()

enable_testing()
add_subdirectory(core)
if(LUA_INCDIR)
  add_subdirectory(lua)
endif()
if(MOONSTAGE_EXAMPLES)
  add_subdirectory(examples/c)
endif()
