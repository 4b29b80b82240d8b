/* What `sandbox-pull` gives up before it speaks to anyone. */
#pragma once

#include "common/error.h"

/*
 * Leaves it one folder, the resolver's settings and outgoing IP; no capability, no Unix socket, no
 * listener, no new process and no program.
 */
int confine_to(int folder, struct error *err);
