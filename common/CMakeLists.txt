sandboxd_library(common
  SOURCES base.c buf.c error.c file.c filter.c job.c json.c json_check.c json_error.c landlock.c strv.c
    text.c units.c
  LINK PkgConfig::JSONC PkgConfig::SECCOMP)
