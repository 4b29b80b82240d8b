/* The broker's side of protocol.h. It trusts the shim, and ends the broker when the shim goes. */
#pragma once

#include "common/base.h"
#include "runtime/broker/protocol.h"

void shim_send(enum broker_type type, uint32_t value, const char *text);
void shim_note_read(void);

/* Asks, unless it remembers the answer. Returns 0 or the negative errno for the guest. */
int shim_may_write(const char *path);

void shim_note_denial(const char *path);
/* Reports the denials that were held back. Returns the milliseconds until it should run, or -1. */
int shim_report_denials(void);

/* For when the socket is readable although nothing was asked. */
void shim_interrupted(void);
