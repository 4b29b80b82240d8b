/* Named volumes: disks that outlive the sandboxes that use them, one at a time. These block. */
#pragma once

#include "common/json.h"

/* Creates it with this size if it is new. The descriptor holds it against every other use. */
int volume_open(const char *name, uint64_t size, struct error *err);
/* An array of {"name", "size", "used", "in_use"}. */
int volume_list(json_object **out, struct error *err);
int volume_remove(const char *name, struct error *err);
