/* The workload's view of the filesystem. Runs in the main process, before it gives up root. */
#pragma once

#include "images/guest/init/request.h"

/* Moves into a new mount namespace whose root is the image. Returns -1 and sets errno. */
int root_enter(const struct request *request, struct wire_created *failure);

/* Its first step, for a workload that was restored: the sysctls and the host's name. */
int root_apply_settings(const struct request *request, struct wire_created *failure);
