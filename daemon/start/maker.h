/* Makes templates, one at a time, beside the launches that found none. Only the loop calls these.
 */
#pragma once

#include <sys/queue.h>

#include "images/digest.h"
#include "policy/plan.h"

struct template_order {
	json_object *description; /* as template_describe gives it */
	json_object *request;     /* for `sandbox-host template` */
	int kernel, init;         /* the files that the launch checked */
	struct digest key;
	TAILQ_ENTRY(template_order) entry;
};

/* Any thread may call these two. The order shares nothing with the arguments. */
struct template_order *maker_write_order(json_object *description, json_object *machine,
					 const struct ceilings *ceilings, int kernel, int init);
void maker_free_order(struct template_order **order);

/* Takes over the order, once its launch is on record. NULL is harmless. */
void maker_submit(struct template_order *order);
/* For a daemon's start: clears away what the last one left, and applies the limits. */
void maker_tidy(void);
/* For its end: gives up the template that is being made, and waits for that to be cleared away. */
void maker_end(void);
