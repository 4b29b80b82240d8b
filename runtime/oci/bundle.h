/* Turns an OCI bundle into a launch plan. What a microVM cannot honour is refused, with the reason.
 */
#pragma once

#include "common/json.h"

#define OCI_VERSION "1.0.2"

struct bundle {
	char *path;
	json_object *config;
	json_object *plan;
};

/* The plan is validated, so a refusal comes before anything is created. */
int bundle_load(const char *path, const char *id, struct bundle *bundle, struct error *err);
void bundle_free(struct bundle *bundle);

/* Parts of the translation, for bundle.c. */
int bundle_read_process(json_object *process, json_object *out, struct error *err);
/* Compiles linux.seccomp into the plan's form. */
int bundle_read_seccomp(json_object *seccomp, char **program, struct error *err);
