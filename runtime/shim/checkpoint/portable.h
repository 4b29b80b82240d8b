/*
 * The shim's part in portable checkpoints (common/wire_portable.h): it carries a dump between the
 * link and a file, and never looks inside it.
 */
#pragma once

#include "common/channel.h"

/*
 * A "dump" message, with the tools and an empty file, which may grow to "limit" bytes. The reply is
 * sent later. If that peer goes first, so does the dump.
 */
int portable_dump(uint64_t peer, struct message *message, struct error *err);
void portable_note_peer_gone(uint64_t peer);

/* A launch restores if its machine has "portable": the place among its descriptors of the tools and
 * a dump.
 */
int portable_note_launch(struct message *launch, struct error *err);
/* Whether the guest can be asked for the main process. If it first needs a dump, it is sent one. */
bool portable_ready(void);
/* Its disk takes the place of the sandbox's own once the workload is back, and else is removed. */
void portable_note_created(bool succeeded);
void portable_note_ended(void);
