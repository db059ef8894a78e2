# Builds and installs moonstage.curl, the C module of the moonstage-http rock.
find_path(LIBCURL_INCLUDE curl/curl.h)
find_library(LIBCURL_LIBRARY curl)
if(NOT LIBCURL_INCLUDE OR NOT LIBCURL_LIBRARY)
  moonstage_missing("libcurl for moonstage.http" libcurl4-openssl-dev curl)
endif()
file(STRINGS ${LIBCURL_INCLUDE}/curl/curlver.h curl_version REGEX "define LIBCURL_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+" curl_version "${curl_version}")
if(curl_version VERSION_LESS 7.87)
  moonstage_missing("libcurl 7.87 or later, not ${curl_version}" libcurl4-openssl-dev curl)
endif()

# The module uses the binding's compiler options but does not link to it: see ../../src/extension.h.
add_library(moonstage_curl MODULE client.c module.c transfer.c)
get_target_property(binding_headers moonstage_lua INCLUDE_DIRECTORIES)
target_include_directories(moonstage_curl PRIVATE ../../src ../../../core/include)
target_include_directories(moonstage_curl SYSTEM PRIVATE
  ${binding_headers} ${LIBCURL_INCLUDE} ${LIBUV_INCLUDE})
target_link_libraries(moonstage_curl PRIVATE ${LIBCURL_LIBRARY} ${LIBUV_LIBRARY})
target_link_options(moonstage_curl PRIVATE $<TARGET_PROPERTY:moonstage_lua,LINK_OPTIONS>)
target_compile_options(moonstage_curl PRIVATE $<TARGET_PROPERTY:moonstage_lua,COMPILE_OPTIONS>)
set_target_properties(moonstage_curl PROPERTIES PREFIX "" OUTPUT_NAME curl
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/moonstage)

if(LIBDIR AND LUADIR)
  install(TARGETS moonstage_curl DESTINATION ${LIBDIR}/moonstage)
  install(FILES ../../moonstage/http.lua DESTINATION ${LUADIR}/moonstage)
  install(DIRECTORY ../../moonstage/http DESTINATION ${LUADIR}/moonstage)
endif()
