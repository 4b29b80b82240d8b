/* What a forked copy of init does to become a process of the workload. */
#pragma once

#include "images/guest/init/request.h"

struct child {
	const struct request *request;
	int stdio[3];
	int control; /* it writes one struct wire_created here, then waits for a byte */
	int main;    /* a pidfd of the process whose mounts it joins; -1 in that process itself */
};

_Noreturn void child_run(const struct child *child);
