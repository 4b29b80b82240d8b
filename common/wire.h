/*
 * What crosses the link between the shim and the guest's init. Both ends are little-endian and come
 * from one release. Apart from stream data, all that a guest can send has a fixed size.
 */
#pragma once

#include "common/base.h"

#define WIRE_VERSION 1
#define WIRE_MAX_PAYLOAD (256 * 1024)
#define WIRE_MAX_REQUEST (8 * 1024 * 1024)

/* The guest's disks, in the order of their slots. */
enum wire_disk {
	WIRE_DISK_IMAGE,
	WIRE_DISK_SCRATCH,
	WIRE_DISK_WORKSPACE,
	WIRE_DISK_FIRST_VOLUME,
	WIRE_DISK_COUNT = WIRE_DISK_FIRST_VOLUME + 4,
};

/* Where the workspace is, for the workload and for init; and for init, where its changes are. */
#define WIRE_WORKSPACE_PATH "/workspace"
#define WIRE_WORKSPACE_UPPER "/scratch/workspace"

struct wire_header {
	uint16_t type;
	uint16_t epoch; /* zero until WIRE_SYNC, then the one that it carried */
	uint32_t id;    /* a stream or a process */
	uint32_t length;
};

enum wire_type {
	/* Either way, about a stream. */
	WIRE_DATA = 1,
	WIRE_CREDIT, /* uint32_t: the sender of this may be sent so many more bytes */
	WIRE_END,    /* no more data will come */
	WIRE_STOP,   /* no more data will be read */

	/* From the guest. A greeting has this number in every version. */
	WIRE_HELLO = 5, /* uint32_t: WIRE_VERSION. Init has seen no disk and no request yet. */
	WIRE_CREATED,   /* struct wire_created: the process waits for WIRE_START, or has failed */
	WIRE_EXITED,    /* struct wire_exited */
	WIRE_MOUNTED,   /* uint32_t: an errno, in answer to WIRE_MOUNT or WIRE_UNMOUNT */
	WIRE_FLOW_OUT,  /* struct wire_flow */

	/* From the host. */
	WIRE_SYNC,    /* struct wire_sync: starts an epoch, or within one sets the clock */
	WIRE_REQUEST, /* the next part of the request for a process: wire_field records */
	WIRE_CREATE,  /* the request is whole */
	WIRE_START,
	WIRE_SIGNAL,  /* struct wire_signal */
	WIRE_RESIZE,  /* struct wire_size */
	WIRE_MOUNT,   /* struct wire_share and a path */
	WIRE_UNMOUNT, /* the same */
	WIRE_FLOW_IN, /* struct wire_inbound */
	WIRE_TRUST,   /* the certificate of the sandbox's CA, in PEM */

	/* Either way, about a network flow: see wire_net.h. */
	WIRE_FLOW_OPENED,
	WIRE_FLOW_RESET, /* uint32_t: enum wire_reset */

	/* Under an engine: two from the guest, and two from the host. */
	WIRE_LISTEN, /* struct wire_listener, under an id of the guest's choosing */
	WIRE_UNLISTEN,
	WIRE_ADDRESSES, /* struct wire_address[]: all that the engine's network namespace has */
	WIRE_PIDS,      /* uint32_t: the most processes that the workload may have; 0 for any */

	/* From the host, for a portable checkpoint: see wire_portable.h. */
	WIRE_DUMP,
	WIRE_RESTORE, /* uint32_t: WIRE_PERSISTENT or 0 */

	WIRE_SYNCED, /* from the guest, after a restore: the mark of the WIRE_SYNC */

	/* From the host, in place of the first WIRE_SYNC. The guest then says hello again. */
	WIRE_REHEARSE, /* struct wire_rehearsal */

	WIRE_TYPE_COUNT,
};

enum wire_side {
	WIRE_GUEST = 1,
	WIRE_HOST = 2
};

/* Whether `sender` may send a frame of this type and length. */
bool wire_header_valid(struct wire_header header, enum wire_side sender);

/* The first process owns the sandbox's namespaces, and the guest ends with it. */
#define WIRE_MAIN_PROCESS 1
/* The streams of live mounts start here, and those of processes stay below. */
#define WIRE_FIRST_SHARE 0x20000000U
#define WIRE_LAST_SHARE 0x3fffffffU
#define WIRE_MAX_PROCESS (WIRE_FIRST_SHARE / 4 - 1)

/* Process p has the streams 4p, 4p+1 and 4p+2. A terminal uses the first two. */
static inline uint32_t wire_stdio_stream(uint32_t process, int fd)
{
	return process * 4 + fd;
}

/* A checkpoint keeps only these open. The others belonged to a client or a connection. */
static inline bool wire_stream_lasts(uint32_t id)
{
	return id / 4 == WIRE_MAIN_PROCESS || (id >= WIRE_FIRST_SHARE && id <= WIRE_LAST_SHARE);
}

#define WIRE_MARK_SIZE 16

/*
 * An epoch after the first follows a restore, which may have cut a frame of the guest's in two. So
 * the host skips all that comes before the WIRE_SYNCED frame that repeats this random mark.
 */
