/* A backend runs one guest in a jailed VMM. The shim sees a VMM only through this. */
#pragma once

#include <sys/types.h>

#include "common/cgroup.h"
#include "common/wire.h"
#include "policy/plan.h"

struct machine_file {
	const char *path;
	int fd; /* the file whose hash was checked */
};

/* The files, end to end, are the disk. With none, the slot is empty. */
struct machine_disk {
	const int *fds;
	size_t count;
	bool writable;
	bool durable; /* the guest's flushes must reach the host's disk */
};

struct machine_config {
	const char *program;
	bool emulated;
	struct plan_size size;
	struct machine_file kernel, init;
	struct machine_disk disks[WIRE_DISK_COUNT];
	/* A second, for reads and writes on all the disks together. A backend must hold both. */
	uint64_t disk_iops, disk_bandwidth;
	uid_t uid;
	const struct cgroup *cgroup;
};

/* The caller owns the descriptors. */
struct machine {
	pid_t pid;
	int pidfd;
	int link;
	int console;    /* the guest kernel's messages */
	int complaints; /* the VMM's own */
};

struct backend {
	const char *name;
	int (*start)(const struct machine_config *config, struct machine *machine,
		     struct error *err);
	/* These two need no help from the guest or the VMM, and may be repeated. */
	int (*pause)(struct machine *machine, struct error *err);
	int (*resume)(struct machine *machine, struct error *err);
	/* Nor does this, paused or not. The pidfd then reports the end. */
	void (*stop)(const struct machine *machine);
};

extern const struct backend backend_qemu;

const struct backend *backend_find(const char *name);

/* For backends: what the host's kernel does to any VMM. */
int machine_pause(struct machine *machine, struct error *err);
int machine_resume(struct machine *machine, struct error *err);
void machine_stop(const struct machine *machine);
