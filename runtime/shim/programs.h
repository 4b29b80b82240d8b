/*
 * The brokers that a shim may start at any time in its life. It holds their files from the first,
 * so that after an upgrade they are still those of its own release, whose protocols it speaks.
 */
#pragma once

#include "common/base.h"

enum program {
	PROGRAM_BROKER,
	PROGRAM_HTTP,
};

void programs_hold(void);
NEVER_NULL char *programs_path(enum program program);
/* In a child. The descriptors are as for spawn_arrange. Returns only if it fails. */
void programs_become(enum program program, char *const *args, const int *fds, size_t count);
