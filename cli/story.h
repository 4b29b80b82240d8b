/* Tells an audit record to a person. Any string in it may have come from a guest. */
#pragma once

#include "common/json.h"

/* What it says, less its time, name and kind. The text is not escaped. */
NEVER_NULL char *story_tell(json_object *record);
void story_print(json_object *record);
/* A kind that this may be a misspelling of, or NULL. */
const char *story_similar_kind(const char *kind);
