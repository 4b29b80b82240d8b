/* What the daemon and a sandbox's shim agree on: the launch message and the sandbox's folder. */
#pragma once

#include "common/json.h"

/* The shim's first connection, on which "launch" arrives. */
#define HANDOVER_FD 3
/* Under an engine, the runtime also passes the network namespace that it made for the container. */
#define HANDOVER_NETWORK_FD 4
/* A spare has this instead. "spare" arrives on it, and later "adopt", which brings those two. */
#define HANDOVER_SPARE_FD 5

/* The descriptors of "spare". The disks are only for a rehearsal. */
enum spare_fd {
	SPARE_TEMPLATE,
	SPARE_SCRATCH,
	SPARE_IMAGE,
};

/* Those of "adopt". The last two are an engine's. */
enum adopt_fd {
	ADOPT_HANDOVER,
	ADOPT_NETWORK,
	ADOPT_RUNTIME, /* a pidfd */
};

/*
 * The descriptors of "launch". Those of each disk follow, in the order of its machine's "disks"
 * array, and then those of its "snapshots", oldest first. With none of those, the guest boots cold.
 */
enum handover_fd {
	HANDOVER_FOLDER,
	HANDOVER_LISTENER,
	HANDOVER_SPOOL,
	HANDOVER_KERNEL,
	HANDOVER_INIT,
	HANDOVER_FIRST_DISK,
};

/* The descriptors of "checkpoint". */
enum handover_part {
	HANDOVER_MEMORY,
	HANDOVER_DISK,
	HANDOVER_STATE,
	HANDOVER_PARTS,
};

/* Of the JSON files below. */
#define HANDOVER_VERSION 1

#define FILE_SANDBOX "sandbox.json" /* by the daemon: the plan and the digests */
#define FILE_REMOVED "removed.json" /* the same, renamed once it is removed but for the record */
#define FILE_SCRATCH "scratch.img"
/* A checkpoint's, until a shim has made it the scratch disk. */
#define FILE_NEW_SCRATCH FILE_SCRATCH ".new"
#define FILE_SHIM "shim.json"       /* by the shim, before it creates them: {"cgroups"} */
#define FILE_GRANTS "grants.json"   /* by the shim of a sandbox that is kept: its live {"grants"} */
#define FILE_EXIT "exit.json"       /* by the shim: how the sandbox ended, not yet recorded */
#define FILE_STOPPED "stopped.json" /* the same, renamed by the daemon once it is recorded */

/*
 * Takes over the array. If it cannot be stored, none is, and the next start has no grants. It fails
 * only if the old ones cannot be removed either.
 */
int handover_save_grants(int folder, json_object *grants, struct error *err);
int handover_load_grants(const char *folder, json_object **grants, struct error *err);
