/*
 * What follows a second after records were written: their head is signed and stored, old files are
 * retired, and all of it is forwarded. While nothing is written, nothing wakes.
 */
#pragma once

#include "daemon/audit/tail.h"

/* Both must last. */
void keeper_start(const struct tail *tail, const struct audit_settings *settings);
void keeper_note_change(void);
/* Does it all now, and calls back. */
void keeper_finish(void (*finished)(void));
