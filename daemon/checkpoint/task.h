/*
 * One request's work on a sandbox's checkpoints. It goes in two halves on workers, with its record
 * between them: the first checks and changes nothing that lasts, and the second acts. The sandbox
 * is busy throughout, which holds up neither an exec, a revocation nor a kill.
 */
#pragma once

#include "common/channel.h"
#include "common/snapshot.h"
#include "daemon/checkpoint/tree.h"
#include "daemon/sandbox/sandbox.h"

struct task;

struct task_steps {
	const char *doing; /* "cannot DOING NAME" */
	int (*check)(struct task *task, struct error *err);
	int (*act)(struct task *task, struct error *err); /* optional */
	/* Optional, on the loop: answers, and resumes the sandbox. `err` is NULL for success. */
	void (*finish)(struct task *task, struct sandbox *sandbox, const struct error *err);
	void (*undo)(struct task *task); /* optional: on a worker, after a failure */
	bool only_takes_away;            /* so a log that is failing does not hold it up */
	bool is_new;                     /* the sandbox has no plan yet */
};

struct task {
	struct request *request;
	const struct task_steps *steps;
	void *context;
	char *id, *name, *folder;
	bool running;

	/* These are read before `check`, and are the task's own. */
	struct plan plan;
	json_object *facts;
	struct tree tree;

	json_object *step;   /* the one that it is about; the tree's */
	json_object *entry;  /* for the audit log, if `check` sets it */
	json_object *result; /* the answer's body */
	unsigned status;

	struct work work;
	bool on_record;
	struct error failure;
};

void task_start(struct request *request, struct sandbox *sandbox, const struct task_steps *steps,
		void *context);

/* Begins the record, about the task's step if it has one, and gives its "host". */
json_object *task_record(struct task *task, const char *kind);
/* Takes over the message. `reply` may be NULL. */
int task_ask_shim(const struct task *task, json_object *message, const int *fds, size_t count,
		  json_object **reply, struct error *err);
/* A message for the shim that says which checkpoint was stored last. */
json_object *task_message(const struct task *task, const char *op);
/* The id of the step that the guest's next checkpoint will follow; empty if none runs or it fails.
 */
int task_ask_base(const struct task *task, struct snapshot_name *base, struct error *err);
