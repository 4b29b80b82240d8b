/* The byte ranges of one file that the guest's processes have locked. No I/O happens here. */
#pragma once

#include <fcntl.h>

#include "common/base.h"

struct range {
	uint64_t start, end; /* both included, and at most INT64_MAX */
	uint64_t owner;
	uint32_t type; /* F_RDLCK or F_WRLCK; in a request also F_UNLCK */
	uint32_t pid;
	uint32_t handle;
};

/* A zeroed one is empty. Items are in order of their start. */
struct ranges {
	struct range *items;
	size_t count;
};

/* Another owner's range that stands in the way, or NULL. */
const struct range *ranges_conflict(const struct ranges *ranges, const struct range *wanted);
/* Replaces what the owner holds there, splitting and joining as fcntl does. Adds at most two. */
void ranges_set(struct ranges *ranges, const struct range *wanted);
/* Narrows `span` to its first part that nobody holds. Returns false if there is none. */
bool ranges_first_gap(const struct ranges *ranges, struct range *span);
