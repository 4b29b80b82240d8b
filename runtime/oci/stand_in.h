/*
 * The process that an engine takes for the container. It holds the container's standard streams,
 * sits in its cgroup, and exits with its status. If it is killed, the shim ends the guest.
 */
#pragma once

#include "common/cgroup.h"
#include "common/session.h"

struct stand_in {
	struct session *session;
	const struct cgroup *cgroup;
	uid_t uid;
	int terminal; /* a pty's slave to take for its streams; -1 keeps ours */
};

/* Returns once it is in its jail. */
pid_t stand_in_start(const struct stand_in *stand_in, struct error *err);

/* Makes a pty, sends its master to the engine's socket, and returns its slave. */
int stand_in_make_terminal(const char *socket_path, json_object *process, struct error *err);
