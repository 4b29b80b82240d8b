/* The jobs of sandbox-host, which works with the backends outside any sandbox. */
#pragma once

#include "common/json.h"

/* Any uid that no user and no sandbox has. */
#define HOST_JAIL_UID 0x6fffffffU
#define HOST_TEMPLATE_UID 0x6ffffffeU

/* Boots a guest, takes snapshots and restores them. Gives nothing, or the step that failed. */
int trial_run(json_object *request, json_object *result, struct error *err);
/*
 * Boots a guest and writes its template. The descriptors are the kernel, init, an empty file, and a
 * socket whose end cancels the job.
 */
int template_run(json_object *request, json_object *result, struct error *err);
/* Gives the trusted base, as docs/trusted-base.md describes it. */
int inventory_run(json_object *request, json_object *result, struct error *err);
