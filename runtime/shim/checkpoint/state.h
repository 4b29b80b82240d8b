/*
 * The shim's own part of a checkpoint: what it must know to go on talking to the restored guest. It
 * holds no grant and no secret. The file is a line of JSON, then the bytes whose sizes that gives.
 */
#pragma once

#include "common/buf.h"
#include "common/json.h"
#include "common/wire.h"

/* A live mount that the guest has. It is served again only if a grant of the moment is just this.
 */
struct saved_mount {
	struct wire_share share;
	char *source, *target;
	bool heard_all;   /* nothing that its broker had said was still to be sent */
	struct buf table; /* the broker's, and opaque */
};

struct saved_state {
	uint16_t epoch;
	struct buf unsent; /* what the guest had yet to be given of the link's whole frames */
	uint32_t last_process, last_stream; /* the ids that the guest may have seen */
	struct saved_mount *mounts;
	size_t mount_count;
	json_object *placeholders; /* by the names of secrets; the guest knows them anyway */
};

/* Gives a zeroed one, which moves with the next. */
NEVER_NULL struct saved_mount *state_add_mount(struct saved_state *state);
int state_write(const struct saved_state *state, int fd, struct error *err);
/* The caller frees the state either way. */
int state_read(int fd, struct saved_state *state, struct error *err);
void state_free(struct saved_state *state);
