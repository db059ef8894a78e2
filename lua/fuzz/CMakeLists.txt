# Each C file here is a target of scripts/fuzz, for each interpreter.
get_target_property(sources moonstage_lua SOURCES)
add_library(fuzzed_binding STATIC ${sources})
target_link_libraries(fuzzed_binding PUBLIC fuzzed_core embedded_lua ${CMAKE_DL_LIBS} m)
target_include_directories(fuzzed_binding PUBLIC ../src)
target_compile_definitions(fuzzed_binding PUBLIC MS_API=)

moonstage_fuzz_targets(fuzzed_binding)
