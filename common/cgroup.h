/* The cgroup that holds a sandbox's host processes to its ceilings, on cgroup v1 or v2. */
#pragma once

#include "common/error.h"

enum cgroup_controller {
	CGROUP_MEMORY,
	CGROUP_CPU,
	CGROUP_CPUACCT,
	CGROUP_PIDS,
	CGROUP_CONTROLLERS
};

struct cgroup {
	int version;                           /* 1 or 2; 0 when there is none */
	char *folders[CGROUP_CONTROLLERS + 1]; /* a vector; the same folder throughout on v2 */
};

struct cgroup_usage {
	int64_t memory_peak, cpu_ms, oom_kills; /* -1 where the kernel does not say */
};

/*
 * Works out the folders, and creates nothing. An absolute path starts at the root of each
 * hierarchy. A relative one goes beneath our own cgroup on v1, and on v2, where a cgroup with
 * processes cannot have limited children, beneath the highest that we own.
 */
int cgroup_locate(const char *path, struct cgroup *cgroup, struct error *err);
void cgroup_free(struct cgroup *cgroup);

int cgroup_create(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		  struct error *err);
/* Moves the calling process in. It must have one thread. */
int cgroup_join(const struct cgroup *cgroup, struct error *err);
struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup);
/* Waits a little for processes that are still exiting. */
int cgroup_remove(char *const *folders, struct error *err);
