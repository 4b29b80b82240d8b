/* How a process, or the sandbox, ended, and on whose word. */
#pragma once

#include "common/json.h"
#include "policy/plan.h"

enum cause {
	CAUSE_UNKNOWN,
	CAUSE_EXIT,
	CAUSE_SIGNAL,
	CAUSE_MEMORY,
	CAUSE_DISK,
	CAUSE_TIMEOUT,
	CAUSE_LEASE,
	CAUSE_KILLED,
	CAUSE_ROLLBACK,
	CAUSE_FAILURE
};

struct outcome {
	enum cause cause;
	bool from_guest;
	int code; /* as a shell would give it */
	int signal;
	struct error error; /* for CAUSE_FAILURE */
};

/* For CAUSE_MEMORY, CAUSE_TIMEOUT, CAUSE_LEASE, CAUSE_KILLED and CAUSE_ROLLBACK. */
struct outcome outcome_imposed(enum cause cause);
/* For a process that was sent this signal before it existed. */
struct outcome outcome_interrupted(int signal);
struct outcome outcome_failure(const struct error *err);
/* These three take any bytes. */
int outcome_errno(uint32_t reported);
struct outcome outcome_of_exit(struct wire_exited report);
struct outcome outcome_of_failed_start(struct wire_created report, const struct plan *plan,
				       const struct plan_process *process);

/* Sets "cause", "code", "reported_by", and where they apply "signal" and "error". */
void outcome_describe(const struct outcome *outcome, json_object *object);
