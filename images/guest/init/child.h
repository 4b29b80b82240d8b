/* What a forked copy of init does to become a process of the workload. */
#pragma once

#include "images/guest/init/request.h"

struct child {
	const struct request *request;
	int stdio[3];
	int control; /* it writes one struct wire_created here, then waits for a byte */
	bool is_main;
	int mounts; /* a pidfd of the process whose mount namespace it joins, or -1 */
};

_Noreturn void child_run(const struct child *child);
