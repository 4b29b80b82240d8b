/* The commands of sandbox-runtime. Each returns an exit code, or a negative errno with an error. */
#pragma once

#include "common/options.h"
#include "runtime/oci/container.h"

struct invocation {
	const char *root;
	struct options global, own;
	struct container container; /* loaded already, for a command about one that exists */
};

typedef int command_handler(struct invocation *call, struct error *err);

/* create.c */
command_handler command_create, command_run, command_restore;
/* checkpoint.c */
command_handler command_checkpoint;
/* commands.c */
command_handler command_start, command_kill, command_pause, command_resume, command_update,
	command_delete;
/* exec.c */
command_handler command_exec;
/* report.c */
command_handler command_state, command_list, command_ps;
/* events.c, features.c and spec.c */
command_handler command_events, command_features, command_fields, command_spec;

/* Runs the container's startContainer hooks in its guest. */
int exec_run_hooks(const struct container *container, struct error *err);
