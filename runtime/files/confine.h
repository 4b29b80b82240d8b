/* The jail of sandbox-files. Each verb enters it before it reads a byte that a guest wrote. */
#pragma once

#include "runtime/jail/jail.h"

/* Acts as the calling user, with only these paths. */
int confine_enter(const struct jail_path *paths, size_t count, struct error *err);
