/*
 * The half of a launch that checks and gathers: it admits the plan, verifies every byte that will
 * boot, and makes the sandbox's folder. No guest runs yet, so a refusal has only that folder to
 * undo.
 */
#pragma once

#include "common/helper.h"
#include "daemon/start/maker.h"
#include "daemon/start/spare_order.h"
#include "policy/plan.h"

struct preparation {
	/* Given. */
	const char *id, *folder;
	struct plan plan; /* completed here */
	int client;       /* as in struct helper */
	bool progress;
	int64_t wait_ms;      /* as in struct ledger_request */
	bool again;           /* it has run before, so its plan is complete and its disks exist */
	json_object *secrets; /* then, those whose values are still known; the caller's */

	/* Produced. */
	json_object *facts;              /* given too, if `again` */
	json_object *machine;            /* for the shim's "launch" message */
	json_object *network;            /* likewise, and for nobody else: it holds credentials */
	struct buf fds;                  /* int[], likewise */
	struct template_order *order;    /* if the launch found no template */
	struct spare_order *spare_order; /* if it found one */
	json_object *timings;            /* given too */
};

/* Blocks. */
int prepare_launch(struct preparation *preparation, struct error *err);
void prepare_free(struct preparation *preparation);
