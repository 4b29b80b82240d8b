/* The tools that read and write one file for the host. A failure's errno is their exit status. */
#pragma once

#include "common/error.h"

/* PATH OFFSET LENGTH */
int files_read(char **args, struct error *err);
/* PATH SIZE MODE, where MODE is octal, or "-" to keep the file's own. */
int files_write(char **args, struct error *err);
