/* Points in time as people write them. */
#pragma once

#include "common/units.h"

/*
 * "2026-03-02", "2026-03-02 09:14", RFC 3339, or a duration such as "10m" for that long ago. A time
 * with no zone is in UTC. The result is spelled as units_now spells it, so that it sorts as text.
 */
int moment_parse(const char *text, struct units_text *out, struct error *err);
