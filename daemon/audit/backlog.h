/* The daemon's side of the spool (common/spool.h). */
#pragma once

#include "common/json.h"

/* Queues what the spool holds, oldest first. Each file goes once its record is durable. */
void backlog_drain(void);
/* Spools a record that the log could not take. */
void backlog_keep(const char *text, const struct error *why);
/* The log takes records again, so what was kept is tried afresh. */
void backlog_note_success(void);