struct wire_sync {
	int64_t seconds, nanoseconds;
	uint8_t seed[64];
	uint8_t mark[WIRE_MARK_SIZE];
};

/* Without WIRE_LIVE_ROOT, the guest has a scratch disk, and an image with this program in /bin. */
#define WIRE_REHEARSAL_TASK "rehearsal-task"

struct wire_rehearsal {
	struct wire_sync sync;
	uint32_t flags; /* enum wire_flag: those of the launch to rehearse */
	uint32_t unused;
};

/* The host words the error itself, from the step, the item within it and the errno. */
enum wire_step {
	WIRE_STEP_NONE,
	WIRE_STEP_PREPARE,
	WIRE_STEP_IMAGE,
	WIRE_STEP_SCRATCH,
	WIRE_STEP_ROOT,
	WIRE_STEP_MOUNT,
	WIRE_STEP_WORKSPACE,
	WIRE_STEP_VOLUME,
	WIRE_STEP_SHARE, /* the item is its stream */
	WIRE_STEP_SYSCTL,
	WIRE_STEP_USER,
	WIRE_STEP_GROUP,
	WIRE_STEP_RLIMIT,
	WIRE_STEP_CREDENTIALS,
	WIRE_STEP_CWD,
	WIRE_STEP_COMMAND,
	WIRE_STEP_COUNT,
};

struct wire_created {
	uint32_t failed_step, item, error;
};

/* What had run out when a process failed. */
enum wire_lack {
	WIRE_LACK_NOTHING,
	WIRE_LACK_MEMORY,
	WIRE_LACK_DISK,
};

struct wire_exited {
	uint8_t status; /* the exit code, if `signal` is zero */
	uint8_t signal;
	uint8_t lacked; /* enum wire_lack */
	uint8_t workspace_untouched;
};

struct wire_signal {
	uint32_t number;
	/* Pid 1 ignores a signal that it has no handler for. This makes it die of it instead. */
	uint8_t as_if_not_init;
	uint8_t to_all;
	uint8_t unused[2];
};

struct wire_size {
	uint16_t rows, columns;
};

/* A live mount, whose FUSE messages travel on the stream. */
struct wire_share {
	uint32_t stream;
	uint8_t is_file, writable;
	uint8_t owners;  /* the host's owners are real */
	uint8_t is_root; /* of the workload */
};

/* A request is a list of these, each followed by `length` bytes. Strings include their NUL. */
struct wire_field {
	uint32_t tag, length;
};

enum wire_tag {
	WIRE_TAG_SETTINGS, /* struct wire_settings */
	WIRE_TAG_ARG,
	WIRE_TAG_ENV,
	WIRE_TAG_CWD,
	WIRE_TAG_USER,    /* "user" or "user:group", names or numbers */
	WIRE_TAG_GROUP,   /* uint32_t */
	WIRE_TAG_RLIMIT,  /* struct wire_rlimit */
	WIRE_TAG_SECCOMP, /* struct sock_filter[] */
	WIRE_TAG_HOSTNAME,
	WIRE_TAG_MOUNT,  /* four strings: target, type, source, options */
	WIRE_TAG_SYSCTL, /* "name=value" */
	WIRE_TAG_MASKED,
	WIRE_TAG_READ_ONLY,
	WIRE_TAG_VOLUME, /* its path; the disks are in the same order */
	WIRE_TAG_SHARE,  /* struct wire_share and a path */
	WIRE_TAG_DOMAINNAME,
	WIRE_TAG_PIDS, /* as WIRE_PIDS */
};

enum wire_flag {
	WIRE_TERMINAL = 1,
	WIRE_NO_NEW_PRIVILEGES = 2,
	WIRE_READ_ONLY_ROOT = 4,
	WIRE_PERSISTENT = 8,  /* some disk outlives this boot */
	WIRE_STANDALONE = 16, /* no engine prepared the process: init supplies what one would */
	WIRE_STDIN = 32,      /* without it, standard input is empty */
	WIRE_WORKSPACE = 64,
	WIRE_TOOL = 128,            /* the command is one of the tools in init */
	WIRE_OUTSIDE = 256,         /* and runs beside init, not in the workload */
	WIRE_LIVE_ROOT = 512,       /* the root is one of the shares, and there is no disk */
	WIRE_ENGINE_NETWORK = 1024, /* WIRE_ADDRESSES will follow */
	WIRE_TREE = 2048,           /* a kill of all reaches whatever the process started */
};

enum wire_capability_set {
	WIRE_BOUNDING,
	WIRE_EFFECTIVE,
	WIRE_PERMITTED,
	WIRE_INHERITABLE,
	WIRE_AMBIENT,
	WIRE_CAPABILITY_SETS,
};

struct wire_settings {
	uint64_t capabilities[WIRE_CAPABILITY_SETS];
	uint32_t flags, umask;
	struct wire_size size;
	int32_t oom_score_adj;
};

struct wire_rlimit {
	uint64_t resource, soft, hard;
};
