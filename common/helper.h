/* Runs one job (common/job.h) to its end. It blocks, so in the daemon it belongs on a worker. */
#pragma once

#include "common/json.h"

struct helper {
	const char *program; /* in lib/sandboxd */
	const char *verb;
	json_object *request;
	const int *fds; /* from JOB_FIRST_FD up */
	size_t fd_count;
	int client;    /* a connection whose closing cancels the job, or -1 */
	bool progress; /* the client is a session, and is sent the job's progress */
};

int helper_run(const struct helper *helper, json_object **result, struct error *err);
