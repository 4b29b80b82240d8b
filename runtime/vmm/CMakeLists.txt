# The device models know nothing of KVM, so the unit tests and the fuzzer link them too.
set(VMM_DEVICE_SOURCES balloon.c block.c block_order.c board.c console.c guest_memory.c virtio.c virtq.c)
list(TRANSFORM VMM_DEVICE_SOURCES PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
sandboxd_library(vmm_devices SOURCES ${VMM_DEVICE_SOURCES})
sandboxd_library(vmm_x86 SOURCES quit.c x86_boot.c x86_cpuid.c x86_state.c LINK vmm_devices)
sandboxd_library(vmm_syscalls SOURCES syscalls.c)
sandboxd_library(vmm_loop SOURCES devices.c ring.c LINK vmm_x86 vmm_syscalls common PkgConfig::URING)

sandboxd_program(sandbox-vmm HELPER
  SOURCES main.c mapper.c state.c vcpu.c vm.c
  LINK vmm_loop jail)
