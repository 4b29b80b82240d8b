# The parts that do no I/O are a library, for the unit tests.
sandboxd_library(broker_tables SOURCES node.c ranges.c slots.c LINK common)

sandboxd_program(sandbox-broker HELPER
  SOURCES attr.c cache.c change.c entry.c guest.c handle.c io.c lock.c lookup.c main.c request.c
    shim.c source.c xattr.c
  LINK broker_tables jail)
