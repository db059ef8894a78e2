if(EXISTS ${LUA_INCDIR}/lua.h)
  file(STRINGS ${LUA_INCDIR}/lua.h lua_version REGEX "define[ \t]+LUA_VERSION_NUM")
  string(REGEX MATCH "[0-9]+" lua_version "${lua_version}")
endif()
set(lua_headers ${LUA_INCDIR})
if(lua_version EQUAL 501)
  # For 5.1, LuaRocks often passes PUC Lua's headers even when the interpreter is LuaJIT.
  if(NOT EXISTS ${LUA_INCDIR}/luajit.h)
    find_path(LUAJIT_INCLUDE luajit.h HINTS ${LUA_INCDIR} PATH_SUFFIXES luajit-2.1)
    if(NOT LUAJIT_INCLUDE)
      moonstage_missing("Lua 5.4 or LuaJIT, and found only the headers of PUC Lua 5.1"
        libluajit-5.1-dev luajit)
    endif()
    set(lua_headers ${LUAJIT_INCLUDE})
    message(STATUS "Building for LuaJIT with ${lua_headers}; PUC Lua 5.1 is not supported")
  endif()
  set(lua_libraries luajit-5.1)
  set(interpreter luajit)
elseif(lua_version EQUAL 504)
  set(lua_libraries lua5.4 lua)
  set(interpreter lua54)
else()
  moonstage_missing("the headers of Lua 5.4 or LuaJIT, which are not in ${LUA_INCDIR}"
    liblua5.4-dev lua@5.4)
endif()

# Of the directories in src/interpreter, only this interpreter's is compiled.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE all_interpreter_sources src/interpreter/*.c)
file(GLOB_RECURSE interpreter_sources src/interpreter/${interpreter}/*.c)
list(REMOVE_ITEM sources ${all_interpreter_sources})
list(APPEND sources ${interpreter_sources})

# The interpreter that loads the module provides the Lua API.
add_library(moonstage_lua MODULE ${sources})
target_link_libraries(moonstage_lua PRIVATE moonstage_sources ${CMAKE_DL_LIBS} m)
target_include_directories(moonstage_lua PRIVATE src)
target_include_directories(moonstage_lua SYSTEM PRIVATE ${lua_headers})
if(MOONSTAGE_SANITIZE OR MOONSTAGE_ASSERTIONS)
  # The core is then compiled as for the library, so that a compiler cache serves both.
  target_link_options(moonstage_lua PRIVATE LINKER:-Bsymbolic)
else()
  target_compile_definitions(moonstage_lua PRIVATE MS_API=)
endif()
set_target_properties(moonstage_lua PROPERTIES PREFIX "" OUTPUT_NAME core
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/moonstage)

if(APPLE)
  target_link_options(moonstage_lua PRIVATE -undefined dynamic_lookup)
else()
  # A stuck thread or a signal handler may outlive the state that loaded the module.
  target_link_options(moonstage_lua PRIVATE LINKER:-z,nodelete)
endif()
if(MOONSTAGE_SANITIZE STREQUAL thread)
  # Lua's errors and yields jump over function exits, which would overflow the shadow stack.
  target_compile_options(moonstage_lua PRIVATE --param=tsan-instrument-func-entry-exit=0)
endif()

# The module moonstage.NAME, from the directory of that name, on one library of the system.
function(add_library_module name library header homebrew)
  string(TOUPPER lib${library} entry)
  find_path(${entry}_INCLUDE ${header})
  find_library(${entry}_LIBRARY ${library})
  if(NOT ${entry}_INCLUDE OR NOT ${entry}_LIBRARY)
    moonstage_missing(lib${library} lib${library}-dev ${homebrew})
  endif()
  file(GLOB sources CONFIGURE_DEPENDS modules/${name}/*.c)
  set(target moonstage_${name})
  add_library(${target} MODULE ${sources})
  target_link_libraries(${target} PRIVATE ${${entry}_LIBRARY} Threads::Threads m)
  target_include_directories(${target} SYSTEM PRIVATE ${lua_headers} ${${entry}_INCLUDE})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/moonstage)
  target_link_options(${target} PRIVATE $<TARGET_PROPERTY:moonstage_lua,LINK_OPTIONS>)
  target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:moonstage_lua,COMPILE_OPTIONS>)
endfunction()

find_package(Threads REQUIRED)
add_library_module(terminal edit histedit.h libedit)
add_library_module(json jansson jansson.h jansson)

if(LIBDIR AND LUADIR)
  install(TARGETS moonstage_lua moonstage_terminal moonstage_json DESTINATION ${LIBDIR}/moonstage)
  install(FILES moonstage.lua DESTINATION ${LUADIR})
  # moonstage.http and moonstage.etcd are separate rocks.
  install(DIRECTORY moonstage DESTINATION ${LUADIR}
    REGEX "/lua/moonstage/(http|etcd)(\\.lua)?$" EXCLUDE)
endif()

if(MOONSTAGE_EXAMPLES)
  # For programs that embed the interpreter. The cache entry is per version, as a build may switch.
  find_library(LUA_LIBRARY_${lua_version} NAMES ${lua_libraries})
  add_library(embedded_lua INTERFACE)
  target_include_directories(embedded_lua SYSTEM INTERFACE ${lua_headers})
  target_link_libraries(embedded_lua INTERFACE ${LUA_LIBRARY_${lua_version}})

  add_executable(host ${PROJECT_SOURCE_DIR}/spec/support/host.c)
  target_link_libraries(host PRIVATE embedded_lua)
endif()
