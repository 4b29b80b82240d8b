/* What a spare is to be, and the slow part of making one. Any thread may call these. */
#pragma once

#include "images/digest.h"
#include "policy/node_start.h"
#include "policy/plan.h"

/* What a launch asks for, which is all that is known when it is given its id. */
struct spare_kind {
	uint64_t memory, millicpus; /* zero for the node's default */
	bool engine, live_root;
};

struct spare_order {
	json_object *message; /* "spare", less what each spare has of its own */
	int template;
	struct digest digest; /* of that */
	struct node_start limits;
};

struct spare_kind spare_kind_of(const struct plan *asked);

/* For the next launch like this one; NULL if no spare could serve that. It shares nothing. */
struct spare_order *spare_write_order(const struct plan *plan, json_object *machine, int template,
				      const struct digest *digest, const struct node_start *limits);
void spare_free_order(struct spare_order **order);

/* Blocks until the shim at the other end of `socket` is ready. -ECANCELED is nobody's fault. */
int spare_place_order(const struct spare_order *order, const char *id, int socket,
		      struct error *err);
/* Removes the note of a spare that has ended, and its cgroup unless that is now a sandbox's. */
void spare_clear_away(const char *id, bool keep_cgroup);
/* The ids of those that an earlier daemon left. */
char **spare_list_notes(void);
