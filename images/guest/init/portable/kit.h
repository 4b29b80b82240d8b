/*
 * CRIU and the programs that it needs, which the host sends for each dump and restore. They lie on
 * the scratch disk, out of the workload's sight, and run in a root of their own.
 */
#pragma once

#include "common/error.h"

/* For init, and for a process that has not entered. */
#define KIT_FOLDER "/scratch/portable"

/* Once entered. The first holds all that a dump unpacks to, and the second CRIU's images. */
#define KIT_WORK "/work"
#define KIT_IMAGES KIT_WORK "/dump"

/* Unpacks the tools from standard input, and reads no further. */
int kit_receive(struct error *err);
/* Moves this process into the tools' root, where `folder`, if any, is seen too. */
int kit_enter(const char *folder, struct error *err);
/* Comes back to init's root, if it has entered. */
void kit_leave(void);
void kit_remove(void);

/* Both run tar, with standard output or input as the archive. `names`, with spaces between, are in
 * `folder`. */
int kit_pack(const char *folder, const char *names, struct error *err);
int kit_unpack(struct error *err);

struct kit_criu {
	const char *verb;
	const char *fixed; /* options, with spaces between them */
	char **options;
	/* The name of one of CRIU's stages, at which it waits for `hook` and fails if that does. */
	const char *stage;
	int (*hook)(struct kit_criu *criu, struct error *err);
};

int kit_run_criu(struct kit_criu *criu, struct error *err);
