# The guest: a kernel, an initramfs that holds only init, and the hashes of both.

include(${PROJECT_SOURCE_DIR}/common/parcel.cmake)
file(GLOB_RECURSE init_sources CONFIGURE_DEPENDS init/*.c)
add_executable(init ${init_sources} ${COMMON_PORTABLE_SOURCES} ${PARCEL_SOURCES})
# The same bytes in every kind of build, since its hash is part of each launch's spec digest.
target_compile_options(init PRIVATE -O2 -g0 -DNDEBUG -fno-pie)
target_link_options(init PRIVATE -static -no-pie -s)

# Part of the tools image for portable checkpoints, whose hash is recorded likewise.
add_library(criu-preload MODULE tools/preload.c)
target_compile_options(criu-preload PRIVATE -O2 -g0)
target_link_options(criu-preload PRIVATE -s)
set_target_properties(criu-preload PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${SANDBOXD_LIB})
install(TARGETS criu-preload DESTINATION lib/sandboxd)

if(SANDBOXD_KERNEL)
  add_custom_command(OUTPUT ${SANDBOXD_LIB}/vmlinux
    COMMAND ${CMAKE_COMMAND} -E copy ${SANDBOXD_KERNEL} ${SANDBOXD_LIB}/vmlinux
    DEPENDS ${SANDBOXD_KERNEL})
else()
  add_custom_command(OUTPUT ${SANDBOXD_LIB}/vmlinux
    COMMAND kernel/build kernel/default.config ${SANDBOXD_LIB}/vmlinux
    DEPENDS kernel/build kernel/default.config
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    USES_TERMINAL)
endif()

add_custom_command(OUTPUT ${SANDBOXD_LIB}/init.cpio ${SANDBOXD_LIB}/guest.json
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/assemble $<TARGET_FILE:init> ${SANDBOXD_LIB}
  DEPENDS assemble init ${SANDBOXD_LIB}/vmlinux)
add_custom_target(guest ALL DEPENDS ${SANDBOXD_LIB}/guest.json)

# Only on request, since it is as much work again as the default kernel.
add_custom_target(minimal-kernel
  COMMAND kernel/add-minimal ${SANDBOXD_LIB}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  USES_TERMINAL)
install(FILES ${SANDBOXD_LIB}/vmlinux-minimal ${SANDBOXD_LIB}/guest-minimal.json
  DESTINATION lib/sandboxd OPTIONAL)

install(FILES ${SANDBOXD_LIB}/vmlinux ${SANDBOXD_LIB}/init.cpio ${SANDBOXD_LIB}/guest.json
  DESTINATION lib/sandboxd)
