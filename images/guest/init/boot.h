/*
 * The guest's start. All of it happens before any disk or request has been seen, so that a snapshot
 * taken after it suits every sandbox.
 */
#pragma once

#include "common/wire.h"

void boot_prepare(void);
void boot_raise_loopback(void);
/* Waits for what boot_prepare left running. Returns the link's descriptor. */
int boot_greet_host(void);
/* Takes the time and fresh randomness from the host, after a boot or a restore. */
void boot_sync(const struct wire_sync *sync);
/* Says why in the kernel's log, and stops the machine. */
_Noreturn void boot_die(const char *what);
