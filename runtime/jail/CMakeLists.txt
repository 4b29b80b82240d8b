sandboxd_library(jail SOURCES jail.c root.c LINK common)
sandboxd_library(jail_describe SOURCES describe.c LINK jail)
