/*
 * What the native backend and its monitor, sandbox-vmm, agree on. Both come from one release. The
 * backend trusts nothing that the monitor answers.
 */
#pragma once

#include "common/wire.h"

#define MONITOR_VERSION 1
#define MONITOR_MAX_VCPUS 64
#define MONITOR_MAX_FILES 248
/* With the reason on standard error, to follow "the guest was stopped for". */
#define MONITOR_EXIT_VIOLATION 3

/* The monitor opens no device and no file of the guest's by name. */
enum monitor_fd {
	MONITOR_CONTROL_FD = 0,
	MONITOR_LINK_FD = 3,
	MONITOR_CONSOLE_FD,
	MONITOR_KVM_FD,
	MONITOR_KERNEL_FD, /* for a restore, the memory, if there is any */
	MONITOR_INIT_FD,
	MONITOR_FIRST_DISK_FD,
};

enum monitor_flag {
	MONITOR_RESTORE = 1,    /* answer, and wait for MONITOR_LOAD */
	MONITOR_MAP_MEMORY = 2, /* copy-on-write, from MONITOR_KERNEL_FD */
	MONITOR_LOG_WRITES = 4, /* from the start, and not from the first MONITOR_SAVE */
	MONITOR_STAY_STILL = 8, /* after MONITOR_LOAD, until MONITOR_RESUME */
};

/* The first thing on the control socket. */
struct monitor_config {
	uint32_t version, flags, uid, vcpus;
	uint64_t memory, disk_iops, disk_bandwidth;
	struct monitor_disk {
		uint16_t files;
		uint8_t writable, durable;
	} disks[WIRE_DISK_COUNT];
	char command_line[1024];
};

/* One byte each. */
enum monitor_request {
	MONITOR_LOAD = 1, /* the state follows; answered once the guest runs */
	MONITOR_SAVE,     /* the guest stands still until MONITOR_RESUME */
	MONITOR_RESUME,   /* has no answer */
	/* After MONITOR_SAVE. No state, and the bits are for the scratch disk's 4 KiB blocks. */
	MONITOR_TELL_BLOCKS,
	MONITOR_MAP, /* before MONITOR_LOAD; a batch of mapper.h follows */
};

/* Followed by the state, then by a bit for each page written since the last answer. */
struct monitor_answer {
	uint64_t memory_address;
	uint64_t state_size;
	uint64_t bitmap_size; /* zero if writes were not being logged */
};
