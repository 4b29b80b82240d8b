/* Where this user's sandboxd keeps things, and where its own files are installed. */
#pragma once

#include "common/error.h"

#define HOME_SOCKET "sandboxd.sock"
#define HOME_SHIM_SOCKET "shim.sock"

/* Absolute paths, which need not exist yet. $SANDBOXD_HOME makes all three the same. */
struct home {
	char *state;  /* images, sandboxes, the audit log */
	char *config; /* settings and the node policy */
	char *run;    /* the daemon's socket */
};

int home_find(struct home *home, struct error *err);
void home_free(struct home *home);

/* The path of an installed file, such as "bin/sandboxd" or "lib/sandboxd/vmlinux". */
NEVER_NULL char *home_installed(const char *relative);

/* The part of our environment that other programs of ours need. No secret is passed on. */
char **home_environment(void);
