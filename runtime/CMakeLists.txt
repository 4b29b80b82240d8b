sandboxd_library(backend
  SOURCES backend/backend.c backend/qemu.c backend/qemu_command.c backend/qemu_jail.c
  LINK jail plan)

file(GLOB net_sources CONFIGURE_DEPENDS shim/net/*.c)
file(GLOB limits_sources CONFIGURE_DEPENDS shim/limits/*.c)
sandboxd_program(sandbox-shim HELPER
  SOURCES shim/grants.c shim/guest.c shim/main.c shim/mount.c shim/ops.c shim/outcome.c
    shim/output.c shim/peer.c shim/process.c shim/record.c shim/request.c shim/sandbox.c
    shim/vmm.c ${limits_sources} ${net_sources}
  LINK backend http_protocol)

sandboxd_program(sandbox-runtime
  SOURCES oci/bundle.c oci/bundle_process.c oci/bundle_seccomp.c oci/commands.c oci/container.c
    oci/create.c oci/main.c oci/stand_in.c
  LINK jail plan)
