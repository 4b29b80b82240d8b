sandboxd_library(backend
  SOURCES backend.c machine.c machine_snapshot.c native.c pages.c qemu.c qemu_command.c qemu_jail.c
    qemu_monitor.c snapshot.c
  LINK jail_describe plan vmm_syscalls)
