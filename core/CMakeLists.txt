find_package(Threads REQUIRED)
find_path(LIBUV_INCLUDE uv.h)
find_library(LIBUV_LIBRARY uv)
find_path(XXHASH_INCLUDE xxhash.h)
find_package(OpenSSL 3.0 QUIET)

if(NOT LIBUV_INCLUDE OR NOT LIBUV_LIBRARY)
  moonstage_missing("libuv" libuv1-dev libuv)
endif()
file(STRINGS ${LIBUV_INCLUDE}/uv/version.h uv_version REGEX "define UV_VERSION_(MAJOR|MINOR)")
string(REGEX REPLACE "[^0-9]*([0-9]+)[^0-9]*([0-9]+).*" "\\1.\\2" uv_version "${uv_version}")
if(uv_version VERSION_LESS 1.44)
  moonstage_missing("libuv 1.44 or later, not ${uv_version}" libuv1-dev libuv)
endif()
if(NOT XXHASH_INCLUDE)
  moonstage_missing("xxHash" libxxhash-dev xxhash)
endif()

if(NOT OPENSSL_FOUND)
  moonstage_missing("OpenSSL 3.0 or later" libssl-dev openssl@3)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)

# The Lua module compiles these sources in, so that a rock needs no library of ours.
add_library(moonstage_sources INTERFACE)
target_sources(moonstage_sources INTERFACE ${sources})
target_include_directories(moonstage_sources INTERFACE include src)
target_include_directories(moonstage_sources SYSTEM INTERFACE ${LIBUV_INCLUDE} ${XXHASH_INCLUDE})
target_link_libraries(moonstage_sources INTERFACE ${LIBUV_LIBRARY} OpenSSL::SSL Threads::Threads m)

if(MOONSTAGE_LIBRARY)
  include(GNUInstallDirs)
  add_library(moonstage SHARED)
  target_link_libraries(moonstage PRIVATE moonstage_sources)
  target_include_directories(moonstage PUBLIC include)
  # Before 1.0, any minor version may change the ABI.
  set_target_properties(moonstage PROPERTIES VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

  # The paths are relative, so that they also hold for `cmake --install --prefix`.
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
    BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_to_include)
  configure_file(moonstage.pc.in moonstage.pc @ONLY)
  install(TARGETS moonstage)
  install(DIRECTORY include/ TYPE INCLUDE)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/moonstage.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(MOONSTAGE_TESTS)
  add_subdirectory(tests)
endif()
