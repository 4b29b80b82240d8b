sandboxd_library(jail SOURCES jail.c root.c LINK common)
