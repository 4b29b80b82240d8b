/*
 * What surrounds a shim under the fuzzer: its log, its grants, its VMM, the resolver, the servers
 * and the clock. Each fails the run if the shim asks it for something that it should not.
 */
#pragma once

#include "policy/address.h"

enum effect {
	EFFECT_EXEC,
	EFFECT_FLOW,
	EFFECT_INBOUND,
	EFFECT_KINDS
};

#define WORLD_SOCKETS 4

extern struct world {
	bool engine, granted;
	int guest; /* its end of the link, until the VMM is stopped */
	/* The far ends of the latest flows, in either direction. */
	int sockets[WORLD_SOCKETS];
	unsigned recorded[EFFECT_KINDS];
	unsigned lookups, dials, flows_begun, flows_ended, sockets_made;
} world;

/* With no engine, it grants a.test:80, a.test:53/udp and 1.2.3.4:80. */
void world_begin(bool engine, int guest);
void world_revoke(void);
/* Nothing may still wait for the log or the resolver. */
void world_end(void);

/* Each answers whoever has waited longest. */
void world_answer_record(bool written);
void world_answer_lookup(const struct address *address);

/* Gives one end of a connection, and keeps the other. */
int world_connection(int type);
void world_skip_seconds(unsigned seconds);
