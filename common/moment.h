/* Points in time as people write them. */
#pragma once

#include "common/units.h"

/*
 * "2026-03-02", "2026-03-02 09:14", RFC 3339, or a duration such as "10m" for that long ago. A time
 * with no zone is in UTC. The result is spelled as units_now spells it, so that it sorts as text.
 */
int moment_parse(const char *text, struct units_text *out, struct error *err);

/* Since 1970, of a time that is written out, such as one from units_now. An age is not one. */
int64_t moment_milliseconds(const char *text, int64_t otherwise);
