/* The shim's side of the allowance that its mounts' brokers share. */
#pragma once

#include "policy/launch.h"

int allowance_create(struct error *err);
/* For a broker, as BROKER_ALLOWANCE_FD. */
int allowance_fd(void);
void allowance_set(const struct ceilings *ceilings);
/* Passes on what the brokers have counted. */
void allowance_note_hits(void);
/* Sets "mount_bytes" and "mount_files". */
void allowance_describe(json_object *stats);
