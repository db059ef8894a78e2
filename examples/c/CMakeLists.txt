if(NOT MOONSTAGE_LIBRARY)
  message(FATAL_ERROR "MOONSTAGE_EXAMPLES needs MOONSTAGE_LIBRARY")
endif()

add_executable(actors actors.c)
target_link_libraries(actors PRIVATE moonstage)

if(TARGET embedded_lua)
  add_executable(embed embed.c)
  target_link_libraries(embed PRIVATE moonstage embedded_lua)
endif()
