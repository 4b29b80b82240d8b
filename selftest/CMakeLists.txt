pkg_check_modules(SSL REQUIRED IMPORTED_TARGET openssl>=3)
file(GLOB sources CONFIGURE_DEPENDS *.c checks/*.c)
sandboxd_program(sandbox-selftest HELPER SOURCES ${sources} LINK images PkgConfig::SSL)

# The test guest: the one program of its image, and an init that lends that program all it has.
file(GLOB probe_sources CONFIGURE_DEPENDS guest/*.c)
list(FILTER probe_sources EXCLUDE REGEX /lend\\.c$)
get_target_property(init_sources init SOURCES)
get_target_property(init_options init COMPILE_OPTIONS)
add_executable(selftest-probe ${probe_sources} ${COMMON_PORTABLE_SOURCES})
add_executable(selftest-init guest/lend.c ${init_sources})
target_link_options(selftest-init PRIVATE LINKER:--wrap=link_open,--wrap=parcel_pack)
foreach(program selftest-probe selftest-init)
  set_target_properties(${program} PROPERTIES
    COMPILE_OPTIONS "${init_options}" RUNTIME_OUTPUT_DIRECTORY ${SANDBOXD_LIB})
  target_link_options(${program} PRIVATE -static -no-pie -s)
  install(TARGETS ${program} DESTINATION lib/sandboxd)
endforeach()
