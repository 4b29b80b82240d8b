/* The processes that the host has asked for, from their request to their exit. */
#pragma once

#include "common/link.h"

/* Handles the host's messages about a process. */
void process_handle(struct link *link, struct wire_header header, const void *body);
/* Collects every child that has ended. */
void process_reap(void);
/* Kills the execs, which have lost their clients, and repeats what the host may have missed. */
void process_note_restored(struct link *link);
