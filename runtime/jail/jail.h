/*
 * The jail that holds every process that faces a guest. It assumes that the process will be taken
 * over, and leaves it its open descriptors, the paths listed here, and nothing else.
 */
#pragma once

#include <sys/types.h>

#include "common/filter.h"

/* Without any of these, a path is read-only, and nothing on it runs or is a device. */
enum jail_flag {
	JAIL_WRITE = 1,
	JAIL_EXECUTE = 2,
	JAIL_DEVICE = 4,    /* one character device */
	JAIL_OPTIONAL = 8,  /* left out if the host lacks it */
	JAIL_NO_LINKS = 16, /* no symbolic link is followed, on the way to it or within it */
	JAIL_SOCKETS = 32,  /* with JAIL_WRITE: files of the type socket may be made */
};

struct jail_path {
	const char *source; /* a file or a folder on the host */
	const char *target; /* absolute; NULL for the same path as the source */
	unsigned flags;
	const int *same_as; /* if set, a descriptor for the very file that the source must be */
};

struct jail {
	/*
	 * The uid and gid that root becomes. Zero keeps the caller's, and leaves root only the
	 * capabilities that override file permissions. Other users have no second uid to become.
	 */
	uid_t uid;
	const struct jail_path *paths;
	size_t path_count;
	const struct filter_rule *syscalls;
	bool sets_any_group; /* root also keeps what it needs to set the setgid bit for any group */
};

/*
 * Like fork, but the child is pid 1 of a namespace of its own, so that it can name no other
 * process, and it dies with its parent. It then calls jail_enter, before or after an exec.
 */
pid_t jail_fork(int *pidfd, struct error *err);

/* Needs a single thread. After a failure, the process can only report it and exit. */
int jail_enter(const struct jail *jail, struct error *err);
/* All but the last stage, for a process that starts its threads and then calls filter_apply. */
int jail_enter_unfiltered(const struct jail *jail, struct error *err);
/* The same as jail_enter for a process that has chosen its namespaces and its root, and is to open
 * no path. */
int jail_enter_in_place(const struct jail *jail, struct error *err);

/* What a process of this user's has left in the jail, a bit for each. */
uint32_t jail_capabilities(const struct jail *jail);
