/*
 * Takes a checkpoint of the running guest, with no help from it. Each holds what has changed since
 * its base: the last one that was stored, or that the guest was restored from.
 */
#pragma once

#include "common/channel.h"
#include "common/snapshot.h"

/*
 * A "checkpoint" message brings empty files, in the order of enum handover_part. The disk's stays
 * empty if the sandbox has none. A guest that is paused stays so.
 */
int save_checkpoint(struct message *message, struct error *err);
/*
 * Any message may name the newest checkpoint that is "stored". If that is the one that was taken
 * last, it becomes the base. Gives the base, which is empty if the guest has none.
 */
struct snapshot_name save_settle_base(json_object *message);
void save_note_restored(struct snapshot_id id);
