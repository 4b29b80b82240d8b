# The parts that do no I/O are a library, for the unit tests.
sandboxd_library(broker_tables SOURCES node.c ranges.c slots.c syscalls.c LINK common)

sandboxd_program(sandbox-broker HELPER
  SOURCES attr.c cache.c change.c deleted.c entry.c guest.c handle.c io.c lock.c lookup.c main.c
    meter.c request.c shim.c source.c table.c xattr.c
  LINK broker_tables jail)

if(SANDBOXD_TESTS)
  # The guest's relay, built as a host library so that it can be tested against the broker.
  set(init ${PROJECT_SOURCE_DIR}/images/guest/init)
  sandboxd_library(broker_relay SOURCES ${init}/relay.c ${init}/relay_cache.c LINK common)
  target_compile_definitions(broker_relay INTERFACE BROKER_PROGRAM="$<TARGET_FILE:sandbox-broker>")
  add_dependencies(broker_relay sandbox-broker)
endif()
