/* The regular files that the guest has open. */
#pragma once

#include "runtime/broker/node.h"

struct handle {
	uint32_t id;
	int fd;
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
void handle_free(struct handle *handle);
/* NULL unless the id is that of a handle on this node. */
struct handle *handle_get(const struct node *node, uint64_t id);
/* Any handle on the node that is good for the purpose, or NULL. */
struct handle *handle_any(const struct node *node, bool writable);
