/*
 * linux.resources. Memory and CPU become ceilings, which the daemon admits and the shim enforces.
 * What only shares the host out among containers is written to the cgroup from here.
 */
#pragma once

#include "common/cgroup.h"
#include "common/json.h"

/* As a launch policy. A limit that is absent, zero or -1 is left out. */
json_object *resources_ceilings(json_object *resources);
/* Zero for no limit. */
uint32_t resources_pids(json_object *resources);

/* Makes the cgroup's folders, with no limits yet. */
int resources_make_cgroup(const struct cgroup *cgroup, struct error *err);
/* Every folder that the container's cgroup may come to have, for cgroup_remove. */
char **resources_folders(const struct cgroup *cgroup);
/* Refuses what resources_apply would, and changes nothing. */
int resources_check(const struct cgroup *cgroup, json_object *resources, struct error *err);
int resources_apply(const struct cgroup *cgroup, json_object *resources, struct error *err);
/* Moves this process in, and into any cpuset that it has. */
int resources_join(const struct cgroup *cgroup, struct error *err);
/* Whether it has processes in it, or cgroups beneath it, under any controller. */
bool resources_in_use(const struct cgroup *cgroup);
/* The pids in the cgroup, as text. */
char **resources_members(const struct cgroup *cgroup);
