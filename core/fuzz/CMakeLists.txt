# Each C file here is a target of scripts/fuzz.
add_library(fuzzed_core STATIC)
target_link_libraries(fuzzed_core PRIVATE moonstage_sources)
target_include_directories(fuzzed_core PUBLIC
  $<TARGET_PROPERTY:moonstage_sources,INTERFACE_INCLUDE_DIRECTORIES>)

function(moonstage_fuzz_targets library)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_link_libraries(fuzz_${name} PRIVATE ${library})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
  endforeach()
endfunction()

moonstage_fuzz_targets(fuzzed_core)
