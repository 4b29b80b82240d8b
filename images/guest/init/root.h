/* The workload's view of the filesystem. Runs in the main process, before it gives up root. */
#pragma once

#include "images/guest/init/request.h"

/* Moves into a new mount namespace whose root is the image. Returns -1 and sets errno. */
int root_enter(const struct request *request, struct wire_created *failure);

/* Two of its steps, for a workload that was restored: the sysctls and the host's name; and, from
 * inside the root, what an engine would have mounted in /etc. */
int root_apply_settings(const struct request *request, struct wire_created *failure);
void root_supply_system_files(const char *hostname);
