# The tests link the sources, not the library, so that they can reach its private parts.
add_library(moonstage_harness STATIC support/harness.c support/test_actor.c)
target_link_libraries(moonstage_harness PRIVATE moonstage_sources)
target_include_directories(moonstage_harness PUBLIC .
  $<TARGET_PROPERTY:moonstage_sources,INTERFACE_INCLUDE_DIRECTORIES>)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set_target_properties(moonstage_harness PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
# PUBLIC, because NDEBUG changes the layout of private structs.
target_compile_options(moonstage_harness PUBLIC -UNDEBUG)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.c)
foreach(source ${tests})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE moonstage_harness)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(function malloc calloc realloc aligned_alloc strndup scandir free uv_sleep)
  target_link_options(allocation_test PRIVATE LINKER:--wrap=${function})
endforeach()
