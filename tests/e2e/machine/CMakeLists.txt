# What drives a backend with nothing above it, and the guest that it talks to.

add_executable(machine-driver driver.c)
target_link_libraries(machine-driver PRIVATE backend)
# Where the driver looks for what is installed beside it.
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${CMAKE_CURRENT_BINARY_DIR}/../lib SYMBOLIC)

add_executable(machine-guest guest.c ${COMMON_PORTABLE_SOURCES})
target_link_options(machine-guest PRIVATE -static -s)
set_target_properties(machine-guest PROPERTIES OUTPUT_NAME init)
add_custom_command(TARGET machine-guest POST_BUILD
  COMMAND echo init | cpio --quiet --create --format=newc -O guest.cpio)
