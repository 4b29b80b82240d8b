# These need only libc, and the guest's init is built from them too.
set(portable base.c buf.c error.c file.c frame.c link.c link_fd.c link_socket.c loop.c mount_options.c
  strv.c text.c wire.c)
list(TRANSFORM portable PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(COMMON_PORTABLE_SOURCES ${portable} PARENT_SCOPE)

sandboxd_library(common
  SOURCES ${portable} cgroup.c cgroup_usage.c channel.c client.c filter.c handover.c helper.c home.c
    host.c job.c json.c json_check.c json_error.c landlock.c moment.c options.c pace.c
    scratch.c session.c snapshot.c spawn.c spool.c terminal.c timings.c units.c x86.c
    base64.c json_text.c
  LINK PkgConfig::JSONC PkgConfig::SECCOMP)
