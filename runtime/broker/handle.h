/* The regular files that the guest has open. */
#pragma once

#include "runtime/broker/node.h"

struct handle {
	uint32_t id;
	int fd; /* -1 if it could not be opened again after a restore */
	struct node *node;
	bool writable; /* the shim has agreed to that */
	bool flocked;
	LIST_ENTRY(handle) of_node;
};

/* Takes as many descriptors as the limit on them allows. Runs before the jail. */
void handle_set_limit(void);
/* Whether a new descriptor may be kept, leaving enough for requests to work with. */
bool handle_may_keep(int fd);

/* Takes over the descriptor, which the caller has checked with handle_may_keep. */
NEVER_NULL struct handle *handle_new(struct node *node, int fd, bool writable);
/* One from a checkpoint, with no descriptor yet. NULL unless the id is above all others. */
struct handle *handle_revive(struct node *node, uint32_t id, bool writable);
/* The one with the lowest id above `id`, or NULL. */
struct handle *handle_after(uint32_t id);
void handle_free(struct handle *handle);
/* NULL unless the id is that of a handle on this node. */
struct handle *handle_get(const struct node *node, uint64_t id);
/* Any handle on the node that is good for the purpose, or NULL. */
struct handle *handle_any(const struct node *node, bool writable);
