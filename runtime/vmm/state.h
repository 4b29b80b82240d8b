/* The monitor's part of a snapshot, which is all but the memory, on the control socket. */
#pragma once

#include "runtime/vmm/protocol.h"

/* False at the end of the stream, if that comes before the first byte. */
bool state_receive(void *data, size_t size);
/* An answer with no state. */
void state_acknowledge(void);

/* The vCPUs are paused. The state has fixed sizes, and is trusted no more than a guest is. */
void state_save(const struct monitor_config *config);
void state_tell_blocks(void);
void state_load(const struct monitor_config *config);
