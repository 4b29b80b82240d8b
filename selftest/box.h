/* Sandboxes and an engine's containers, with the probe inside. */
#pragma once

#include "selftest/canary.h"
#include "selftest/command.h"
#include "selftest/stage.h"

struct box {
	const char *name;
	bool is_container;
};

/* Each is removed when the check ends, if it is still there. */
PRINTF(1) struct box box_create(const char *options, ...);
struct box box_adopt(const char *name);
void box_remove(struct box box);
void box_remove_all(void);

/*
 * These two last from one check to the next, and start on first use. The first has the project
 * read-write and the reference read-only, at their own paths and in that order. The second has no
 * grant, and has written `token` to /secret.
 */
struct box box_usual(void);
struct box box_neighbour(const struct token **token);
/* For a check that may have spoiled them. */
void box_discard_lasting(void);
/* The options that give a sandbox the same two mounts. */
const char *box_mounts(void);

struct command *box_run(struct box box, const char *line);
#define probe(box, ...) box_run(box, text(__VA_ARGS__))
/* The probe as the one task of a fresh sandbox. */
#define task(options, ...) \
	ctl("run " SMALL " %s " STAGE_IMAGE " /probe %s", options, text(__VA_ARGS__))

json_object *box_inspect(struct box box);
/* "vmm_pid" or "shim_pid"; zero, and the check is inconclusive, if it has none. */
pid_t box_pid(struct box box, const char *which);
bool box_has_cgroup(struct box box);
/* The file of the template that it started from, or NULL. */
const char *box_template(struct box box);
/* A fresh one. If it had to boot cold, the template is NULL and the check is skipped. */
struct box box_from_template(const char **template);
/* Whether a sandbox can start from a spare. The native backend keeps them only for containers. */
bool box_has_spares(void);
/* A fresh one that a spare became; where only a container can be, a container. */
struct box box_from_spare(const char *options);
/* A file in its folder. */
const char *box_file(struct box box, const char *name);

/* An engine's side. All of it needs root. */

/* What an engine writes for a privileged container with the usual two mounts. Change it at will. */
json_object *bundle_new(const char *probe_line);
void bundle_bind(json_object *config, const char *path, bool writable);
/* `sandbox-runtime run` with these flags. `leak` is as for command_start. */
struct command *bundle_run(json_object *config, const char *flags, int leak);
/* One at a time. */
struct box box_create_container(void);
/* A container under root, and else the usual sandbox, whose root has every capability too. */
struct box box_privileged(void);
