# These need only libc, and the guest's init is built from them too.
set(portable base.c buf.c error.c file.c link.c link_fd.c loop.c strv.c text.c wire.c)
list(TRANSFORM portable PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(COMMON_PORTABLE_SOURCES ${portable} PARENT_SCOPE)

sandboxd_library(common
  SOURCES ${portable} filter.c job.c json.c json_check.c json_error.c landlock.c units.c
  LINK PkgConfig::JSONC PkgConfig::SECCOMP)
