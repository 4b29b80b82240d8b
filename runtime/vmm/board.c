#include "runtime/vmm/board.h"

#include "runtime/vmm/balloon.h"

static struct virtio *device_at(struct board *board, unsigned slot)
{
	if (slot == LAYOUT_CONSOLE)
		return &board->console.device;
	if (slot == LAYOUT_BALLOON)
		return &board->balloon;
	return &board->blocks[slot - LAYOUT_FIRST_DISK].device;
}

void board_init(struct board *board, const struct virtio_host *host, int kernel_fd, int link_fd,
		const struct block_disk disks[WIRE_DISK_COUNT])
{
	console_init(&board->console, kernel_fd, link_fd);
	for (unsigned i = 0; i < WIRE_DISK_COUNT; i++)
		block_init(&board->blocks[i], &disks[i], &board->limits);
	balloon_init(&board->balloon);
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++) {
		device_at(board, slot)->host = host;
		device_at(board, slot)->slot = slot;
	}
}

bool board_is_lock_free(uint64_t address)
{
	return virtio_is_lock_free((address - LAYOUT_MMIO_BASE) % LAYOUT_MMIO_SIZE);
}

violation_t board_access(struct board *board, uint64_t address, unsigned size, bool write,
			 uint64_t *value)
{
	uint64_t slot = (address - LAYOUT_MMIO_BASE) / LAYOUT_MMIO_SIZE;
	uint32_t offset = (address - LAYOUT_MMIO_BASE) % LAYOUT_MMIO_SIZE;

	if (slot >= LAYOUT_SLOTS)
		return "using an address that has neither memory nor a device";
	if (!write)
		return virtio_read(device_at(board, slot), offset, size, value);

	violation_t violation = virtio_write(device_at(board, slot), offset, size, *value);
	/* In waiting for the host, one disk may have completed another's requests. */
	if (!violation && !virtio_is_lock_free(offset))
		board_announce(board);
	return violation;
}

violation_t board_serve(struct board *board)
{
	violation_t violation = virtio_serve(&board->console.device);
	unsigned first = board->turn;

	for (unsigned i = 0; i < WIRE_DISK_COUNT && !violation; i++) {
		unsigned disk = (first + i) % WIRE_DISK_COUNT;
		struct virtio *device = &board->blocks[disk].device;
		uint16_t taken = device->state.queues[0].next_avail;

		violation = virtio_serve(device);
		if (device->state.queues[0].next_avail != taken)
			board->turn = disk + 1;
	}
	return violation ?: virtio_serve(&board->balloon);
}

void board_announce(struct board *board)
{
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		virtio_announce(device_at(board, slot));
}

uint64_t board_deadline(struct board *board)
{
	uint64_t deadline = BOARD_NEVER;

	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		if (device_at(board, slot)->unfinished)
			return 0;
	for (const struct block *block = board->blocks; block < board->blocks + WIRE_DISK_COUNT;
	     block++)
		if (block->held_until_ns && virtio_is_live(&block->device))
			deadline = MIN(deadline, block->held_until_ns);
	return deadline;
}

void board_save(struct board *board, struct board_state *state)
{
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		state->devices[slot] = device_at(board, slot)->state;
	state->console = board->console.state;
}

void board_load(struct board *board, const struct board_state *state)
{
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		device_at(board, slot)->state = state->devices[slot];
	board->console.state = state->console;
}
