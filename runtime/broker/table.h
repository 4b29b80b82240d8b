/*
 * A broker's part of a checkpoint: the ids by which the guest knows files, their names, and which
 * are open. It grants nothing. A broker that loads it finds each file again by its path, in its own
 * source, and asks the shim again before it opens one for writing.
 */
#pragma once

#include <stdbool.h>

void table_save(int socket);
/* Ends the broker if the table is malformed. */
void table_load(int fd, bool invalidate_all);
