/* A request's query, checked against what its route takes. */
#pragma once

#include "common/json.h"

/*
 * `taken` is the route's names, between spaces, or NULL. One that ends with "?" is a flag, and one
 * with "*" may be repeated, and becomes a list. A NULL value is an empty one.
 */
int query_add(json_object *query, const char *taken, const char *name, const char *value,
	      struct error *err);
