/*
 * Between the shim and `sandbox-broker ro|rw SOURCE [owners|root]`. The broker faces the guest, so
 * the shim trusts nothing that it says after BROKER_READY: a path may hold any bytes, and may lack
 * its NUL.
 */
#pragma once

#include <linux/limits.h>
#include <stdint.h>

enum {
	BROKER_GUEST_FD = 3, /* a stream socket: FUSE messages to and from the guest */
	BROKER_SHIM_FD = 4,  /* a SOCK_SEQPACKET socket: the messages below */
};

#define BROKER_MAX_TABLE (256U << 20)

/* The last argument. Each allows what those before it do. */
enum broker_style {
	BROKER_SHARED, /* a user's folder: owners are for show, and never change */
	BROKER_OWNERS, /* an engine's mount: owners are real, and a socket may be given a name */
	BROKER_ROOT,   /* a container's root: setuid bits may be set, and capabilities read */
};

enum broker_type {
	/* The first message is one of these two, and comes before any guest byte is read. */
	BROKER_READY = 1, /* value: enum broker_kind */
	BROKER_FAILED,    /* value: an errno; text: the cause, then a newline and a hint if any */

	BROKER_FIRST_READ, /* at most once, before the guest learns a name or any content */
	BROKER_MAY_WRITE,  /* text: the path; the broker waits for a struct broker_answer */
	BROKER_DENIED, /* value: writes refused on a read-only mount; text: the last one's path */
};

enum broker_kind {
	BROKER_FOLDER = 1,
	BROKER_FILE,
};

/* From the broker. Paths are relative to the source, which is itself ".". */
struct broker_message {
	uint32_t type;
	uint32_t value;
	char text[PATH_MAX];
};

enum broker_verdict {
	BROKER_YES = 1,
	BROKER_NO,      /* the guest gets EACCES */
	BROKER_NOT_NOW, /* the guest gets EIO, and its next try is asked about again */

	/* These answer nothing, and come with a descriptor for the table of table.h. */
	BROKER_SAVE,                /* at any time; a stream socket, which the broker closes */
	BROKER_LOAD,                /* before any guest byte; a file */
	BROKER_LOAD_AND_INVALIDATE, /* the same, if the guest missed what the last broker said */
};

/* From the shim. A verdict comes only in answer to BROKER_MAY_WRITE. */
struct broker_answer {
	uint32_t verdict;
};

enum broker_exit {
	BROKER_EXIT_CLOSED = 0, /* either socket closed */
	BROKER_EXIT_FAILED = 1,
	BROKER_EXIT_USAGE = 2,
	BROKER_EXIT_BAD_GUEST = 3, /* the guest's stream was malformed */
	BROKER_EXIT_BAD_SHIM = 4,
};
