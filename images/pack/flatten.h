/* Writes a pack's tree as one tar layer, in the order of `tar --sort=name`. */
#pragma once

#include <archive.h>

#include "images/pack/pack.h"

/* A pax writer that adds to a draft, or with no draft writes to `fd`. */
NEVER_NULL struct archive *flatten_open(struct draft *draft, int fd);
void flatten_free(struct archive **archive);
/* Always fails, with the writer's reason. */
int flatten_failed(struct archive *archive, struct error *err);

/* A tree can be written only once. */
int flatten_pack(struct pack *pack, struct draft *out, struct error *err);
