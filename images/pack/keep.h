/* Cuts an image down to one program, some other paths, and all that they load. Nothing is run. */
#pragma once

#include "images/pack/pack.h"

/* `keep` is the spec's section. What stays is copied into a new layer, so the old ones can go. */
int keep_apply(struct pack *pack, json_object *keep, json_object *config, struct error *err);
