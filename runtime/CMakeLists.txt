add_subdirectory(backend)
add_subdirectory(host)

file(GLOB net_sources CONFIGURE_DEPENDS shim/net/*.c)
file(GLOB limits_sources CONFIGURE_DEPENDS shim/limits/*.c)
file(GLOB checkpoint_sources CONFIGURE_DEPENDS shim/checkpoint/*.c)
sandboxd_program(sandbox-shim HELPER
  SOURCES shim/grants.c shim/guest.c shim/main.c shim/mount.c shim/oom.c shim/ops.c shim/outcome.c
    shim/output.c shim/peer.c shim/process.c shim/record.c shim/request.c shim/sandbox.c
    shim/attach.c shim/background.c shim/deadline.c shim/programs.c shim/spare.c shim/vmm.c
    ${checkpoint_sources} ${limits_sources} ${net_sources}
  LINK backend http_protocol)

sandboxd_program(sandbox-relay HELPER SOURCES relay/main.c LINK jail)

file(GLOB oci_sources CONFIGURE_DEPENDS oci/*.c)
sandboxd_program(sandbox-runtime
  SOURCES ${oci_sources}
  LINK jail plan)
