/* Holds all of a sandbox's flows together to one rate in each direction, taking them in turn. */
#pragma once

#include "common/json.h"

/* Bytes a second, and bytes for the windows of the flows that get a wide one. */
void bandwidth_set(uint64_t rate, uint64_t buffers);
/* Sets "net_sent" and "net_received". */
void bandwidth_describe(json_object *stats);
