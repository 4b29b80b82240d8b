/* The part of a suggestion that follows network grants. Only policy/ includes this. */
#pragma once

#include "policy/grant.h"

/* A zeroed one has seen nothing. */
struct network_use {
	struct grant_set allowed; /* every allow grant, kept after it ends */
	struct grant_set needed;  /* the same, narrowed to what was used */
	struct grant_set used;    /* those of `allowed` that were used, whole */
	struct held_grant *held;  /* secrets and published ports */
	size_t held_count;
};

void network_use_free(struct network_use *use);
int network_use_grant(struct network_use *use, const struct grant *grant, struct error *err);
/* Passes over records other than "flow", "http" and "inbound", and what no grant allowed. */
int network_use_record(struct network_use *use, const char *kind, json_object *host,
		       struct error *err);
void network_use_finish(const struct network_use *use, struct launch_policy *policy, char ***notes);
