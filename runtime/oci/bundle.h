/* Turns an OCI bundle into a launch plan. What a guest cannot honour is refused, with the reason.
 */
#pragma once

#include "policy/plan.h"

#define OCI_VERSION "1.2.0"
#define OCI_MAX_FILE (4 * MIB)

struct bundle {
	char *path;
	json_object *config;
	json_object *request; /* the plan, as the daemon takes it */
	struct plan plan;
	bool is_pause; /* it only holds a pod's namespaces, so nothing of its image is run */
};

/* The plan is validated, so a refusal comes before anything is created. */
int bundle_load(const char *path, const char *id, bool systemd, struct bundle *bundle,
		struct error *err);
void bundle_free(struct bundle *bundle);

/* Parts of the translation, for fields that fields_check has passed. */
int bundle_read_process(json_object *process, json_object *out, struct error *err);
/* Sets the "mounts" and "masked" of a plan's "guest". */
int bundle_read_mounts(const struct bundle *bundle, json_object *guest, struct error *err);
/* Compiles linux.seccomp into the plan's form. */
int bundle_read_seccomp(json_object *seccomp, char **program, struct error *err);

/* For `features`. */
char **bundle_capability_names(void);
void bundle_describe_seccomp(json_object *out);
