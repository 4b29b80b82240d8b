/* What diff and apply print about a reviewed tree. Write errors are left in the stream. */
#pragma once

#include "images/digest.h"
#include "runtime/files/patch.h"

int report_patch(const struct tree *tree, const struct patch_output *out, struct error *err);
int report_stat(const struct tree *tree, const struct patch_output *out, struct error *err);
int report_json(const struct tree *tree, const struct digest *digest, FILE *out, struct error *err);

/* Lists what is chosen but not selected: withheld changes, and ignored ones by folder. */
void report_left_out(const struct tree *tree, const struct patch_output *out, const char *prefix);
