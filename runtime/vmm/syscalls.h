/* All that the monitor may ask of the kernel once a guest has run. The inventory lists these. */
#pragma once

#include "common/filter.h"

extern const struct filter_rule monitor_syscalls[];

/* And all that it may ask through its io_uring, of the disks' files only. Ends with a NULL name. */
extern const struct monitor_ring_op {
	uint8_t opcode;
	const char *name;
} monitor_ring_ops[];
