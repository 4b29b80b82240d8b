/* Reads the audit log, trusting nothing in it. These block, and need little memory. */
#pragma once

#include "daemon/audit/audit.h"

/* -EBADMSG names the first line at which the log stops being the chain that ends at the head. */
int audit_verify(const struct audit_extent *extent, struct error *err);

/* Visits the records of sandboxes with this name or id, until `visit` fails. */
int audit_select(const struct audit_extent *extent, const char *sandbox,
		 int (*visit)(void *context, json_object *record, const char *line, size_t length,
			      struct error *err),
		 void *context, struct error *err);
