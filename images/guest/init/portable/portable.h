/* Init's part in portable checkpoints (common/wire_portable.h). Its children do the work. */
#pragma once

#include "common/link.h"
#include "images/guest/init/child.h"

/* WIRE_DUMP and WIRE_RESTORE. */
void portable_handle(struct link *link, struct wire_header header, const void *body);

/* Whether the main process is, or is to be, one that was restored. */
bool portable_is_restoring(void);
/*
 * In place of forking the main process. The child that it returns reports as that would, with the
 * pid of the real one as the item, and exits when it is told to start.
 */
pid_t portable_fork_restorer(const struct child *child);

/* What a dump needs to know of the main process. */
void portable_note_streams(const int stdio[3]);
void portable_note_main(pid_t pid);

/* In a new process: founds or joins the namespaces that a dump needs. Returns -1 and sets errno. */
int portable_take_namespaces(const struct child *child);
