/* The node policy, as it stands on disk now. These block. */
#pragma once

#include "policy/node.h"

int node_load(struct node_policy **node, struct error *err);
/* Replaces a host path with where it leads. It must be a folder or, if allowed, a regular file. */
int node_resolve_source(char **path, bool allow_file, struct error *err);
/* Resolves the launch's host paths, fills in the default ceilings, and admits it or not. */
int node_admit(struct launch_policy *launch, struct error *err);
