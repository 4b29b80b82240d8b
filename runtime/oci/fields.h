/*
 * Every field of config.json, and what is done with it. The runtime checks a bundle against this
 * table, and the manual's table is printed from it.
 */
#pragma once

#include <stdio.h>

#include "common/json.h"

/*
 * Checks types, and refuses what cannot be honoured. `prefix` says where in config.json the object
 * belongs: "", "process." or "linux.resources.". Unknown fields are ignored, as the specification
 * asks.
 */
int fields_check(json_object *object, const char *prefix, struct error *err);
/* In Markdown. */
void fields_print(FILE *out);
