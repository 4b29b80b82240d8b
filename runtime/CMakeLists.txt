sandboxd_library(backend
  SOURCES backend/backend.c backend/qemu.c backend/qemu_command.c backend/qemu_jail.c
  LINK jail plan)

sandboxd_program(sandbox-shim HELPER
  SOURCES shim/guest.c shim/main.c shim/ops.c shim/outcome.c shim/output.c shim/peer.c
    shim/process.c shim/record.c shim/request.c shim/sandbox.c shim/vmm.c
  LINK backend)
