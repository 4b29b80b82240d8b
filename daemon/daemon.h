/* What all of the daemon shares. It is set before the first thread starts, and then only read. */
#pragma once

#include "common/home.h"

struct daemon {
	struct home home;
	char *store;     /* the image store */
	char *sandboxes; /* holds a folder for each, named by its id */
	int state;       /* descriptors of folders */
	int spool;
};

extern struct daemon sandboxd;

/* Stops taking requests, and exits once the audit log is written. Sandboxes keep running. */
void daemon_shut_down(void);
