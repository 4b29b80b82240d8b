/* All of a guest's devices, and the bus that leads to them. */
#pragma once

#include "runtime/vmm/block.h"
#include "runtime/vmm/console.h"
#include "runtime/vmm/layout.h"

#define BOARD_NEVER UINT64_MAX

struct board {
	struct console console;
	struct block blocks[WIRE_DISK_COUNT];
	struct virtio balloon;
	struct block_limits limits;
	unsigned turn; /* the disk that has the first claim on the limits */
};

/* What a snapshot holds, once no request is with the host. Any value is safe. */
struct board_state {
	struct virtio_state devices[LAYOUT_SLOTS];
	struct console_state console;
};

/* `board` is zeroed. */
void board_init(struct board *board, const struct virtio_host *host, int kernel_fd, int link_fd,
		const struct block_disk disks[WIRE_DISK_COUNT]);

/* Whether an access to this address may run beside other calls. All else needs one lock. */
bool board_is_lock_free(uint64_t address);
violation_t board_access(struct board *board, uint64_t address, unsigned size, bool write,
			 uint64_t *value);

violation_t board_serve(struct board *board);
void board_announce(struct board *board);
/* When it next needs serving unprompted: zero for now, a time, or BOARD_NEVER. */
uint64_t board_deadline(struct board *board);

void board_save(struct board *board, struct board_state *state);
void board_load(struct board *board, const struct board_state *state);
