/*
 * The namespaces of config.json. The workload is in none of them, since it has a kernel of its own:
 * they are the stand-in's, which is where an engine and its hooks look for them.
 */
#pragma once

#include "common/json.h"

/* The table ends with a NULL name. */
extern const struct namespace_kind {
	const char *name, *file; /* in config.json, and in /proc/PID/ns */
	int flag;
	bool required, joinable;
} namespace_kinds[];

/* Refuses the host's own, and those that a guest could only pretend to share. */
int namespaces_check(json_object *config, struct error *err);
/* The host name in the UTS namespace that the container joins, or NULL. */
char *namespaces_hostname(json_object *config);

/* As fork, into a new pid namespace, or into that of `pidfd` unless it is -1. */
pid_t namespaces_fork(int pidfd, struct error *err);
/* In that child: creates or joins the others. */
int namespaces_enter(json_object *config, struct error *err);
/* The same for an exec, which joins those of its container's stand-in. */
int namespaces_join(int pidfd, struct error *err);
