/* Landlock: a process gives up every path but those that it lists, and all of TCP. */
#pragma once

#include "common/error.h"

enum landlock_access {
	LANDLOCK_READ = 1,
	LANDLOCK_EXECUTE = 2,
	LANDLOCK_WRITE = 4,    /* files, folders, links and FIFOs; never devices or sockets */
	LANDLOCK_DEVICE = 8,   /* ioctl on a device that exists */
	LANDLOCK_SOCKETS = 16, /* making a file of the type socket */
};

struct landlock_path {
	int fd; /* a file, or a folder and everything beneath it */
	unsigned access;
};

bool landlock_available(void);

/* Sets no_new_privs. Does nothing more on a kernel without Landlock. */
int landlock_confine(const struct landlock_path *paths, size_t count, struct error *err);
/* The same, but it may still make TCP connections. */
int landlock_confine_dialler(const struct landlock_path *paths, size_t count, struct error *err);
