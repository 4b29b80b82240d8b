/* The cgroup that holds a sandbox's host processes to its ceilings, on cgroup v1 or v2. */
#pragma once

#include "common/error.h"

enum cgroup_controller {
	CGROUP_MEMORY,
	CGROUP_CPU,
	CGROUP_CPUACCT,
	CGROUP_PIDS,
	CGROUP_IO, /* only for its figures, so a host may lack it */
	CGROUP_CONTROLLERS
};

struct cgroup {
	int version;                           /* 1 or 2; 0 when there is none */
	char *folders[CGROUP_CONTROLLERS + 1]; /* a vector; the same folder throughout on v2 */
	int64_t cpu_before_us; /* used before it was a sandbox's, and left out of `cpu_us` */
};

/* Each is -1 where the kernel does not say, and a limit also where there is none. */
struct cgroup_usage {
	int64_t cpu_us, cpu_user_us, cpu_system_us;
	int64_t periods, throttled_periods, throttled_us;
	int64_t memory, memory_peak, memory_limit;
	int64_t memory_cache; /* the part of `memory` that is files, and can be reclaimed */
	int64_t oom_kills;
	int64_t pids, pids_limit;
	int64_t io_read_bytes, io_written_bytes, io_reads, io_writes; /* that reached a device */
};

#define CGROUP_PERIOD_US 100000

/*
 * Works out the folders, and creates nothing. An absolute path starts at the root of each
 * hierarchy. A relative one goes beneath our own cgroup on v1, and on v2, where a cgroup with
 * processes cannot have limited children, beneath the highest that we own.
 */
int cgroup_locate(const char *path, struct cgroup *cgroup, struct error *err);
void cgroup_free(struct cgroup *cgroup);

int cgroup_create(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		  struct error *err);
/* On v2, has each ancestor pass on the usual controllers, or this one, such as "+cpuset". */
void cgroup_enable(const struct cgroup *cgroup, const char *controller);
/* Zero leaves a limit as it is. Less memory than is in use gives -EBUSY, and changes nothing. */
int cgroup_set_limits(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		      struct error *err);
/* Moves the calling process in. It must have one thread. */
int cgroup_join(const struct cgroup *cgroup, struct error *err);
struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup);
/* Only its `cpu_us`, which is much cheaper. */
int64_t cgroup_read_cpu(const struct cgroup *cgroup);
/* Waits a little for processes that are still exiting. */
int cgroup_remove(char *const *folders, struct error *err);
