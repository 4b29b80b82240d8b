/*
 * Applies the broker's invalidations, in a process of its own: the kernel makes one wait for locks
 * that are held until the relay has delivered some later reply. Private to relay.c.
 */
#pragma once

#include "common/error.h"
#include "images/guest/init/relay_wire.h"

/* A set of node ids. Those out of range share a place. */
struct relay_nodes {
	uint8_t bits[RELAY_MAX_NODES / 8];
};

static inline void relay_nodes_add(struct relay_nodes *nodes, uint64_t id)
{
	nodes->bits[(id - 1) % RELAY_MAX_NODES / 8] |= 1 << (id - 1) % 8;
}

static inline bool relay_nodes_has(const struct relay_nodes *nodes, uint64_t id)
{
	return nodes->bits[(id - 1) % RELAY_MAX_NODES / 8] & 1 << (id - 1) % 8;
}

struct relay_cache {
	int queue;
	struct relay_shared *shared;
	int worker;    /* a pidfd */
	int caught_up; /* an eventfd, which it signals when it comes to a RELAY_CAUGHT_UP */
};

int relay_cache_start(struct relay_cache *cache, int device, int mount, bool is_file,
		      struct error *err);
/* Notes that the kernel may hold content of this node. */
void relay_cache_note(struct relay_cache *cache, uint64_t node);
/*
 * Queues a message for the device, without waiting. If there is no room it returns false, and the
 * process drops all that is cached once it has caught up.
 */
bool relay_cache_queue(struct relay_cache *cache, const void *message, size_t size);
/* The process drops all that is cached, and exits. Harmless if it never started. */
void relay_cache_stop(struct relay_cache *cache);
