/* All that the shim accepts from its guest, which is hostile, and when. */
#pragma once

#include "common/wire.h"

#include <stdint.h>

/* Sets the sandbox's link up to receive it. */
void guest_prepare_link(void);
/* Answers its hello: sets its clock, seeds its randomness, and asks for the main process. */
void guest_welcome(void);
/* The first two again, for a guest that has stood still. */
void guest_set_clock(void);
/* The same for one that is restored, whose link was in this epoch. */
void guest_begin_epoch(uint16_t last);
/* The time, and a fresh seed. */
struct wire_sync guest_make_sync(void);
