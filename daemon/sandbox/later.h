/* Sandboxes that a later release made. They are not listed, and nothing of theirs is touched. */
#pragma once

#include "common/json.h"

/* Gives -EPROTONOSUPPORT if a file in the sandbox's folder has a format that we do not know. */
int later_check_files(const char *folder, struct error *err);
/* The same for a shim's "state" message. */
int later_check_shim(json_object *state, struct error *err);

/* Logs why a sandbox is left alone, and remembers it. */
void later_note(const char *id, const struct error *why);
/* An object with a reason for each id, or NULL. */
json_object *later_describe(void);
