/* The file that --log names, where an engine looks for our errors. */
#pragma once

#include "common/error.h"

/* `path` may be NULL. */
void log_open(const char *path, bool as_json);
/* `level` is "error" or "warning". With no file, it is printed. An error is printed in any case. */
void log_entry(const char *level, const struct error *err);
