/* The jobs of sandbox-host, which answers sandboxctl's questions about the backends. */
#pragma once

#include "common/json.h"

/* Any uid that no user and no sandbox has. */
#define HOST_JAIL_UID 0x6fffffffU

/* Boots a guest, takes snapshots and restores them. Gives nothing, or the step that failed. */
int trial_run(json_object *request, json_object *result, struct error *err);
/* Gives the trusted base, as docs/trusted-base.md describes it. */
int inventory_run(json_object *request, json_object *result, struct error *err);
