/* The daemon's socket: one that systemd passes in, or else its own. */
#pragma once

#include "common/error.h"

/* Call it first, before any descriptor is opened. */
void listener_inherit(void);
/* Gives -EBUSY if a daemon listens in the folder, or systemd does for one. */
int listener_check_vacant(const char *folder, struct error *err);
int listener_open(const char *folder, struct error *err);
/* Later clients start the next daemon, or wait for systemd to. */
void listener_withdraw(const char *folder);
