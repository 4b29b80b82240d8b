/* Joins our standard streams to a process in a sandbox, for run, exec and attach. */
#pragma once

#include "common/session.h"

/* What attach_run gives if the process runs on. */
#define ATTACH_DETACHED 256

/*
 * For a session that is attached. Returns the exit code, ATTACH_DETACHED, or a negative errno.
 * `terminal` says that the process has one. `ending`, unless NULL, gets the "exit" message if one
 * came.
 */
int attach_run(struct session *session, bool terminal, json_object **ending, struct error *err);
