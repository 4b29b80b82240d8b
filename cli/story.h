/* Tells an audit record to a person. Any string in it may have come from a guest. */
#pragma once

#include "common/json.h"

void story_print(json_object *record);
/* A kind that this may be a misspelling of, or NULL. */
const char *story_similar_kind(const char *kind);
