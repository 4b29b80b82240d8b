/* Pulling, for `image pull` and for the commands that need an image which may be missing. */
#pragma once

#include "common/json.h"
#include "common/options.h"

extern const struct option_spec pull_options[], registry_options[];

/* Adds the proxies and authorities that our environment names. `host` may be NULL. */
void pull_add_network(json_object *request, const char *host);

/* Pulls the image unless the store has it. */
int pull_if_missing(const struct options *options, const char *name, struct error *err);

/* Calls `launch` with its image pulled as --pull says: before it, or after it has failed for want
 * of it. */
int pull_around(const struct options *options, json_object *plan,
		int (*launch)(const struct options *options, json_object *plan, struct error *err),
		struct error *err);
