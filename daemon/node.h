/* The node policy, as it stands on disk now. These block. */
#pragma once

#include "policy/explain.h"
#include "policy/plan.h"

path_resolver node_resolve;

int node_load(struct node_policy **node, struct error *err);
int node_load_checkpoints(struct node_checkpoints *limits, struct error *err);
int node_load_start(struct node_start *start, struct error *err);
/* policy_check, with the node's part of the request filled in. */
int node_check_file(const struct policy_check_request *request, json_object **out,
		    struct error *err);

/*
 * Resolves the launch's host paths, fills in the default ceilings, and admits it or not. `network`
 * gets the node's settings for its shim.
 */
int node_admit(struct launch_policy *launch, bool engine, json_object **network, struct error *err);
/* Holds an engine's container to the node's terms, and admits its root and its binds or not. */
int node_admit_engine(struct plan *plan, struct error *err);
/* As policy_admit_image. */
int node_admit_image(const char *digest, struct error *err);
int node_admit_grant(struct grant *grant, struct error *err);
/* For writing to a workspace's folder, which must still be where it was. */
int node_admit_write(const char *folder, struct error *err);
