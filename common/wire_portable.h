/*
 * What crosses the link for a portable checkpoint. WIRE_DUMP and WIRE_RESTORE each open two
 * streams. On the first, the host sends the tools as a parcel. The dump follows them there, from
 * the host or from the guest. On the second, the guest reports: a NUL for success, or else a
 * reason, as text.
 *
 * A restore reports success once the dump is unpacked. The request for the main process then brings
 * the workload back instead of starting it, and a reason may still follow.
 */
#pragma once

#include "common/wire.h"

#define WIRE_MAX_REASON 600

/* The id of those messages counts up from zero. Processes leave every fourth stream unused. */
static inline uint32_t wire_portable_data(uint32_t id)
{
	return id * 8 + 3;
}

static inline uint32_t wire_portable_report(uint32_t id)
{
	return id * 8 + 7;
}
