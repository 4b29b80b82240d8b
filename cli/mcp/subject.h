/* The one sandbox that an MCP server serves. All about it is fixed by the command line. */
#pragma once

#include "common/json.h"
#include "common/options.h"

struct subject {
	const struct options *options;
	char *name;
	json_object *plan; /* NULL for a sandbox that somebody else created */
	bool has_workspace;
	bool wanted; /* some call has asked for it, so it may exist */
	bool ready;
};

/* Starts nothing: a client may run a server only to ask what it can do. */
int subject_read(const struct options *options, struct subject *subject, struct error *err);
int subject_start(const struct subject *subject, struct error *err);
/* How often to call subject_renew, or -1. */
int subject_renewal_ms(const struct subject *subject);
void subject_renew(const struct subject *subject);
/* Stops a sandbox of ours, and removes it unless it has a name or changes. Frees the subject. */
void subject_close(struct subject *subject);
