/* Files that were deleted while open. No path leads to one, so a checkpoint holds its contents. */
#pragma once

#include "common/buf.h"
#include "runtime/broker/node.h"

/* Of all of one mount's. A file beyond that is stale after a restore, as any other that has gone.
 */
#define DELETED_MAX_BYTES (128 * MIB)

struct deleted_status {
	uint32_t mode, size, uid, gid;
};

/* False unless the node is such a file, can be read, and has no more than `room` bytes. */
bool deleted_read(const struct node *node, size_t room, struct deleted_status *status,
		  struct buf *contents);
/* Makes it again, with no name, and gives it to the node's handles. If it cannot, they stay stale.
 */
void deleted_revive(struct node *node, const struct deleted_status *status, const char *contents);
