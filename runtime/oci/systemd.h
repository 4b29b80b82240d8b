/*
 * Cgroups that systemd manages. The container gets a scope that is delegated to us, and lives in a
 * cgroup beneath it, whose limits systemd therefore never rewrites. The scope goes with its last
 * process. `spec` is SLICE:PREFIX:NAME, or "" for a default made from the container's id.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Gives the container's cgroup, from the root of the hierarchy. It creates nothing. */
int systemd_locate(const char *spec, const char *id, char **cgroup, struct error *err);
/* Starts the scope that holds that cgroup, and returns once `pid` is in it. */
int systemd_start_scope(const char *cgroup, pid_t pid, struct error *err);
