# The build tree has the layout of an installation: programs find their helpers and the guest
# in ../lib/sandboxd, relative to themselves.
set(SANDBOXD_BIN ${PROJECT_BINARY_DIR}/bin)
set(SANDBOXD_LIB ${PROJECT_BINARY_DIR}/lib/sandboxd)

# sandboxd_library(NAME SOURCES file... [LINK target...])
function(sandboxd_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC host_flags ${ARG_LINK})
endfunction()

# sandboxd_program(NAME [HELPER] SOURCES file... LINK target...); users never run a HELPER.
function(sandboxd_program name)
  cmake_parse_arguments(ARG "HELPER" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE host_flags ${ARG_LINK})
  if(ARG_HELPER)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SANDBOXD_LIB})
    install(TARGETS ${name} DESTINATION lib/sandboxd)
  else()
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SANDBOXD_BIN})
    install(TARGETS ${name} DESTINATION bin)
  endif()
endfunction()
