sandboxd_library(backend
  SOURCES backend.c blocks.c machine.c machine_memory.c machine_snapshot.c native.c pages.c
    pages_watch.c qemu.c qemu_blocks.c qemu_command.c qemu_disks.c qemu_jail.c qemu_monitor.c
  LINK jail_describe plan vmm_syscalls)

# It runs in QEMU, so it is never sanitised.
add_library(qemu-preload MODULE qemu_preload.c ../vmm/mapper.c)
target_include_directories(qemu-preload PRIVATE ${JSONC_INCLUDE_DIRS})
set_target_properties(qemu-preload PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${SANDBOXD_LIB})
install(TARGETS qemu-preload DESTINATION lib/sandboxd)
add_dependencies(backend qemu-preload)
