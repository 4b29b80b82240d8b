# Parts of the guest for the tests, and programs that they run as a guest or inside one.

sandboxd_library(guest_dns SOURCES ${PROJECT_SOURCE_DIR}/images/guest/init/net/dns.c LINK common)

add_executable(netprobe netprobe.c)
target_link_options(netprobe PRIVATE -static)

get_target_property(init_sources init SOURCES)
add_executable(rogue-init rogue.c ${init_sources})
target_link_options(rogue-init PRIVATE -static LINKER:--wrap=link_send)

add_executable(trustprobe trustprobe.c ${PROJECT_SOURCE_DIR}/images/guest/init/net/trust.c
  ${COMMON_PORTABLE_SOURCES})
target_link_options(trustprobe PRIVATE -static)

add_executable(udpecho udpecho.c)
target_link_options(udpecho PRIVATE -static)

add_executable(counter counter.c)
target_link_options(counter PRIVATE -static)
