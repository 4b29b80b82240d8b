/*
 * The process that an engine takes for a container, or for an exec in one. It holds the standard
 * streams, sits in the container's cgroup and namespaces, and exits with the workload's status. If
 * it is killed, the shim kills what it stood for.
 *
 * It sets itself up a stage at a time, so that the runtime can act between stages. If the runtime
 * goes before it has released it, it exits.
 */
#pragma once

#include "common/cgroup.h"
#include "common/options.h"
#include "common/session.h"

#define STAND_IN_NAME "sandbox-standin"

struct stand_in;

/* Runs in the stand-in. */
typedef int stand_in_stage(struct stand_in *stand_in, struct error *err);

struct stand_in {
	/* Given. */
	stand_in_stage *const *stages; /* ending with NULL */
	const struct options *options; /* of the command */
	json_object *process;          /* as in a plan */
	struct channel channel;        /* to the shim; its fd is -1 for a pause container */
	int container;                 /* of an exec, its container's pidfd; otherwise -1 */
	struct cgroup cgroup;
	uid_t uid;
	bool foreground;

	pid_t pid;
	int control;
	struct session session;
};

/* The options that `create`, `run` and `exec` share. */
extern const struct option_spec stand_in_options[];

/* Keeps the room that our command line has, in which a stand-in shows what it stands for. */
void stand_in_note_arguments(char **argv);
int stand_in_check(const struct stand_in *stand_in, struct error *err);
/* Forks. From here on, only the stand-in has the connection to the shim. */
int stand_in_start(struct stand_in *stand_in, struct error *err);
/* Has it run its next stage. */
int stand_in_advance(const struct stand_in *stand_in, struct error *err);
/* After the last stage: tells the engine its pid, and lets it go on without us. */
int stand_in_release(struct stand_in *stand_in, struct error *err);
/* Kills and reaps one that was started and not released. */
void stand_in_free(struct stand_in *stand_in);

/* For a command in the foreground: blocks the signals that stand_in_wait passes on. */
void stand_in_hold_signals(void);
/* Gives its exit code. */
int stand_in_wait(const struct stand_in *stand_in);

/* Stages that both kinds have. */
stand_in_stage stand_in_enter_jail, stand_in_await_process;
